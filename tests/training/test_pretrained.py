"""Tiny GPT-2 and Llama folders, held against their formulas in the layouts of `transformers`."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch.nn import functional as F

from backcheck.impl import CrossEntropy, Decoder, InputError
from backcheck.impl.pretrained import (
    load_gpt2,
    load_pretrained,
    transformers_gradients,
    transformers_parameters,
)
from backcheck.impl.sampling import generate

IDS = np.array([72, 101, 108, 108, 111, 72])


def attend(q, k, v):
    """[T, H, d] -> [T, H·d]"""
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return y.transpose(0, 1).flatten(1)


def gpt2_logits(w, ids):
    def norm(x, name):
        return F.layer_norm(x, [6], w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["transformer.wte.weight"][ids] + w["transformer.wpe.weight"][: len(ids)]
    for h in ("transformer.h.0", "transformer.h.1"):
        qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        x = x + linear(attend(*qkv.view(-1, 3, 2, 3).unbind(1)), f"{h}.attn.c_proj")
        hidden = F.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"{h}.mlp.c_proj")
    return norm(x, "transformer.ln_f") @ w.get("lm_head.weight", w["transformer.wte.weight"]).T


def llama_logits(w, ids):
    def norm(x, name):
        return F.rms_norm(x, [16], w[f"{name}.weight"], 0.01)

    def linear(x, name):
        return x @ w[f"{name}.weight"].T

    def rope(x):
        angles = torch.tensor(np.outer(range(len(x)), [1, 50**-0.5] * 2))[:, None]
        return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()

    x = w["model.embed_tokens.weight"][ids]
    for h in ("model.layers.0", "model.layers.1"):
        y = norm(x, f"{h}.input_layernorm")
        q, k, v = (linear(y, f"{h}.self_attn.{p}_proj").view(len(x), -1, 4) for p in "qkv")
        x = x + linear(attend(rope(q), rope(k), v), f"{h}.self_attn.o_proj")
        y = norm(x, f"{h}.post_attention_layernorm")
        hidden = F.silu(linear(y, f"{h}.mlp.gate_proj")) * linear(y, f"{h}.mlp.up_proj")
        x = x + linear(hidden, f"{h}.mlp.down_proj")
    return norm(x, "model.norm") @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T


def full_names(gpt2_weights):
    """As GPT2LMHeadModel names its parameters: with the prefix, and without the causal masks."""
    return {f"transformer.{n}": w for n, w in gpt2_weights.items() if not n.endswith(".attn.bias")}


def assert_conforms(decoder, logits_of, weights):
    leaves = {name: torch.tensor(w).double().requires_grad_() for name, w in weights.items()}
    expected = logits_of(leaves, torch.tensor(IDS[:-1]))
    F.cross_entropy(expected, torch.tensor(IDS[1:])).backward()

    logits, loss = decoder.astype(np.float64).forward(IDS[None, :-1]), CrossEntropy()
    loss.forward(logits, IDS[None, 1:])
    decoder.backward(loss.backward())
    assert_allclose(logits[0], expected.detach(), atol=1e-10)
    parameters, gradients = transformers_parameters(decoder), transformers_gradients(decoder)
    assert parameters.keys() == gradients.keys() == weights.keys()
    for name, leaf in leaves.items():
        assert_array_equal(parameters[name], weights[name], err_msg=name)
        assert_allclose(gradients[name], leaf.grad, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("prefix", ["transformer.", ""])
def test_gpt2_logits_and_gradients(write_gpt2, prefix):
    weights = full_names(write_gpt2(prefix))
    assert_conforms(load_gpt2("gpt2")[0], gpt2_logits, weights)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"tie_word_embeddings": True, "rope_scaling": None, "head_dim": 4},
        {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 50}},
    ],
)
def test_llama_logits_and_gradients(write_llama, config):
    weights = write_llama(**config)
    assert_conforms(load_pretrained("llama")[0], llama_logits, weights)


@pytest.mark.parametrize("change", [0, 1], ids=["equal", "different"])
def test_a_stored_head_is_tied_only_if_it_equals_the_embedding(write_gpt2, change):
    weights = full_names(write_gpt2())
    head = {"lm_head.weight": np.float32(weights["transformer.wte.weight"] * (1 + change))}
    save_file(load_file("gpt2/model.safetensors") | head, "gpt2/model.safetensors")
    assert_conforms(load_gpt2("gpt2")[0], gpt2_logits, weights | head if change else weights)


def test_a_file_from_save_model_which_drops_one_name_of_a_tied_matrix(write_gpt2):
    weights = full_names(write_gpt2())
    state = {name: torch.tensor(w, dtype=torch.float32) for name, w in weights.items()}
    model = torch.nn.Module()
    model.state_dict = lambda: state | {"lm_head.weight": state["transformer.wte.weight"]}
    safetensors.torch.save_model(model, "gpt2/model.safetensors")
    assert "transformer.wte.weight" not in load_file("gpt2/model.safetensors")
    assert_conforms(load_gpt2("gpt2")[0], gpt2_logits, weights)


def test_another_decoder_has_no_such_names():
    with pytest.raises(ValueError, match="neither a GPT-2 nor a Llama"):
        transformers_parameters(Decoder())


def test_sample_has_the_start_token_the_spaces_and_the_end_token(backcheck, write_llama):
    weights = {name: torch.tensor(w) for name, w in write_llama().items()}
    ids = [1, 7, 21]
    for _ in range(3):
        ids.append(int(llama_logits(weights, torch.tensor(ids))[-1].argmax()))
    without_start = generate(load_pretrained("llama")[0], ids[1:3], 3, temperature=0)
    assert list(without_start) != ids[3:] and ids[-1] not in ids[3:-1]

    write_llama(eos_token_id=[2, ids[-1]])
    tokenizer = Tokenizer(models.WordLevel({f"▁w{i}": i for i in range(256)}, "▁w0"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("▁w1 $A", special_tokens=[("▁w1", 1)])
    tokenizer.save("llama/tokenizer.json")
    text = backcheck("sample llama --temperature 0 --prompt", "w7 w21").out
    assert text == " ".join(f"w{token}" for token in ids[1:-1]) + "\n"


@pytest.mark.parametrize(
    ("family", "config", "cause"),
    [
        ("gpt2", {"model_type": "bert"}, "config.json: not a supported configuration: model_type"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights is False"),
        ("gpt2", {"activation_function": "silu"}, "'silu'"),
        ("gpt2", {"n_embd": None}, "config.json"),
        ("gpt2", {"n_layer": 3}, "model.safetensors: does not fit"),
        ("gpt2", {"tie_word_embeddings": False}, "lacks 'lm_head.weight'"),
        ("gpt2", {"vocab_size": 100}, "tokenizer.json: 256 tokens"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope scaling ('linear')"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "rope scaling ('llama3')"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "rope scaling ('yarn')"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ("llama", {"head_dim": 8}, "head_dim is 8, not 4"),
        ("llama", {"mlp_bias": True}, "attention_bias and mlp_bias differ"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_key_value_heads": 4}, "k_proj.weight' has shape (8, 16)"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(request, refused, family, config, cause):
    request.getfixturevalue(f"write_{family}")(**config)
    assert cause in refused("sample", family)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_file_is_named(refused, write_gpt2, name):
    write_gpt2()
    Path("gpt2", name).write_bytes(Path("gpt2", name).read_bytes()[:30])
    assert f"{name}: " in refused("sample gpt2")


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("modle", "modle: no such"),
        ("modles/plays", "write hf://modles/plays"),
        ("modles/gpt2", "did you mean models/gpt2?"),
        ("models/gpt3", "models/gpt3: no such"),
        ("runs/gpt2.safetensors", "runs/gpt2.safetensors: no such"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(refused, hub, source, advice):
    Path("models/gpt2").mkdir(parents=True)
    assert advice in refused("sample", source)
    with pytest.raises(InputError, match="no such"):
        load_pretrained(source)
    assert hub == []


@pytest.mark.parametrize(
    "source",
    ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "hf://someone/plays"],
)
def test_a_name_on_the_hub(backcheck, write_gpt2, write_llama, hub, source):
    write_gpt2()
    write_llama()
    Path("models/distilgpt2").mkdir(parents=True)
    text = backcheck("sample --tokens 3 --seed 0", source).out
    assert set(hub) == {source.removeprefix("hf://")}
    assert (
        text == backcheck("sample --tokens 3 --seed 0", "llama" if "Smol" in source else "gpt2").out
    )
