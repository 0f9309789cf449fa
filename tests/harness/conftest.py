from pathlib import Path

import pytest

from backcheck.conformance import runner
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.in_process import InProcessEngine

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_awkward_folder(awkward_folder):
    pass


@pytest.fixture(scope="session")
def trial():
    """Of one listed case of the catalogue."""

    def of(case_id, seed=0, **conventions):
        op, _, name = case_id.partition("/")
        case = next(own for own in CATALOGUE[op].cases if own.name == name)
        return Trial(CATALOGUE[op], case, Settings(conventions), seed)

    return of


@pytest.fixture(scope="session")
def edited():
    """A file's text with each (old, new) replaced once."""

    def edit(path, *changes):
        text = (ROOT / path).read_text("utf-8")
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        return text

    return edit


@pytest.fixture
def looped(edited, cli):
    """Checks one operation of the term-by-term engine, with a change made to its source."""

    def run(op, *changes):
        Path("adapter.py").write_text(edited("tests/support/looped_adapter.py", *changes), "utf-8")
        return cli("check", "adapter.py", "--op", op)

    return run


@pytest.fixture(scope="session")
def mutant(edited):
    """The term-by-term engine with a change made to its source, in this process."""

    def load(*changes):
        functions = {"__name__": "adapter"}
        exec(edited("tests/support/looped_adapter.py", *changes), functions)
        return InProcessEngine("adapter", functions)

    return load


@pytest.fixture(scope="session")
def mutated(mutant):
    """The `Results` of one of its operations: on the listed cases, and those that `vary` names."""

    def run(op, *changes, vary=(), **declared):
        return runner.check(mutant(*changes), Settings(declared, vary=vary), 0, [op])

    return run
