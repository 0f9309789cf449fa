"""`backcheck audit` and the pytest plugin, on a user's adapter."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

BATCHES = """
def batches(x, y, batch_size):
    for start in range(0, len(x), batch_size):
        yield x[start : start + batch_size], y[start : start + batch_size]
"""
WHOLE_SET = BATCHES.replace("[start : start + batch_size]", "")
WRONG_BIAS = """
def linear(x, weight, bias):
    return x @ weight.T + bias, lambda dy: {"x": dy @ weight, "weight": dy.T @ x, "bias": dy.sum(1)}
"""


def adapter(source):
    Path("adapter.py").write_text(source)
    return "adapter.py"


def test_a_wrong_bias_gradient_is_item_4(audit, cli):
    Path("backcheck.toml").write_text('ranks = "2d"\nmax_size = 32')
    result = audit(adapter(WRONG_BIAS + BATCHES))
    verdicts = [result.items[number]["verdict"] for number in (1, 2, 3, 4, 22)]
    assert verdicts == ["pass", "pass", "missing", "fail", "unchecked"]
    assert result.status == 1
    assert len(re.findall(r"^\| \d+ \|", Path("report/audit.md").read_text("utf-8"), re.M)) == 23
    out = cli("check", "adapter.py", "--op", "linear/square").out
    assert "(audit item 4)" in out
    assert "batches" not in out


def test_a_wrong_operation_fails_the_audit_although_it_is_no_item(audit):
    Path("backcheck.toml").write_text("max_size = 32")
    result = audit(adapter("def flatten(x): return x.reshape(len(x), -1)\ndef tanh(x): return x"))
    assert "fail" not in [item["verdict"] for item in result.items.values()]
    assert result.status == 1
    assert "cases fail in tanh" in result.out


def test_an_engine_that_offers_nothing_does_not_pass(audit):
    assert audit(adapter("")).status == 2


def test_baselines(audit):
    assert audit(adapter(BATCHES), "--save-baseline", "right.json").status == 0
    assert audit("adapter.py", "--baseline", "right.json").status == 0
    assert audit(adapter(WHOLE_SET), "--save-baseline", "wrong.json").status == 0
    assert audit("adapter.py", "--baseline", "wrong.json").status == 0
    worse = audit("adapter.py", "--baseline", "right.json")
    assert worse.status == 1
    assert "item 17: was pass, is now fail" in worse.out
    assert "item 20: was pass, is now unchecked" in worse.out
    gone = audit(adapter("def value_bytes(): return 4"), "--baseline", "right.json")
    assert gone.status == 1
    assert "item 18: was pass, is now missing" in gone.out


def test_a_baseline_of_the_first_release_opens(audit):
    items = [{"number": 17, "verdict": "pass", "fault_caught": True}]
    Path("old.json").write_text(json.dumps({"format": 1, "items": items, "cases": []}))
    assert audit(adapter(BATCHES), "--baseline", "old.json").status == 0


def test_an_engines_words_stay_text(audit):
    result = audit(adapter("def read_idx(path): raise OSError('<b>|\\x1b[31m\\n# title')"))
    (row,) = re.findall(r"^\| 19 \|.*", Path("report/audit.md").read_text("utf-8"), re.M)
    assert "&lt;b&gt;\\|" in row
    assert "# title" in row
    assert "\x1b" not in result.out


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [
        ("issue_1 or issue_17 or issue_18", {"01": "SKIPPED", "17": "FAILED", "18": "PASSED"}),
        ("issue_2", {"02": "SKIPPED"}),
        ("not flatten", {}),
    ],
)
def test_items_in_a_users_suite(keyword, expected):
    adapter(WHOLE_SET + "def flatten(x): return x.reshape(len(x), -1)")
    Path("backcheck.toml").write_text('max_size = 32\npytest.adapter = "adapter.py"')
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:hypothesispytest", "-k", keyword]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == (5 if not expected else int("FAILED" in expected.values())), run.stdout
    assert dict(re.findall(r"^backcheck.toml::issue_(\d+) ([A-Z]+)", run.stdout, re.M)) == expected
