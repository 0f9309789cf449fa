"""The encoder example learns its task, and its head alone does what PyTorch's head does."""

import runpy
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from backcheck.impl import sinusoidal_positions, warmup_cosine

TORCH_NAMES = {
    "self_attn.in_proj_weight": "attention.heads.qkv.weight",
    "self_attn.out_proj.weight": "attention.heads.out.weight",
    "linear1.weight": "mlp.up.weight",
    "linear1.bias": "mlp.up.bias",
    "linear2.weight": "mlp.down.weight",
    "linear2.bias": "mlp.down.bias",
}


@pytest.fixture(scope="module")
def task():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/encoder_task.py"))


def torch_encoder(state):
    """(features, head) in PyTorch with the weights of a new encoder, whose norms are at 1 and 0."""
    weights = {name: torch.tensor(array) for name, array in state.items()}
    blocks = torch.nn.Sequential()
    for number in range(2):
        blocks.append(torch.nn.TransformerEncoderLayer(8, 2, 32, dropout=0, batch_first=True))
        for name, our_name in TORCH_NAMES.items():
            blocks[-1].state_dict()[name].copy_(weights[f"blocks.{number}.{our_name}"])
    head = torch.nn.Linear(8, 1)
    head.load_state_dict({name: weights[f"head.{name}"] for name in ("weight", "bias")})

    @torch.no_grad()
    def features(x):
        return blocks(torch.tensor(x + sinusoidal_positions(5, 8))).mean(1)

    return features, head


def test_end_to_end_learns_the_task(task):
    assert task.fresh_accuracy(seed=0, head_only=False) >= 0.9


def test_the_head_alone_stays_near_chance_with_the_same_logits_as_in_pytorch(task):
    rng = np.random.default_rng(0)
    model = task.make_encoder(rng)
    before = model.state_dict()
    batches = list(islice(task.training_batches(rng), 400))
    task.train(model, model.layers["head"], batches)

    features, head = torch_encoder(before)
    optimizer = torch.optim.Adam(head.parameters(), betas=(0.9, 0.99))
    all_features = features(np.concatenate([x for x, _ in batches])).split(task.BATCH_SIZE)
    with threadpool_limits(1):  # threads only slow tensors this small
        for number, (x, (_, y)) in enumerate(zip(all_features, batches, strict=True)):
            optimizer.param_groups[0]["lr"] = warmup_cosine(number, 0.01, 20, task.STEPS)
            optimizer.zero_grad()
            torch.nn.BCEWithLogitsLoss()(head(x), torch.tensor(y)).backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            optimizer.step()

    x, y = task.make_samples(10_000, rng)
    logits = model.forward(x)
    assert_allclose(logits, head(features(x)).detach(), atol=1e-4)
    assert logits.std() > 0.01  # so that the comparison is not one of zeros
    assert np.mean((logits > 0) == y) < 0.6
    for name, weights in model.layers["blocks"].state_dict().items():
        assert_array_equal(weights, before[f"blocks.{name}"])
