"""`backcheck classify`: label pictures with a trained image model."""

import argparse
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck classify cnn.safetensors seven.png
  backcheck classify cnn.safetensors drawings/*.png"""


def register(commands: Any) -> None:
    summary = "label pictures with a trained image model"
    parser = options.add_command(commands, "classify", summary, EXAMPLES)
    parser.set_defaults(run=run)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file from `train mnist`")
    parser.add_argument(
        "pictures",
        nargs="+",
        metavar="PICTURE",
        help="a PNG or JPEG file of any size, dark on light or light on dark",
    )


def run(args: argparse.Namespace) -> int:
    from backcheck.common.terminal import plain
    from backcheck.impl.training import load_classifier

    answers = load_classifier(args.checkpoint).classify(args.pictures)
    for path, (label, probability) in zip(args.pictures, answers, strict=True):
        print(f"{plain(path)}\t{label}\t{probability:.3f}")
    return 0
