import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from backcheck.impl import MSE, Adam, BatchNorm, InputError, Linear, Sequential, TrainStep
from backcheck.impl.checkpoint import load_checkpoint, read_checkpoint, save_checkpoint

X = np.random.default_rng(0).standard_normal((5, 3), dtype=np.float32)


def make_step(seed, width=3):
    model = Sequential(Linear(3, width, rng=np.random.default_rng(seed)), BatchNorm(width))
    return TrainStep(model, MSE(), Adam(model.parameters()))


def state(step):
    return step.model.state_dict() | step.optimizer.state_dict()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, step = tmp_path_factory.mktemp("checkpoint") / "saved.safetensors", make_step(0)
    step(X, X)
    save_checkpoint(path, step.model, step.optimizer, {"note": "é", 1: (2, 3)})
    return path


def test_the_next_step_is_that_of_an_unbroken_run(saved):
    unbroken, resumed = make_step(0), make_step(1)
    unbroken(X, X)
    assert load_checkpoint(saved, resumed.model, resumed.optimizer) == {"note": "é", "1": [2, 3]}
    assert unbroken(X, X) == resumed(X, X)
    np.testing.assert_equal(state(resumed), state(unbroken))


def test_a_transposed_array_keeps_its_values(tmp_path):
    layer = Linear(3, 5)
    layer.state_dict = lambda: {"weight": X.T}
    save_checkpoint(tmp_path / "c", layer)
    assert np.array_equal(read_checkpoint(tmp_path / "c").tensors["model.weight"], X.T)


def test_a_misfit_changes_neither_model_nor_optimizer(saved):
    other = make_step(1)
    other.model.layers["extra"] = Linear(1, 1)
    before = state(other)
    with pytest.raises(InputError, match=r"saved.safetensors: does not fit the model: .*extra"):
        load_checkpoint(saved, other.model, other.optimizer)
    np.testing.assert_equal(state(other), before)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.randoms(use_true_random=True), st.booleans())
def test_damage_is_never_loaded(saved, random, truncate):
    data = bytearray(saved.read_bytes())
    at = random.randrange(len(data))
    data[at:] = b"" if truncate else bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :]
    (damaged := saved.with_name("damaged")).write_bytes(data)
    try:
        found = read_checkpoint(damaged)
    except InputError as error:
        assert str(error).startswith(f"{damaged}: ")
    else:  # only the spelling of the header changed
        whole = read_checkpoint(saved)
        np.testing.assert_equal((found.tensors, found.metadata), (whole.tensors, whole.metadata))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (None, "not a checkpoint written by backcheck"),
        ({"backcheck": json.dumps({"format": 2})}, "format 2, but this release reads format 1"),
        ({"backcheck": "[]"}, "header is damaged"),
    ],
)
def test_other_safetensors_files(tmp_path, entries, cause):
    save_file({"x": X}, tmp_path / "other", entries)
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / "other")


KILLED_WHILE_SAVING = """
import resource, signal, sys
import safetensors.numpy
from backcheck.impl import Linear
from backcheck.impl.checkpoint import save_checkpoint

save_checkpoint(sys.argv[1], Linear(100, 100), metadata={"save": 1})
# The system ends this process, with no clean-up, once it has written half of the next save.
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
save_checkpoint(sys.argv[1], Linear(100, 100), metadata={"save": 2})
"""


def test_killed_in_the_middle_of_a_save(tmp_path):
    path = tmp_path / "model.safetensors"
    process = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path], check=False)
    assert process.returncode == -signal.SIGXFSZ
    assert load_checkpoint(path, Linear(100, 100)) == {"save": 1}
