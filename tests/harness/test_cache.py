import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from backcheck.conformance import ahead, cache
from backcheck.conformance.cases.draws import normal
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.builtin import BuiltinEngine
from backcheck.conformance.forms import problem_of
from backcheck.oracle.names import OUTPUT

GELU = CATALOGUE["gelu"]


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda _: Path("cache"))
    return Path("cache")


def truth(seed=0, operation=GELU, case=GELU.cases[0], **conventions):
    return (
        problem_of(Trial(operation, case, Settings(conventions), seed), True).expected[OUTPUT].truth
    )


def test_another_function_under_the_same_name_is_never_answered_with_a_stale_truth(folder):
    drawn = [truth(case=replace(GELU.cases[0], draws={"x": normal(std)})) for std in (1, 2)]
    computed = [truth(operation=replace(GELU, reference=lambda x, k=k: k * x)) for k in (1, 2)]
    assert not np.array_equal(*drawn)
    assert np.array_equal(2 * computed[0], computed[1])
    assert len(list(folder.iterdir())) == 2  # what is not our own code is not kept


def test_a_repeated_check_imports_nothing_heavy_even_when_it_fails(cli, edited):
    bug = ("g - mean(g) - ", "g - ")
    Path("adapter.py").write_text(edited("backcheck/starters/python/adapter.py", bug))
    assert cli("check", "adapter.py").status == 1
    heavy = {"torch", "matplotlib", "scipy", "psutil"}
    code = "import sys, backcheck.cli as c; c.main(['check', 'adapter.py']); "
    code += f"print(sys.modules.keys() & {heavy})"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "term is missing" in out
    assert out.endswith("set()\n")


def test_the_key_covers_seed_dtype_conventions_and_code(folder, monkeypatch):
    truths = [truth(), truth(seed=1), truth(dtype="float64"), truth(gelu_form="tanh"), truth()]
    assert len({array.tobytes() for array in truths}) == len(list(folder.iterdir())) == 4
    monkeypatch.setattr(cache, "fingerprint", lambda: "other code")
    truth()
    assert len(list(folder.iterdir())) == 5


def test_the_fingerprint_reads_the_oracle_the_judge_and_the_torch_version(monkeypatch):
    before, read = cache.fingerprint.__wrapped__(), Path.read_bytes
    for name in ("loop_rounding.py", "measure.py", "version.py"):
        monkeypatch.setattr(
            Path, "read_bytes", lambda path, name=name: read(path) + b"#" * (path.name == name)
        )
        assert cache.fingerprint.__wrapped__() != before


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:-9], lambda d: d[:-9] + bytes([d[-9] ^ 1]) + d[-8:]]
)
def test_a_damaged_entry_is_computed_again(folder, damage):
    right = truth()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert np.array_equal(truth(), right)
    assert entry.read_bytes() == whole


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert np.isfinite(truth()).all()


def test_the_size_is_bounded_and_what_was_used_last_stays(folder, monkeypatch):
    truth()
    (first,) = folder.iterdir()
    monkeypatch.setattr(cache, "CHECK_EVERY", 0)
    monkeypatch.setattr(cache, "LARGEST_SHARE", 1)
    monkeypatch.setattr(cache, "LIMIT", 3.5 * first.stat().st_size)
    for seed in range(1, 8):
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        truth(), truth(seed)
    assert len(list(folder.iterdir())) == 3
    assert first.exists()


def test_another_process_fills_the_cache_from_the_end(tmp_path, monkeypatch, trial):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(ahead, "ENOUGH_OPERATIONS", 2)
    engine, firsts = BuiltinEngine(), [trial("tanh/plain"), trial("relu/plain")]
    with ahead.working_ahead(engine, firsts, engine.signatures()):
        deadline = time.monotonic() + 120
        while not cache.is_cached(problem_of, firsts[1], True) and time.monotonic() < deadline:
            time.sleep(0.05)
    assert [cache.is_cached(problem_of, own, True) for own in firsts] == [False, True]
