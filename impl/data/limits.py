"""Sizes past which a data file is refused. Each is well above what a CPU can train on."""

MAX_ARRAY_BYTES = 2**30  # 23 times MNIST's training images
MAX_CSV_LINE = 2**22  # characters
MAX_CLASSES = 10_000
MAX_PICTURE_PIXELS = 2**26  # a 67-megapixel photograph
MAX_TEXT_BYTES = 2**32
