"""`backcheck evaluate`: score a trained model."""

import argparse
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck evaluate cnn.safetensors --data mnist/
  backcheck evaluate cnn.safetensors --data more-digits.csv --json scores.json
  backcheck evaluate plays.safetensors --data sonnets.txt"""


def register(commands: Any) -> None:
    summary = "score a trained model on images or text"
    parser = options.add_command(commands, "evaluate", summary, EXAMPLES)
    parser.set_defaults(run=run)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file from `backcheck train`")
    parser.add_argument(
        "--data", required=True, metavar="PATH", help="a folder of images, a CSV file or a text"
    )
    parser.add_argument("--json", metavar="FILE", help="write the result here")


def run(args: argparse.Namespace) -> int:
    from backcheck.impl.training import evaluate_checkpoint, summary

    print(summary(evaluate_checkpoint(args.checkpoint, args.data, args.json)))
    return 0
