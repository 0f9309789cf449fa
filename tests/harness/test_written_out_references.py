"""The references that are written out here, beside PyTorch's own."""

import pytest
import torch

from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.catalogue.attention import attention
from backcheck.oracle.optimizers import ADAPTIVE, build_optimizer


def normal(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator)


@pytest.mark.parametrize("op", ["rnn", "gru", "lstm"])
def test_a_recurrent_layer_is_pytorchs(op):
    module = getattr(torch.nn, op.upper())(3, 5, batch_first=True).double()
    weights = {name.removesuffix("_l0"): own for name, own in module.named_parameters()}
    x, h0 = normal(2, 4, 3), normal(1, 2, 5)
    states = (h0, h0.flip(2)) if op == "lstm" else (h0,)
    ours = CATALOGUE[op].function(x=x, h0=states[0][0], c0=states[-1][0], **weights)
    torch.testing.assert_close(ours, module(x, states if op == "lstm" else h0)[0])


def test_the_gated_activations_are_pytorchs():
    x, functional = normal(3, 8), torch.nn.functional
    torch.testing.assert_close(CATALOGUE["silu"].function(x=x), functional.silu(x))
    for op, activation in (("swiglu", functional.silu), ("geglu", functional.gelu)):
        torch.testing.assert_close(CATALOGUE[op].function(x=x), activation(x[:, :4]) * x[:, 4:])


def test_a_distant_cap_and_a_long_window_change_nothing():
    q, k = normal(2, 4, 3, 5), normal(2, 2, 7, 5)
    stock = torch.nn.functional.scaled_dot_product_attention(
        q, k, -k, is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(attention(q, k, -k, True, None, True, window=7, softcap=1e6), stock)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rmsprop", {"momentum": 0.5, "centered": True}),
        ("adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    ],
)
def test_with_no_eps_its_placement_changes_nothing(name, options):
    ends = []
    for placement in ("outside_sqrt", "inside_sqrt"):
        param, convention = normal(6), {f"{name}_eps_placement": placement}
        optimizer = build_optimizer(
            [param], name, lr=0.1, eps=0, weight_decay=0.2, **options, **convention
        )
        for param.grad in normal(5, 6):
            optimizer.step()
        ends.append(param)
    torch.testing.assert_close(*ends)


@pytest.mark.parametrize("name", ADAPTIVE)
def test_the_defaults_of_an_optimizer_are_pytorchs(name):
    assert CATALOGUE[name].options.items() <= ADAPTIVE[name]([normal(1)]).defaults.items()


def test_a_gru_that_resets_first_is_the_original_one():
    x, h, ih, hh, bias = normal(2, 1, 3), normal(2, 4), normal(12, 3), normal(12, 4), normal(12)
    r, z = (x[:, 0] @ ih[:8].T + h @ hh[:8].T + bias[:8]).sigmoid().chunk(2, dim=1)
    n = (x[:, 0] @ ih[8:].T + (r * h) @ hh[8:].T + bias[8:]).tanh()
    ours = CATALOGUE["gru"].reference(x, ih, hh, bias / 4, 3 * bias / 4, h, gru_reset="before")
    torch.testing.assert_close(ours[:, 0], z * h + (1 - z) * n)
