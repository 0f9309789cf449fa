import json
from pathlib import Path

import pytest

from backcheck.audit import ITEMS
from backcheck.audit.subject import Subject
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.engines.in_process import InProcessEngine


@pytest.fixture(autouse=True)
def in_an_awkward_folder(awkward_folder):
    pass


@pytest.fixture
def audit(cli):
    """Runs the command, and gives its items by number too."""

    def run(*words):
        result = cli("audit", *words, "--out", "report")
        items = json.loads(Path("report/audit.json").read_text())["items"]
        result.items = {item["number"]: item for item in items}
        return result

    return run


@pytest.fixture
def rule():
    """The rulings on some items, for an engine that is made of these functions."""

    def run(numbers, declared=None, **functions):
        engine = InProcessEngine("engine", functions)
        subject = Subject(engine, Settings(declared or {}, vary=()), seed=0)
        return [subject.rule(ITEMS[number - 1].check) for number in numbers]

    return run
