"""Collects the measurements of one run, prints them and writes reports/bench.json."""

import json
import os
import platform
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest
from tabulate import tabulate

from backcheck.common.files import write_atomically

Results = dict[str, list[dict[str, Any]]]
RESULTS = pytest.StashKey[Results]()
REPORT = Path(__file__).parents[1] / "reports" / "bench.json"


@pytest.fixture
def results(pytestconfig: pytest.Config) -> Results:
    return pytestconfig.stash.setdefault(RESULTS, defaultdict(list))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    tables = config.stash.get(RESULTS, {})
    if not tables:
        return
    terminalreporter.section("beside PyTorch: a ratio above 1 means that the engine is faster")
    for rows in tables.values():
        terminalreporter.write_line(tabulate(rows, headers="keys", floatfmt=".3f") + "\n")
    machine = {"architecture": platform.machine(), "cores": os.cpu_count()}
    versions = {name: version(name) for name in ("numpy", "torch")}
    report = {"format": 1, **machine, **versions, "rows": [], **tables}
    REPORT.parent.mkdir(exist_ok=True)
    write_atomically(REPORT, json.dumps(report, indent=2, allow_nan=False).encode())
    terminalreporter.write_line(f"Wrote {REPORT}")
