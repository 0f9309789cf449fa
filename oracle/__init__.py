"""What is right, for any PyTorch reference: its truth, its noise and its kinks.

`expect.py` is the way in. `names`, `precision`, `budget`, `architectures` and `weights` need only
NumPy; every other module imports torch. Nothing here shares code with `impl`.
"""
