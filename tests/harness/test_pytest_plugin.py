import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

LIGHT = """
import sys
def test_light(): assert not {'numpy', 'torch', 'backcheck.conformance'} & sys.modules.keys()
"""


def run_pytest(*words):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:hypothesispytest",
        "--junitxml=junit.xml",
        *words,
    ]
    out = subprocess.run(command, capture_output=True, text=True).stdout
    tests = ElementTree.parse("junit.xml").iter("testcase")
    return {
        test.get("name"): [child.tag for child in test if child.tag != "properties"]
        for test in tests
    }, out


def test_an_unrelated_run_gets_no_tests_and_no_imports(cli):
    cli("init", "python")
    Path("test_light.py").write_text(LIGHT)
    assert run_pytest()[0] == {"test_light": []}


@pytest.mark.parametrize("words", [[], ["-n", "2"]])
def test_each_case_is_a_test(edited, words):
    changes = [("g - mean(g) - ", "g - "), ("bias, eps=1e-5):", "bias):"), ("+ eps)", "+ 1e-5)")]
    Path("impl.py").write_text(edited("backcheck/starters/python/adapter.py", *changes))
    Path("adapter.py").write_text("from impl import *")
    Path("backcheck.toml").write_text('pytest.adapter = "adapter.py"')
    Path("test_light.py").write_text(LIGHT)
    tests, out = run_pytest("-k", "(plain and (linear or norm)) or other-eps or light", *words)
    assert tests == {
        "linear/plain": [],
        "layer_norm/plain": ["failure"],
        "layer_norm/other-eps": ["skipped"],
        "test_light": [],
    }
    assert "cause: the mean(dy*weight) term is missing from dx" in out


@pytest.mark.parametrize(
    ("source", "words"), [("import not_there", "not_there"), ("def rleu(x): pass", "mean relu")]
)
def test_an_unusable_adapter_is_a_collection_error(source, words):
    Path("adapter.py").write_text(source)
    Path("backcheck.toml").write_text('[pytest]\nadapter = "adapter.py"')
    tests, out = run_pytest()
    assert list(tests.values()) == [["error"]]
    assert words in out


def test_a_pass_with_nothing_compared_fails_and_one_of_forward_alone_is_said():
    Path("adapter.py").write_text(
        "def tanh(x): raise NotImplementedError\ndef relu(x): return x.clip(0)"
    )
    Path("backcheck.toml").write_text('pytest.adapter = "adapter.py"')
    tests, out = run_pytest("-k", "plain or square")
    assert tests == {
        "relu/plain": [],
        "relu/square": [],
        "tanh/plain": ["failure"],
        "tanh/square": ["skipped"],
    }
    assert "relu has cases that passed forward only" in out


STOPS_THE_FIRST = """
import pytest, signal
def pytest_runtest_call(item):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("too slow"))
    signal.setitimer(signal.ITIMER_REAL, 0.05 * (item.name == "relu/plain"))
"""


def test_a_reply_belongs_to_its_case_after_a_test_was_stopped():
    Path("adapter.py").write_text(
        "import time\ndef relu(x): return time.sleep(0.2) or x.clip(0)\ndef tanh(x): return x"
    )
    Path("conftest.py").write_text(STOPS_THE_FIRST)
    Path("backcheck.toml").write_text('pytest.adapter = "adapter.py"')
    tests, _ = run_pytest("-k", "plain or square")
    assert tests == {
        "relu/plain": ["failure"],
        "relu/square": [],
        "tanh/plain": ["failure"],
        "tanh/square": ["failure"],
    }
