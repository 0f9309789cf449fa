"""The operations and models in stock PyTorch. Shares no code with `impl`.

`architectures` and `weights` are plain data and NumPy; every other module imports torch.
"""
