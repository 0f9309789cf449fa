"""`backcheck show`: what a case will send and expect."""

import argparse
from pathlib import Path
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck show conv2d
  backcheck show decoder/gpt2-style
  backcheck show trainer --config small.toml"""


def register(commands: Any) -> None:
    summary = "print what a case will send and expect: names, shapes and options"
    parser = options.add_command(commands, "show", summary, EXAMPLES)
    text = "an operation (its first case), one case (linear/square), or trainer"
    parser.add_argument("name", metavar="NAME", help=text)
    options.add_config(parser, "backcheck.toml in this folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.conformance import config
    from backcheck.conformance.reports.preview import preview_lines
    from backcheck.conformance.reports.terminal import show
    from backcheck.conformance.selection import ANY_ENGINE, listed_trials, trial_named

    trial = trial_named(args.name, config.load(args.config, Path()), 0)
    listed = ", ".join(own.case.name for own in listed_trials(ANY_ENGINE, trial))
    notes = [f"its listed cases are {listed}", *trial.settings.notes()]
    show([*preview_lines(trial), *(f"note: {note}" for note in notes)])
    return 0
