"""The time that `backcheck.check` takes, beside what it stands in for."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import pytest
import torch

import backcheck
from benchmarks.timing import seconds

ROUNDS = 3


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def rms_norm(block):
    """Its backward sums whole blocks of this many columns, and so is right only for 1."""

    class RMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            inverse = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
            ctx.save_for_backward(x, weight, inverse)
            return x * inverse * weight

        @staticmethod
        def backward(ctx, dy):
            x, weight, inverse = ctx.saved_tensors
            width = x.shape[-1]
            total = (dy * weight * x)[:, : width // block * block or width].sum(-1, keepdim=True)
            return inverse * dy * weight - x * inverse**3 * total / width, (dy * x * inverse).sum(0)

    return RMSNorm.apply


def example(rows):
    torch.manual_seed(0)
    return torch.randn(rows, 256), torch.randn(256)


def gradcheck():
    assert torch.autograd.gradcheck(rms_norm(1), [a.double().requires_grad_() for a in example(16)])


def import_torch():
    subprocess.run([sys.executable, "-c", "import torch"], check=True)


def checking(block, rows):
    def check():
        assert backcheck.check(rms_norm(block), reference, example(rows)).passed == (block == 1)

    return check


# name: our job, the one that it is measured in, that one's name, and the target
JOBS = {
    "RMSNorm at [16, 256]": (checking(1, 16), gradcheck, "gradcheck", 0.5),
    "the same, failing": (checking(32, 16), import_torch, "import torch", 2),
    "RMSNorm at [10000, 256]": (checking(1, 10_000), checking(1, 1000), "at [1000, 256]", 10),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_kernel(benchmark, results, name):
    ours, other, unit, target = JOBS[name]
    others = []
    benchmark.pedantic(ours, setup=lambda: others.append(seconds(other)), rounds=ROUNDS)
    time = benchmark.stats.stats.median
    results["api"].append(
        {"job": name, "seconds": time, "ratio": time / median(others), "of": unit, "target": target}
    )


@pytest.mark.skipif(not find_spec("transformers"), reason="`make gpt2` installs transformers")
def test_a_pretrained_model(results):
    """In a process of its own, for the peak memory."""
    script = Path(__file__).with_name("pretrained.py")
    found = json.loads(subprocess.check_output([sys.executable, script]))
    job = {"job": "distilgpt2, 24 tokens", "seconds": found["seconds"]}
    results["api"].append(job | {"ratio": found["steps"], "of": "a PyTorch step", "target": 50})
    results["api"].append(job | {"ratio": found["memory"], "of": "its weights", "target": 10})
