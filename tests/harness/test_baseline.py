import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backcheck.audit import BEYOND, ITEMS
from backcheck.common.errors import InputError
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.reports import baseline
from backcheck.conformance.runner import case_ids

RIGHT = "def relu(x): return np.maximum(x, 0), lambda dy: {'x': dy * (x > 0)}\n"
WRONG = "def tanh(x): return x\n"
PASS, FAIL = {"verdict": "pass"}, {"verdict": "fail"}
RAISED = {"verdict": "error", "message": "ValueError: 2 rows"}
BACKWARD = FAIL | {"tensor": "grad.x", "wrong": ["grad.x"]}


@pytest.mark.parametrize(
    ("before", "now", "outcome"),
    [
        (PASS, PASS, None),
        (PASS, FAIL, "regressions"),
        (PASS, {"verdict": "error"}, "regressions"),
        (PASS, {"verdict": "unsupported"}, "regressions"),
        (PASS, None, "regressions"),
        (FAIL, None, "regressions"),
        (None, FAIL, "regressions"),
        (None, PASS, None),
        (PASS, PASS | {"unchecked": ["backward"]}, "regressions"),
        (PASS | {"fault_caught": True}, PASS | {"fault_caught": False}, "regressions"),
        (FAIL, FAIL, "tolerated"),
        (FAIL, BACKWARD, "tolerated"),
        (BACKWARD, BACKWARD, "tolerated"),
        (BACKWARD, FAIL | {"tensor": "output", "wrong": ["output", "grad.x"]}, "regressions"),
        (BACKWARD, BACKWARD | {"wrong": ["grad.x", "grad.weight"]}, "regressions"),
        (FAIL, {"verdict": "error"}, "regressions"),
        (RAISED, RAISED | {"message": "ValueError: 3 rows"}, "tolerated"),
        (RAISED, RAISED | {"message": "it was killed by signal 11"}, "regressions"),
        (FAIL, PASS, "fixed"),
    ],
)
def test_each_change_of_verdict(before, now, outcome):
    old, new = ({"items": [{"number": 14, **entry}] if entry else []} for entry in (before, now))
    found = {kind: names for kind, names in vars(baseline.compare(old, new)).items() if names}
    assert list(found) == ([outcome] if outcome else [])
    assert all(name.startswith("item 14") for names in found.values() for name in names)


def test_the_gate_on_a_users_engine(check):
    assert check(RIGHT + WRONG, "--json", "old.json").status == 1
    tolerant = check(RIGHT + WRONG, "--baseline", "old.json", "--seed", "1")
    assert (tolerant.status, "tolerated: case tanh/plain" in tolerant.out) == (0, True)
    assert check(RIGHT, "--baseline", "old.json", "--op", "relu").status == 0
    gone = check(WRONG, "--baseline", "old.json")
    assert (gone.status, "REGRESSION case relu/plain" in gone.out) == (1, True)
    assert check(WRONG, "--baseline", "old.json", "--json", "old.json").status == 2


def test_a_baseline_of_the_first_release_still_gates(check):
    """It has the listed cases alone, and none of the newer keys."""
    cases = check(RIGHT + WRONG).cases
    keys = ("id", "op", "verdict", "tensor", "unchecked")
    old = [{key: case[key] for key in keys} for case in cases if not case["derived"]]
    Path("old.json").write_text(json.dumps({"format": 1, "cases": old}))
    assert check(RIGHT + WRONG, "--baseline", "old.json").status == 0
    assert check(RIGHT + "def tanh(x): 1 / 0", "--baseline", "old.json").status == 1


@pytest.mark.parametrize(
    "source", ["", "def tanh(x): raise NotImplementedError", "def tanh(x): 1 / 0"]
)
def test_a_run_that_compares_nothing_never_passes(check, source):
    check(source, "--json", "old.json")
    assert check(source, "--baseline", "old.json").status != 0


def test_the_committed_baseline_covers_everything_and_tolerates_nothing(root):
    stored = baseline.load(root / "reports/baseline.json")
    offered = [entry["id"] for entry in stored["cases"] if entry.get("reason") != "absent"]
    assert offered == case_ids(BuiltinEngine(), SETTINGS, 0)[0]
    assert (
        [entry["number"] for entry in stored["items"]]
        == [item.number for item in ITEMS]
        == list(range(1, 24))
    )
    assert [entry["id"] for entry in stored["beyond"]] == [bug.key for bug in BEYOND]
    entries = [entry for section in baseline.SECTIONS for entry in stored[section]]
    entries = [entry for entry in entries if entry.get("reason") not in ("unsound", "absent")]
    assert all(entry["verdict"] == "pass" for entry in entries)
    assert not any(entry.get("fault_caught") is False for entry in entries)


def test_an_edited_formula_turns_the_gate_red_with_its_item(root):
    for package in ("audit", "backcheck", "conformance", "impl", "oracle"):
        shutil.copytree(root / package, package, symlinks=True)
    source = Path("impl/losses.py")
    right = "np.sign(self.error) / self.error.size"
    assert right in source.read_text("utf-8")
    source.write_text(source.read_text("utf-8").replace(right, "np.sign(self.error)"), "utf-8")
    command = [
        sys.executable,
        "-m",
        "backcheck",
        "audit",
        "--baseline",
        root / "reports/baseline.json",
    ]
    run = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": "."}
    )
    assert run.returncode == 1
    items = [line for line in run.stdout.splitlines() if line.startswith("REGRESSION item")]
    assert items == ["REGRESSION item 12: was pass, is now fail"]


CLEAN = json.dumps(
    {"format": 1, "cases": [{"id": "relu/plain", "verdict": "pass", "unchecked": []}]}, indent=1
)


def test_a_baseline_saved_on_windows():
    Path("old.json").write_bytes(
        ("\ufeff" + CLEAN.replace("pass", "PASS") + "\n\n").replace("\n", "\r\n").encode()
    )
    assert baseline.load(Path("old.json")) == json.loads(CLEAN)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 1}', CLEAN.replace("1", "2"), "[" * 100_000], ids=range(5)
)
def test_a_file_that_is_no_baseline_is_status_2(cli, text):
    Path("old.json").write_text(text)
    result = cli("check", "--baseline", "old.json")
    assert (result.status, result.err.startswith("backcheck: old.json: ")) == (2, True)


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text('[]{}",:1 n', max_size=3))
def test_a_damaged_baseline_is_refused_or_still_gates(start, cut, junk):
    Path("old.json").write_text(CLEAN[:start] + junk + CLEAN[start + cut :])
    try:
        stored = baseline.load(Path("old.json"))
    except InputError:
        return
    assert baseline.compare(stored, {"cases": []}).regressions
