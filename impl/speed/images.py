"""The order in which the image layers keep their arrays in memory: [C, H, W, N].

With the batch last, any slice of the picture is made of long runs of consecutive values. With the
channels first, a convolution of the whole batch is one matrix product. Both functions return
views, so one image layer hands its result to the next without a copy.
"""

from backcheck.impl.arrays import Array


def batch_last(x: Array) -> Array:
    """[N, C, ...] -> [C, ..., N]"""
    return x.transpose(*range(1, x.ndim), 0)


def batch_first(x: Array) -> Array:
    """[C, ..., N] -> [N, C, ...]"""
    return x.transpose(-1, *range(x.ndim - 1))
