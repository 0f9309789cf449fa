"""A training step beside PyTorch's. Only disagreeing losses fail: a speed is a measurement."""

import shutil

import pytest
import torch

from benchmarks.flops import matmul_peak, step_flops
from benchmarks.memory import STATUS, peak_megabytes
from benchmarks.peers import Setup, fastest_eager_setup, peer_step
from benchmarks.timing import alternate
from benchmarks.workloads import WORKLOADS

STEPS_COMPARED = 5


@pytest.fixture(autouse=True)
def default_threads_afterwards():
    yield
    torch.set_num_threads(Setup().threads)


@pytest.fixture(scope="session")
def peak():
    return matmul_peak()


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("peer", ["torch-best", "torch-eager", "torch-compile"])
def test_speed(benchmark, results, peak, name, peer):
    if peer == "torch-compile" and not (shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("torch.compile needs a C++ compiler")
    workload = WORKLOADS[name]
    batches = workload.batches()
    if peer == "torch-best":
        setup = fastest_eager_setup(workload, batches)
    else:
        setup = Setup("fused", compiled=True) if peer == "torch-compile" else Setup()
    ours, theirs = workload.step(batches), peer_step(workload, batches, setup)
    # The same job on both sides. Exactness is the conformance suite's business.
    for _ in range(STEPS_COMPARED):
        assert ours() == pytest.approx(theirs(), rel=1e-3)
    our_seconds, their_seconds = alternate(benchmark, ours, theirs)
    results["rows"].append(
        {
            "workload": name,
            "peer": peer,
            "ours_ms": our_seconds * 1e3,
            "peer_ms": their_seconds * 1e3,
            "ratio": their_seconds / our_seconds,
            "target": workload.target if peer == "torch-best" else None,
            "setup": str(setup),
            "share_of_peak": step_flops(workload) / our_seconds / peak,
            "peak_gflops": peak / 1e9,
        }
    )


@pytest.mark.skipif(not STATUS.exists(), reason="peak memory is read from Linux's /proc")
@pytest.mark.parametrize("name", WORKLOADS)
def test_memory(results, name):
    ours, theirs = peak_megabytes(name, "engine"), peak_megabytes(name, "torch")
    assert ours > 0 and theirs > 0
    results["memory"].append(
        {"workload": name, "ours_mb": ours, "torch_mb": theirs, "ours_over_torch": ours / theirs}
    )
