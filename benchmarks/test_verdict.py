"""The time to a verdict, as a multiple of the time that it takes to import torch."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from benchmarks.timing import seconds

ROOT = Path(__file__).parents[1]
REFERENCE_TRAINER = ROOT.parent / "shared/reference/transformer_train.cpp"
LOOPED = str(ROOT / "tests/support/looped_adapter.py")

# name: the command's words, its target, and whether the cache is emptied before each run
COMMANDS = {
    "one operation": (["check", "adapter.py", "--op", "layer_norm"], 1 / 3, False),
    "one failing operation": (["check", "wrong.py", "--op", "layer_norm"], 1 / 3, False),
    "one operation, empty cache": (["check", "adapter.py", "--op", "layer_norm"], None, True),
    "reference trainer": (["trainer", "./trainer"], 1 / 2, False),
    "C starter": (["check", "--exec", "./engine"], None, False),
    "whole catalogue": (["check"], 3, False),
    "whole catalogue, by adapter": (["check", LOOPED], None, False),
    "audit, empty cache": (["audit"], 30, True),
}


def run(*argv):
    assert subprocess.run(argv, capture_output=True).returncode == ("wrong.py" in argv)


def prepare(words):
    for language in ("python", "c"):
        run(sys.executable, "-m", "backcheck", "init", language)
    Path("wrong.py").write_text(Path("adapter.py").read_text().replace("- mean(g) ", ""))
    if "./engine" in words:
        run("cc", "-O2", "-o", "engine", "engine.c", "-lm")
    if "./trainer" in words:
        if not REFERENCE_TRAINER.exists():
            pytest.skip("the reference trainer is not beside this checkout")
        run("c++", "-O2", "-o", "trainer", REFERENCE_TRAINER)


@pytest.mark.parametrize("name", COMMANDS)
def test_time_to_a_verdict(benchmark, results, tmp_path, monkeypatch, name):
    words, target, cold = COMMANDS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    prepare(words)
    imports = []

    def import_torch():
        imports.append(seconds(lambda: run(sys.executable, "-c", "import torch")))
        if cold:
            shutil.rmtree("cache/backcheck", ignore_errors=True)

    benchmark.pedantic(
        lambda: run(sys.executable, "-m", "backcheck", *words),
        setup=import_torch,
        rounds=1 if words == ["audit"] else 3,
        warmup_rounds=int(not cold),
    )
    ours = benchmark.stats.stats.median
    results["verdicts"].append(
        {"command": name, "seconds": ours, "imports": ours / median(imports), "target": target}
    )


def test_a_wide_trainer_with_adam(results, tmp_path, monkeypatch):
    """In CPU seconds of all its processes, those of the trainer itself included."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("backcheck.toml").write_text('[trainer]\nwidth = 320\noptimizer = "adam"\nlr = 1e-4\n')
    command = shlex.join([sys.executable, str(ROOT / "benchmarks/wide_trainer.py")])
    for name in ("trainer at width 320, empty cache", "the same again"):
        before = sum(os.times()[2:4])
        time = seconds(lambda: run(sys.executable, "-m", "backcheck", "trainer", command))
        cpu = sum(os.times()[2:4]) - before
        results["trainer"].append({"command": name, "seconds": time, "CPU seconds": cpu})
