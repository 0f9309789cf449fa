"""Stopping, resuming, diverging, and the files that a run may write."""

import io
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from backcheck.commands.train import IMAGE_SETTINGS, TEXT_SETTINGS
from backcheck.impl import TrainStep
from backcheck.impl.checkpoint import read_checkpoint
from backcheck.impl.training import ImageSettings, TextSettings

TEXT = "train text --data plays.txt"
TEXT_OPTIONS = "--layers 1 --width 16 --context 8 --steps 12 --save-every 5 --dropout 0.2"
TRAIN = f"{TEXT} {TEXT_OPTIONS}"
HANG_UP = getattr(signal, "SIGHUP", signal.SIGTERM)


@pytest.fixture
def after_steps(monkeypatch):
    """after_steps({n: action}) calls action(step) just before the n-th step returns."""
    real = TrainStep.__call__

    def arrange(actions):
        numbers = count(1)

        def call(step, *batch):
            loss = real(step, *batch)
            actions.get(next(numbers), lambda _: None)(step)
            return loss

        monkeypatch.setattr(TrainStep, "__call__", call)

    return arrange


def send(number):
    return lambda _: signal.raise_signal(number)


def saved_step():
    return read_checkpoint("model.st").metadata["position"]["step"]


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (TEXT, TEXT_OPTIONS),
        (TEXT, f"{TEXT_OPTIONS} --tokenizer bpe"),
        ("train mnist --data mnist", "--model cnn --epochs 3 --batch-size 20 --seed 3"),
        ("train mnist --data digits.csv", "--epochs 3 --batch-size 11"),
    ],
)
def test_a_resumed_run_ends_bit_for_bit_the_same(
    backcheck, after_steps, no_plots, command, options
):
    unbroken = backcheck(f"{command} {options} --out whole.st --json whole.json")

    after_steps({3: send(signal.SIGINT), 5: send(signal.SIGTERM), 8: send(HANG_UP)})
    assert "saved step 3" in backcheck(f"{command} {options} --out model.st", status=130).err
    for stop in (5, 8):
        backcheck(f"{command} {options} --out model.st --resume", status=130)
        assert saved_step() == stop
    for _ in range(2):  # the second time, nothing is left to do
        assert backcheck(f"{command} --out model.st --json model.json --resume").out == unbroken.out
        assert Path("model.st").read_bytes() == Path("whole.st").read_bytes()
        assert Path("model.json").read_bytes() == Path("whole.json").read_bytes()


WITHOUT_POSIX = """
import os, signal, sys
for name in set(dir(signal)) - {"SIGINT", "SIGTERM", "SIG_DFL", "SIG_IGN"}:
    if name.startswith(("SIG", "pthread", "sigwait", "alarm", "setitimer")):
        delattr(signal, name)
for name in ("fork", "killpg", "setsid", "getuid", "fchmod", "pread", "O_NONBLOCK"):
    vars(os).pop(name, None)
sys.modules.update(fcntl=None, resource=None, termios=None)

from backcheck.impl import training
training.run.plot_curves = lambda *_: None
training.train_images("mnist", training.Run("images.st"), epochs=1)
training.train_text("plays.txt", training.Run("text.st"), layers=1, width=8, steps=2)
print(len("".join(training.load_language_model("text.st").sample("The", 5))))
"""


def test_training_needs_nothing_that_only_posix_has(workspace):
    run = subprocess.run([sys.executable, "-c", WITHOUT_POSIX], capture_output=True, text=True)
    assert run.stdout == "5\n", run.stderr


def test_a_small_model_trains_on_one_blas_thread(backcheck, after_steps, no_plots):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during = []
    after_steps({1: lambda _: during.append(threads())})
    with threadpool_limits(2, user_api="blas"):
        before = threads()
        backcheck(f"{TRAIN} --out model.st")
        assert during == [{1} if before else set()] and threads() == before


@pytest.mark.parametrize(("echo_seconds", "saved"), [(0, 5), (3600, 7)])
def test_a_second_interrupt_stops_at_once_unless_it_is_an_echo(
    backcheck, after_steps, monkeypatch, echo_seconds, saved
):
    monkeypatch.setattr("backcheck.impl.training.interrupts.ECHO_SECONDS", echo_seconds)
    after_steps({7: lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)]})
    backcheck(f"{TRAIN} --out model.st", status=130)
    assert saved_step() == saved


