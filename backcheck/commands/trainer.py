"""`backcheck trainer`: a whole training program, by its losses."""

import argparse
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck trainer ./transformer_train
  backcheck trainer "python train.py" --config small.toml

The program runs in scratch folders. It reads weights.bin there and writes cpp_losses.txt.
The [trainer] table of backcheck.toml sets other sizes, tokens, optimizers and file names."""


def register(commands: Any) -> None:
    parser = options.add_command(
        commands, "trainer", "judge a whole training program by its losses", EXAMPLES
    )
    parser.add_argument("command", metavar="CMD", help="the program, with its arguments in quotes")
    options.add_engine_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.conformance.reports.delivery import Delivery
    from backcheck.conformance.reports.progress import ProgressLine
    from backcheck.conformance.trainer.run import check_trainer

    delivery = Delivery(args.json, args.out, args.baseline)
    with ProgressLine() as progress:
        results = check_trainer(
            args.command, args.config, args.seed, args.timeout, args.show_output, progress
        )
    return delivery.of_check(results)
