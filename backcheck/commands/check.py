"""`backcheck check`: an engine's operations against PyTorch."""

import argparse
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck check adapter.py
  backcheck check adapter.py --op layer_norm
  backcheck check --exec ./engine --json results.json
  backcheck check adapter.py --baseline results.json"""


def register(commands: Any) -> None:
    parser = options.add_command(
        commands, "check", "hold an engine's operations against PyTorch", EXAMPLES
    )
    options.add_engine(parser)
    text = "only this operation, or this one case (linear/square); may be repeated"
    parser.add_argument("--op", action="append", default=[], metavar="NAME", help=text)
    options.add_engine_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.conformance.engines.choice import open_engine

    engine, settings = open_engine(
        args.adapter, args.exec, args.config, args.python, args.timeout, args.show_output
    )
    with engine:  # an adapter's worker starts up while the rest is imported
        from backcheck.conformance.reports.delivery import Delivery
        from backcheck.conformance.reports.progress import ProgressLine
        from backcheck.conformance.runner import check

        delivery = Delivery(args.json, args.out, args.baseline)
        with ProgressLine() as progress:
            results = check(engine, settings, args.seed, args.op, progress)
    return delivery.of_check(results, args.op)
