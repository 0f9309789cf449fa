"""Makes an operation of a user's own reference and example. These modules import torch."""
