"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import Any

TIMEOUT = 60.0


def add_command(commands: Any, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"examples:\n{examples.rstrip()}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return parser


def add_seed(parser: argparse.ArgumentParser) -> None:
    text = "of all inputs (default 0)"
    parser.add_argument("--seed", type=seed, default=0, metavar="N", help=text)


def add_config(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=f"settings (default: {default})"
    )


def add_baseline(parser: argparse.ArgumentParser) -> None:
    text = "results of an earlier run; fail only on what has become worse"
    parser.add_argument("--baseline", type=Path, metavar="FILE", help=text)


def add_engine(parser: argparse.ArgumentParser) -> None:
    engine = parser.add_mutually_exclusive_group()
    text = "a Python adapter; with neither this nor --exec, the built-in engine is checked"
    engine.add_argument("adapter", nargs="?", type=Path, metavar="ADAPTER.py", help=text)
    engine.add_argument("--exec", metavar="CMD", help="a program that speaks the file protocol")
    parser.add_argument(
        "--python", metavar="PATH", help="the interpreter for the adapter; it needs NumPy"
    )


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write check.md and its figures here"
    )
    add_run_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_seed(parser)
    add_config(parser, "backcheck.toml beside the engine, or in this folder")
    add_baseline(parser)
    text = f"for each case (default {TIMEOUT:g})"
    parser.add_argument("--timeout", type=seconds, default=TIMEOUT, metavar="SECONDS", help=text)
    parser.add_argument("--show-output", action="store_true", help="pass on what the engine prints")


def seed(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("it must be 0 or more")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError("it must be more than 0, and at most 1e6")
    return float(text)