@pytest.mark.parametrize(("at", "interrupt"), [(7, False), (10, False), (7, True)])
def test_divergence_keeps_the_last_good_checkpoint(backcheck, after_steps, at, interrupt):
    def ruin(step):
        step.model.parameters()[-1].data[0] = np.inf
        if interrupt:
            signal.raise_signal(signal.SIGINT)

    after_steps({at: ruin})
    line = backcheck(f"{TRAIN} --out model.st", status=2).err.splitlines()[-1]
    assert "diverged" in line and "model.st still holds step 5" in line
    assert saved_step() == 5


@pytest.mark.filterwarnings("error")
def test_a_huge_learning_rate_writes_nothing(refused):
    Path("model.st").write_text("an earlier model")
    assert "diverged" in refused(f"{TRAIN} --out model.st --overwrite --lr 1e30")


def test_resuming_needs_the_same_settings_and_data(backcheck, refused, no_plots):
    assert "model.st: no such file" in refused(f"{TRAIN} --out model.st --resume")
    backcheck(f"{TRAIN} --out model.st")
    assert "--steps 20: the run was started with 12" in refused(
        f"{TEXT} --out model.st --resume --steps 20"
    )
    assert "trained on text" in refused("train mnist --data mnist --out model.st --resume")
    Path("plays.txt").write_text(Path("plays.txt").read_text().replace("tide", "diet"))
    assert "other data" in refused(f"{TEXT} --out model.st --resume")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--out digits.csv", "already exists"),
        ("--out plays.txt --overwrite", "also an input"),
        ("--out link --overwrite", "also an input"),
        ("--out model.st --json mnist/../plays.txt", "also an input"),
        ("--out model.st --json ./model.st", "also another output"),
        ("--out model.st --json digits.csv", "not a JSON file"),
        ("--out mnist", "is a folder"),
        ("--out plays.txt/model.st", "cannot write"),
        ("--out model.st --json plays.txt/result.json", "cannot write"),
        ("--out model.st --steps 0", "--steps must be from 1"),
        ("--out model.st --lr nan", "--lr must be"),
        ("--out model.st --heads 3", "not a multiple of --heads 3"),
        ("--out model.st --tokenizer word", "char or bpe"),
        ("--out model.st --vocab 500", "--vocab needs --tokenizer bpe"),
        ("--out model.st --width 8192 --layers 100", "over the limit"),
    ],
)
def test_refused_before_training(refused, after_steps, options, cause):
    os.link("plays.txt", "link")
    after_steps({1: lambda _: pytest.fail("training began")})
    assert cause in refused(f"{TRAIN} {options}")


def test_a_run_writes_its_three_files_and_no_other(backcheck, workspace):
    before = set(workspace.iterdir())
    Path("model.st").touch()  # as mktemp leaves it
    backcheck(f"{TRAIN} --json result.json --out", workspace / "model.st")
    written = {path.name for path in set(workspace.iterdir()) - before}
    assert written == {"model.st", "model.st.curves.png", "result.json"}
    with Image.open("model.st.curves.png") as plot:
        assert len(plot.convert("L").getcolors()) > 10


def test_a_terminal_gets_a_bar(backcheck, monkeypatch, no_plots):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal := Terminal())
        backcheck(f"{TRAIN} --out model.st")
    bars = [line for line in terminal.getvalue().split("\r") if "%|" in line]
    assert "loss" in bars[-1] and "/12 [" in bars[-1]


def test_help_states_every_setting_with_its_real_default():
    for described, defaults in ((IMAGE_SETTINGS, ImageSettings()), (TEXT_SETTINGS, TextSettings())):
        assert described.keys() == asdict(defaults).keys()
        for name, (_, text) in described.items():
            assert text.partition("default: ")[2].split()[0].rstrip(")") == str(
                getattr(defaults, name)
            )
    assert f"{ImageSettings(model='cnn').epochs} for cnn" in IMAGE_SETTINGS["epochs"][1]
