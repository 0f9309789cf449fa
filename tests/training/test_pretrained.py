"""A tiny GPT-2 folder, held against GPT-2's formulas in Hugging Face's own layouts."""

from pathlib import Path

import numpy as np
import pytest

from backcheck.impl.pretrained import load_gpt2


def gpt2_logits(w, ids):
    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    for h in ("h.0", "h.1"):
        qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        q, k, v = qkv.reshape(-1, 3, 2, 3).transpose(1, 2, 0, 3)
        scores = np.tril(np.exp(q @ k.mT / np.sqrt(3)))
        mixed = scores / scores.sum(-1, keepdims=True) @ v
        x = x + linear(np.hstack(mixed), f"{h}.attn.c_proj")
        u = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        u = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + linear(u, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


@pytest.mark.parametrize("prefix", ["transformer.", ""])
def test_logits_and_greedy_text(backcheck, write_gpt2, prefix):
    weights = write_gpt2(prefix)
    decoder, tokenizer = load_gpt2("gpt2")
    ids = tokenizer.encode("Hello")
    expected = gpt2_logits(weights, ids)
    np.testing.assert_allclose(decoder.astype(np.float64).forward(ids[None])[0], expected, 1e-9)

    text = backcheck("sample gpt2 --prompt Hello --tokens 1 --temperature 0").out
    assert text == f"Hello{tokenizer.decode([expected[-1].argmax()])}\n"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "llama"}, "config.json: not a supported GPT-2 configuration: model_type"),
        ({"scale_attn_weights": False}, "scale_attn_weights is False"),
        ({"activation_function": "silu"}, "'silu'"),
        ({"n_embd": None}, "config.json"),
        ({"n_layer": 3}, "model.safetensors: does not fit"),
        ({"vocab_size": 100}, "tokenizer.json: 256 tokens"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(refused, write_gpt2, config, cause):
    write_gpt2(**config)
    assert cause in refused("sample gpt2")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_file_is_named(refused, write_gpt2, name):
    write_gpt2()
    Path("gpt2", name).write_bytes(Path("gpt2", name).read_bytes()[:30])
    assert f"{name}: " in refused("sample gpt2")
