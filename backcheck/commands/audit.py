"""`backcheck audit`: the audit of the built-in engine, and its report."""

import argparse
from pathlib import Path
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck audit
  backcheck audit --out /tmp/report --seed 7
  backcheck audit --baseline reports/baseline.json"""


def register(commands: Any) -> None:
    summary = "check the built-in engine, put each known bug back, and write the report"
    parser = options.add_command(commands, "audit", summary, EXAMPLES)
    text = "for audit.md, its figures and audit.json (default reports)"
    parser.add_argument("--out", type=Path, default=Path("reports"), metavar="DIR", help=text)
    options.add_seed(parser)
    options.add_baseline(parser)
    parser.add_argument(
        "--save-baseline", type=Path, metavar="FILE", help="accept this run as a baseline"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.audit.reports import deliver
    from backcheck.audit.run import run_audit
    from backcheck.conformance.reports.delivery import Delivery
    from backcheck.conformance.reports.terminal import ProgressLine

    delivery = Delivery(args.out / "audit.json", args.out, args.baseline, "audit.md")
    with ProgressLine(in_pipes=True) as progress:
        audit = run_audit(args.seed, progress)
    return deliver(audit, delivery, args.save_baseline)
