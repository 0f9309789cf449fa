import json
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from backcheck import impl
from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.records import instead_of
from backcheck.audit.run import examine_bug

HOSTILE = "a|b <img src=x> \\x1b[31m ``` [link](x) @someone\\n# title"


def test_the_audit_report_is_whole_and_the_same_each_time(cli):
    result = cli("audit", "--out", "first")
    assert result.status == 0
    assert "PASS: 23 of 23 audit items pass, and 21 of 23 are caught" in result.out
    subprocess.run(
        [sys.executable, "-m", "backcheck", "audit", "--out", "second"],
        check=True,
        capture_output=True,
    )
    names = sorted(path.name for path in Path("first").iterdir())
    assert names == ["audit-curves.png", "audit-layers.png", "audit.json", "audit.md"]
    assert all(
        Path("first", name).read_bytes() == Path("second", name).read_bytes() for name in names
    )

    items = json.loads(Path("first/audit.json").read_text())["items"]
    assert [(i["number"], i["verdict"], i["fault_caught"]) for i in items] == [
        (n, "pass", None if n in (8, 22) else True) for n in range(1, 24)
    ]
    report = Path("first/audit.md").read_text("utf-8")
    assert report.count("✅ caught") == len(ITEMS) - 2 + len(BEYOND)
    assert all(
        heading in report for heading in ("## Adam state", "## Error by layer", "## Versions")
    )


@pytest.mark.parametrize(
    "wrong", [lambda right, *_: 1 / 0, lambda right, self, dy: 2 * right(self, dy)]
)
def test_a_crash_or_another_failure_is_no_catch(wrong):
    fault = [instead_of(impl.Linear, "backward")(wrong)]
    bug = replace(BEYOND[0], cases=("linear/square",), shows_in="grad.bias", fault=fault)
    outcome = examine_bug(bug, seed=0)
    assert (outcome.ruling.verdict, outcome.catch.caught) == ("pass", False)


@pytest.mark.parametrize(("word", "number"), [("14", "14"), ("4", "04"), ("04", "04"), ("1", "01")])
def test_k_selects_one_item(root, word, number):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--collect-only",
        "-q",
        "-k",
        f"issue_{word}",
        "tests/test_audit.py",
    ]
    out = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    assert re.findall(r"issue_(\d+)", out) == [number]


def test_the_report_draws_the_wrong_elements_and_the_sizes_that_fail(check):
    check("def tanh(x): return np.tanh(x) * (np.arange(x.shape[-1]) < 32)", "--out", "out")
    assert "](check-failure-1.png)" in Path("out/check.md").read_text("utf-8")
    assert Path("out/check-failure-1.png").read_bytes().startswith(b"\x89PNG")


def test_an_engines_words_stay_text(check):
    source = f"""
    def relu(x): raise ValueError("{HOSTILE}")
    def tanh(x): raise NotImplementedError("{HOSTILE}")
    def sigmoid(x): return x * np.nan
    """
    result = check(source, "--out", "out")
    assert "\x1b" not in result.out
    assert not re.search("^# title", result.out, re.M)
    json.loads(Path("results.json").read_text(), parse_constant=pytest.fail)
    report = Path("out/check.md").read_text("utf-8")
    outside_code = re.sub(r"^(`{3,})text\n.*?^\1$", "", report, flags=re.M | re.S)
    assert not re.search(r"<img|\x1b|(?<!\\)\[link|@someone|^# title|a\|b", outside_code, re.M)
    assert "&lt;img" in outside_code


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal_respects_no_color(environment, coloured):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "backcheck", "check", "--op", "relu/plain"]
    clean = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "TERM")}
    subprocess.run(command, stdout=theirs, env=clean | environment, check=True)
    assert (b"\x1b[32mPASS" in os.read(ours, 10_000)) == coloured


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "absent.py"], "no such file"),
        (["check", "--op", "layernorm"], "did you mean layer_norm?"),
        (["check", "--json", "."], "a folder"),
        (["check", "--json", "file"], "not overwritten"),
        (["check", "--json", "mine.json"], "not overwritten"),
        (["check", "--out", "."], "not overwritten"),
        (["check", "file"], "use --exec"),
        (["check", "--config", "absent.toml"], "no such file"),
        (["check", "--python", "python"], "no adapter"),
        (["trainer", "./file"], "not executable"),
        (["audit", "--out", "file"], "exists"),
        (["export", "file/below"], "Not a directory"),
        (["init", "c", "file"], "exists"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(cli, words, message):
    for name in ("file", "check.md", "mine.json"):
        Path(name).write_text("mine" if name == "file" else '{"mine": 1}')
    result = cli(*words)
    assert (result.status, result.err.count("\n"), Path("file").read_text()) == (2, 1, "mine")
    assert message in result.err
