"""examples/cpp_engine with its bugs switched on and off."""

import shutil

import pytest

from backcheck.audit import ITEMS
from backcheck.audit.subject import Subject
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.program import ProgramEngine

SWITCHES = {1, 2, 3, 4, 5, 6, 7, 8, 12, 13, 14, 15, 16, 17, 18, 20, 23}
NOT_JUDGED = {9: "missing", 10: "missing", 22: "unchecked"}

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture
def build(root, compile_c):
    def run(bugs):
        flags = ["-std=c++17", "-Og", f"-DBUGS={','.join(map(str, bugs or [0]))}"]
        compile_c(root / "examples/cpp_engine/adapter.cpp", *flags, compiler="c++")

    return run


def test_with_no_bug_it_passes(build, audit, root):
    build([])
    result = audit("--exec", "./engine", "--config", root / "examples/cpp_engine/backcheck.toml")
    assert result.status == 0, result.out
    others = {n: own["verdict"] for n, own in result.items.items() if own["verdict"] != "pass"}
    assert others == NOT_JUDGED
    assert "no reference" not in result.out


# To save builds, each set but the first has at most one bug in each part of the engine.
@pytest.mark.parametrize(
    ("bugs", "masked"),
    [
        (SWITCHES, {20: (17, 18)}),
        ({1, 5, 7, 12, 14, 17}, {2: (1,), 3: (1,), 20: (17,)}),
        ({2, 6, 8, 15, 18}, {3: (2,), 16: (15,), 20: (18,)}),
        ({3, 13, 16, 20}, {}),
        ({4, 23}, {}),
    ],
)
def test_exactly_its_bugs_are_shown(build, bugs, masked):
    build(bugs)
    subject = Subject(ProgramEngine("./engine", 60), Settings({"ranks": "2d"}, vary=()), seed=0)
    rulings = {item.number: subject.rule(item.check) for item in ITEMS}
    assert {n: own.masked_by for n, own in rulings.items() if own.masked_by} == masked
    assert {n for n, own in rulings.items() if own.is_shown} == bugs - masked.keys()
    not_passed = {n for n, own in rulings.items() if own.verdict != "pass"}
    assert not_passed == bugs | masked.keys() | NOT_JUDGED.keys()
