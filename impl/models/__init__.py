"""The four models, assembled from the layers."""
