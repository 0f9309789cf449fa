import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from backcheck.impl import sinusoidal_positions

NEAR_CHANCE = 0.6


@pytest.fixture(scope="module")
def task():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/encoder_task.py"))


def test_end_to_end_learns_the_task(task):
    assert task.fresh_accuracy(seed=0, head_only=False) >= 0.9


def test_the_head_alone_does_not(task):
    assert task.fresh_accuracy(seed=0, head_only=True) < NEAR_CHANCE


def test_nor_does_it_in_pytorch(task):
    import torch

    rng = np.random.default_rng(0)
    ours = task.make_encoder(rng)
    weights = {name: torch.tensor(array) for name, array in ours.state_dict().items()}
    blocks = torch.nn.Sequential()
    for number in range(2):
        blocks.append(torch.nn.TransformerEncoderLayer(8, 2, 32, dropout=0, batch_first=True))
        theirs = blocks[-1].state_dict()
        for name, our_name in {
            "self_attn.in_proj_weight": "attention.heads.qkv.weight",
            "self_attn.out_proj.weight": "attention.heads.out.weight",
            "linear1.weight": "mlp.up.weight",
            "linear1.bias": "mlp.up.bias",
            "linear2.weight": "mlp.down.weight",
            "linear2.bias": "mlp.down.bias",
        }.items():
            theirs[name].copy_(weights[f"blocks.{number}.{our_name}"])

    def features(count):
        x, y = task.make_samples(count, rng)
        with torch.no_grad():
            return blocks(torch.tensor(x + sinusoidal_positions(5, 8))).mean(1), torch.tensor(y)

    (x, y), (fresh_x, fresh_y) = features(task.SAMPLES), features(10_000)
    head = torch.nn.Linear(8, 1)
    head.load_state_dict({name: weights[f"head.{name}"] for name in ("weight", "bias")})
    optimizer = torch.optim.Adam(head.parameters(), lr=0.01)
    with threadpool_limits(1):  # threads only slow tensors this small
        for _ in range(task.STEPS):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(head(x), y).backward()
            optimizer.step()
    assert ((head(fresh_x) > 0) == fresh_y).float().mean() < NEAR_CHANCE
