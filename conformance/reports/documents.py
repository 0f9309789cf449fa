"""Results as strict JSON."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.conformance.judge.results import Failure, Finding, Results, finite_or_none

FORMAT = 1


def case_entry(finding: Finding, failures: Sequence[Failure]) -> dict[str, Any]:
    """`failures` are those that it is a case of. The first is that of its first wrong tensor."""
    first = failures[0] if failures else Failure(finding.op, None, [], finding)
    culprits = [own for failure in failures for own in failure.culprits.get(finding.id, ())]
    is_explained = finding.id not in first.unexplained
    return {
        "id": finding.id,
        "op": finding.op,
        "verdict": finding.verdict,
        "tensor": finding.tensor and str(finding.tensor),
        "wrong": [str(measure.name) for measure in finding.wrong],
        "when": first.when,
        "where": first.where,
        "cause": first.explanation if is_explained else None,
        "share_of_budget": finite_or_none(finding.share),
        "extreme": finding.extreme,
        "derived": finding.derived,
        "convention": dict(first.declare) or None,
        "layers": [vars(own) | {"tensor": str(own.tensor)} for own in culprits],
        "facts": [*first.notes, *finding.notes],
        "unchecked": list(finding.unchecked),
        "reason": finding.reason,
        "message": finding.message,
        "output": finding.output or None,
    }


def check_document(results: Results) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "engine": results.engine,
        "seed": results.seed,
        "dtype": results.dtype,
        "passed": results.passed,
        "notes": list(results.notes),
        "cases": [
            case_entry(own, results.failures_of(own) if own.bad else []) for own in results.findings
        ],
    }


def require_replaceable(path: Path) -> None:
    """Results may replace earlier results, but no other file that was named by mistake."""
    if path.is_dir():
        raise InputError(f"{path}: a folder, where a file is to be written")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(200)
        if start.strip() and not re.match(
            rb'(\xef\xbb\xbf)?\s*\{\s*"(format|beyond|cases)"', start
        ):
            raise InputError(f"{path}: it exists and holds no results, so it is not overwritten")


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps(document, indent=1, allow_nan=False) + "\n").encode())
