"""Results as strict JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.conformance.results import Finding, Results, finite_or_none

FORMAT = 1


def case_entry(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "op": finding.op,
        "verdict": finding.verdict,
        "tensor": finding.tensor,
        "cause": finding.explanation,
        "share_of_budget": finite_or_none(finding.share),
        "extreme": finding.extreme,
        "convention": finding.convention or None,
        "layers": [asdict(culprit) for culprit in finding.culprits],
        "facts": [*finding.facts, *filter(None, [finding.consistency])],
        "unchecked": finding.unchecked,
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
        "notes": results.notes,
        "cases": [case_entry(finding) for finding in results.findings],
    }


def require_replaceable(path: Path) -> None:
    """Results may replace earlier results, but not the adapter that was named by mistake."""
    if path.is_dir():
        raise InputError(f"{path}: a folder, where a file is to be written")
    if path.is_file() and path.suffix != ".json":
        with path.open("rb") as file:
            if file.read(1) not in (b"", b"{"):
                raise InputError(
                    f"{path}: it exists and holds no results, so it is not overwritten"
                )


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps(document, indent=1, allow_nan=False) + "\n").encode())
