"""`backcheck classify`: label pictures with a trained image model."""

import argparse

EXAMPLES = """examples:
  backcheck classify cnn.safetensors seven.png
  backcheck classify cnn.safetensors drawings/*.png"""


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "classify",
        help="label pictures with a trained image model",
        description="Print each picture's name, its likeliest label and that label's probability.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file from `train mnist`")
    parser.add_argument(
        "pictures",
        nargs="+",
        metavar="PICTURE",
        help="a PNG or JPEG file of any size, dark on light or light on dark",
    )


def run(args: argparse.Namespace) -> int:
    from impl.terminal import plain
    from impl.training import load_classifier

    answers = load_classifier(args.checkpoint).classify(args.pictures)
    for path, (label, probability) in zip(args.pictures, answers, strict=True):
        print(f"{plain(path)}\t{label}\t{probability:.3f}")
    return 0
