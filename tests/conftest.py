import json
import re
import signal
import subprocess
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from backcheck.cli import main

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """`-k` matches substrings, so `issue_1` would select items 10 to 19. Ids have two digits."""
    config.option.keyword = re.sub(r"(?i)issue_(\d)\b", r"issue_0\1", config.option.keyword)


@pytest.fixture
def awkward_folder(tmp_path, monkeypatch):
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
def compile_c():
    def run(source, *flags, compiler="cc"):
        include = ROOT / "backcheck/starters/c"
        subprocess.run(
            [compiler, "-O1", f"-I{include}", *flags, "-o", "engine", source, "-lm"], check=True
        )

    return run
