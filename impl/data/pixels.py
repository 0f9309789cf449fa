"""What happens to a batch of images on its way into a model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def normalize(images: np.ndarray) -> np.ndarray:
    """Pixels from 0 to 255 -> float32 from 0 to 1."""
    return np.divide(images, 255, dtype=np.float32)


def shift_randomly(images: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Move each of images[N, H, W] by up to `most` pixels along each axis, filling with zeros.

    The moves are binomial, so an image is most often left where it is.
    """
    count, height, width = images.shape
    padded = np.zeros((count, height + 2 * most, width + 2 * most), images.dtype)
    padded[:, most : most + height, most : most + width] = images
    top, left = rng.binomial(2 * most, 0.5, size=(2, count))
    return sliding_window_view(padded, (height, width), axis=(1, 2))[np.arange(count), top, left]
