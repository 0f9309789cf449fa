"""What an engine may offer for the audit alone. PyTorch has no numbers to set beside these."""

# Each with the arguments that it is given.
ENTRIES = {
    "init_glorot": ("fan_in", "fan_out"),
    "init_he": ("fan_in", "fan_out"),
    "init_linear": ("fan_in", "fan_out", "init"),
    "train_with_loss": ("loss",),
    "batches": ("x", "y", "batch_size", "shuffle"),
    "read_idx": ("path",),
    "save_model": ("params", "path"),
    "load_model": ("params", "path"),
    "value_bytes": (),
}
