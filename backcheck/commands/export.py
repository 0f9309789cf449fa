"""`backcheck export`: weights.bin and PyTorch's losses."""

import argparse
from pathlib import Path
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck export run
  backcheck export run --seed 3 --config backcheck.toml"""


def register(commands: Any) -> None:
    summary = "write a decoder's weights.bin, and PyTorch's losses as py_losses.txt"
    parser = options.add_command(commands, "export", summary, EXAMPLES)
    parser.add_argument("folder", type=Path, metavar="DIR")
    options.add_seed(parser)
    options.add_config(parser, "backcheck.toml in this folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.conformance.reports.terminal import show
    from backcheck.conformance.trainer.export import export

    show(f"wrote {path}" for path in export(args.folder, args.config, args.seed))
    return 0
