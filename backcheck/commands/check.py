"""`backcheck check`: an engine's operations against PyTorch."""

import argparse
from pathlib import Path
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
    engine = parser.add_mutually_exclusive_group()
    text = "a Python adapter; with neither this nor --exec, the built-in engine is checked"
    engine.add_argument("adapter", nargs="?", type=Path, metavar="ADAPTER.py", help=text)
    engine.add_argument("--exec", metavar="CMD", help="a program that speaks the file protocol")
    text = "only this operation, or this one case (linear/square); may be repeated"
    parser.add_argument("--op", action="append", default=[], metavar="NAME", help=text)
    parser.add_argument(
        "--python", metavar="PATH", help="the interpreter for the adapter; it needs NumPy"
    )
    options.add_engine_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.conformance.engines.choice import open_engine

    engine, settings = open_engine(
        args.adapter, args.exec, args.config, args.python, args.timeout, args.show_output
    )
    with engine:  # an adapter's worker starts up while the rest is imported
        from backcheck.conformance.reports.delivery import Delivery
        from backcheck.conformance.reports.terminal import ProgressLine
        from backcheck.conformance.runner import check

        delivery = Delivery(args.json, args.out, args.baseline)
        with ProgressLine() as progress:
            results = check(engine, settings, args.seed, args.op, progress)
    return delivery.of_check(results, args.op)
