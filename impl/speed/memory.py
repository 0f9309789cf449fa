"""Keeping the memory of one training step for the next."""

import numpy as np


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's arrays to the system, and faulting them in again.

    It keeps freed blocks up to the size of the largest that it has freed so far, below 32 MiB.
    This block is never written, so it takes no physical memory, with any allocator.
    """
    np.empty(31 << 20, np.uint8)
