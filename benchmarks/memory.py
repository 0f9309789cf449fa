"""The peak memory of a few training steps, measured in a process of its own (Linux only)."""

import re
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.peers import peer_step
from benchmarks.workloads import WORKLOADS

STATUS = Path("/proc/self/status")
STEPS = 5


def peak_megabytes(name: str, side: str) -> float:
    """How far the resident set grows from before the model is built, for "engine" or "torch"."""
    command = [sys.executable, "-m", __name__, name, side]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


def _measure(name: str, side: str) -> float:
    # PyTorch imports many modules with its first optimizer. That is no part of a step.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    workload = WORKLOADS[name]
    batches = workload.batches()
    before = _megabytes("VmRSS")
    step = peer_step(workload, batches) if side == "torch" else workload.step(batches)
    for _ in range(STEPS):
        step()
    return _megabytes("VmHWM") - before


def _megabytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", STATUS.read_text())
    return int(kibibytes) * 1024 / 1e6


if __name__ == "__main__":
    print(_measure(*sys.argv[1:]))
