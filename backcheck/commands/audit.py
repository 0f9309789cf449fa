"""`backcheck audit`: which of 23 well-known bugs an engine has."""

import argparse
from pathlib import Path
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck audit adapter.py
  backcheck audit --exec ./engine --out /tmp/report --seed 7
  backcheck audit adapter.py --baseline baseline.json
  backcheck audit                the built-in engine, and again with each known bug put back"""


def register(commands: Any) -> None:
    summary = "say which of 23 well-known bugs an engine has, and write the report"
    parser = options.add_command(commands, "audit", summary, EXAMPLES)
    options.add_engine(parser)
    text = "for audit.md, its figures and audit.json (default reports)"
    parser.add_argument("--out", type=Path, default=Path("reports"), metavar="DIR", help=text)
    options.add_run_options(parser)
    parser.add_argument(
        "--save-baseline", type=Path, metavar="FILE", help="accept this run as a baseline"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.common.errors import InputError
    from backcheck.conformance.engines.choice import open_engine

    is_builtin = args.adapter is None and args.exec is None
    if is_builtin and args.config:
        raise InputError("--config describes your own engine, but no adapter or --exec is named")
    engine, settings = open_engine(
        args.adapter, args.exec, args.config, args.python, args.timeout, args.show_output
    )
    with engine:  # an adapter's worker starts up while the rest is imported
        from backcheck.audit.reports import deliver
        from backcheck.audit.run import run_audit
        from backcheck.conformance.reports.delivery import Delivery
        from backcheck.conformance.reports.documents import require_replaceable
        from backcheck.conformance.reports.progress import ProgressLine

        if args.save_baseline:
            require_replaceable(args.save_baseline)
        delivery = Delivery(args.out / "audit.json", args.out, args.baseline, "audit.md")
        with ProgressLine(in_pipes=is_builtin) as progress:
            audit = run_audit(engine, settings, args.seed, progress)
    return deliver(audit, delivery, args.save_baseline)
