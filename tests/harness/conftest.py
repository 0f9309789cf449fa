import json
import signal
import subprocess
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from backcheck.cli import main
from backcheck.conformance import runner
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.in_process import InProcessEngine

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_awkward_folder(tmp_path, monkeypatch):
    folder = tmp_path / "my folder é"
    folder.mkdir()
    monkeypatch.chdir(folder)
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for stop, handler in handlers.items():
        signal.signal(stop, handler)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. `check` and `trainer` also give their cases."""

    def run(*words):
        results = Path("results.json")
        results.unlink(missing_ok=True)
        keeps_results = words[0] in ("check", "trainer") and "--json" not in words
        status = main([*map(str, words), *(["--json", str(results)] if keeps_results else [])])
        out, err = capsys.readouterr()
        cases = json.loads(results.read_text())["cases"] if results.exists() else []
        ran = [case for case in cases if case["verdict"] != "unsupported"]
        bad = [case for case in ran if case["verdict"] != "pass"]
        return SimpleNamespace(status=status, out=out, err=err, cases=cases, ran=ran, bad=bad)

    return run


@pytest.fixture
def check(cli):
    """Checks an adapter that is given as source."""

    def run(source, *words, toml=None):
        if toml is not None:
            Path("backcheck.toml").write_text(textwrap.dedent(toml))
        Path("adapter.py").write_text("import numpy as np\n" + textwrap.dedent(source))
        return cli("check", "adapter.py", *words)

    return run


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


@pytest.fixture(scope="session")
def compile_c():
    def run(source, *flags, compiler="cc"):
        include = ROOT / "backcheck/starters/c"
        subprocess.run(
            [compiler, "-O1", f"-I{include}", *flags, "-o", "engine", source, "-lm"], check=True
        )

    return run
