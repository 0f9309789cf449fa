"""What is done for speed alone. No function here changes a formula of the layers."""
