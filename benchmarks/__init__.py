"""The engine's speed and memory beside PyTorch's. Run with `pytest benchmarks`."""
