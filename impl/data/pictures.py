"""Making a user's picture look like the images that a model was trained on."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.data.limits import MAX_PICTURE_PIXELS

INK = 0.25  # a pixel is part of the subject from this share of the strongest contrast


@dataclass(frozen=True)
class Framing:
    """How training images show their subject. MNIST: 28 x 28, 20 pixels long, on black."""

    height: int
    width: int
    extent: int
    light_background: bool

    @classmethod
    def of(cls, images: np.ndarray) -> Self:
        sample = images[:: max(len(images) // 200, 1)]
        light = bool(np.mean([_is_light(image) for image in sample]) > 0.5)
        extents = [max(_subject(255 - image if light else image).shape) for image in sample]
        return cls(images.shape[1], images.shape[2], int(np.median(extents)), light)


def read_picture(path: str | Path, framing: Framing) -> np.ndarray:
    """A PNG or JPEG file as uint8 [height, width], inverted and reframed where it has to be."""
    gray = _read_gray(path)
    if gray.min() == gray.max():
        raise InputError(f"{path}: the picture is blank")
    if _is_light(gray):
        gray = 255 - gray
    if gray.shape != (framing.height, framing.width):
        gray = _reframe(gray, framing)
    return 255 - gray if framing.light_background else gray


def _read_gray(path: str | Path) -> np.ndarray:
    from PIL import Image, ImageOps

    with Path(path).open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of size, checked here, and of damaged metadata
        try:
            picture: Image.Image = Image.open(file, formats=["PNG", "JPEG"])
            fits = picture.width * picture.height <= MAX_PICTURE_PIXELS
            if fits:
                picture = ImageOps.exif_transpose(picture)
        except Image.DecompressionBombError:
            fits = False
        except Image.UnidentifiedImageError:
            raise InputError(f"{path}: not a PNG or JPEG picture") from None
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{path}: the picture is damaged ({error})") from None
    if not fits:
        raise InputError(f"{path}: the picture is over the limit of {MAX_PICTURE_PIXELS:,} pixels")

    if picture.mode.startswith("I"):  # 16 bits, which convert() would clip rather than scale
        return (np.asarray(picture) >> 8).astype(np.uint8)
    gray, alpha = picture.convert("RGBA").convert("LA").split()
    # What is drawn on transparency goes on the paper that shows it best.
    drawn = np.asarray(gray)[np.asarray(alpha) > 0]
    paper = Image.new("L", picture.size, 0 if drawn.size and drawn.mean() > 127 else 255)
    return np.asarray(Image.composite(gray, paper, alpha))


def _background(gray: np.ndarray) -> float:
    return float(np.median(np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]])))


def _is_light(gray: np.ndarray) -> bool:
    """Whether the background is nearer the lightest pixel than the darkest: paper may be gray."""
    return _background(gray) > (int(gray.min()) + int(gray.max())) / 2


def _subject(gray: np.ndarray) -> np.ndarray:
    """The box around what is brighter than the background, with the background at 0."""
    level = int(_background(gray))
    contrast = np.maximum(gray, level) - level
    ink = contrast >= INK * contrast.max()
    rows, columns = np.flatnonzero(ink.any(1)), np.flatnonzero(ink.any(0))
    return (contrast * ink)[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _reframe(gray: np.ndarray, framing: Framing) -> np.ndarray:
    """As MNIST was made: crop to the subject, scale it, and centre its mass."""
    from PIL import Image

    subject = _subject(gray).astype(np.float32)
    frame = np.array([framing.height, framing.width])
    scale = min(framing.extent / max(subject.shape), *(frame / subject.shape))
    height, width = (max(round(side * scale), 1) for side in subject.shape)
    small = np.asarray(Image.fromarray(subject).resize((width, height), Image.Resampling.BILINEAR))
    small = small + np.float32(1e-6)  # so that there is always some mass

    centre = np.indices(small.shape).reshape(2, -1) @ small.ravel() / small.sum()
    top, left = np.clip(np.rint(frame / 2 - centre), 0, frame - small.shape).astype(int)
    image = np.zeros(frame, np.uint8)
    image[top : top + height, left : left + width] = np.rint(small * (255 / small.max()))
    return image
