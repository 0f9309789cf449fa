"""`backcheck export`: weights.bin and PyTorch's losses."""

import argparse
from pathlib import Path
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck export run
  backcheck export run --seed 3 --config backcheck.toml
  backcheck export run --op llama"""


def register(commands: Any) -> None:
    summary = "write a model's weights and batch, and PyTorch's losses as py_losses.txt"
    parser = options.add_command(commands, "export", summary, EXAMPLES)
    parser.add_argument("folder", type=Path, metavar="DIR")
    text = "a module of `references`, a built-in model or one case (default: the trainer's model)"
    parser.add_argument("--op", default="trainer", metavar="NAME", help=text)
    options.add_seed(parser)
    options.add_config(parser, "backcheck.toml in this folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.conformance import config
    from backcheck.conformance.reports.progress import ProgressLine
    from backcheck.conformance.reports.terminal import show
    from backcheck.conformance.selection import trial_named
    from backcheck.conformance.trainer.export import export

    with ProgressLine():
        lines = export(
            args.folder, trial_named(args.op, config.load(args.config, Path()), args.seed)
        )
    show(lines)
    return 0
