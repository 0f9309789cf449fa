"""A decoder's tensors under the names, and in the layouts, that `transformers` has for them."""

import re
from dataclasses import dataclass

import numpy as np

from backcheck.impl import Decoder, DecoderConfig
from backcheck.impl.checkpoint import Tensors

HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Family:
    body: str  # the start of every name but the head's
    blocks: str
    layers: dict[str, str]  # our name for a layer -> theirs; several where ours stacks them
    transposed: bool  # whether the matrices in a block are [in, out]


GPT2 = Family(
    body="transformer.",
    blocks="h",
    layers={
        "embedding": "wte",
        "positions": "wpe",
        "attention.norm": "ln_1",
        "attention.heads.qkv": "attn.c_attn",
        "attention.heads.out": "attn.c_proj",
        "mlp.norm": "ln_2",
        "mlp.up": "mlp.c_fc",
        "mlp.down": "mlp.c_proj",
        "norm": "ln_f",
    },
    transposed=True,
)
LLAMA = Family(
    body="model.",
    blocks="layers",
    layers={
        "embedding": "embed_tokens",
        "attention.norm": "input_layernorm",
        "attention.heads.qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "attention.heads.out": "self_attn.o_proj",
        "mlp.norm": "post_attention_layernorm",
        "mlp.up": "mlp.gate_proj mlp.up_proj",
        "mlp.down": "mlp.down_proj",
        "norm": "norm",
    },
    transposed=False,
)


def transformers_parameters(decoder: Decoder) -> Tensors:
    """Views of the weights, as in `named_parameters()` of GPT2LMHeadModel or LlamaForCausalLM."""
    return _renamed({n: p.data for n, p in decoder.named_parameters().items()}, decoder.config)


def transformers_gradients(decoder: Decoder) -> Tensors:
    """Views of the gradients, named and laid out like `transformers_parameters`."""
    return _renamed({n: p.grad for n, p in decoder.named_parameters().items()}, decoder.config)


def family_of(config: DecoderConfig) -> Family:
    match config.positions, config.norm, config.activation == "swiglu":
        case "rope", "rms", True:
            return LLAMA
        case "learned", "layer", False if config.bias and config.kv_heads in (None, config.heads):
            return GPT2
    raise ValueError("this decoder is neither a GPT-2 nor a Llama")


def _renamed(ours: Tensors, config: DecoderConfig) -> Tensors:
    family, theirs = family_of(config), {}
    for name, tensor in ours.items():
        if name == "head.weight":
            theirs[HEAD] = tensor
            continue
        ((block, layer, kind),) = re.findall(r"^(?:blocks\.(\d+)\.)?(.+)\.(weight|bias)$", name)
        prefix = f"{family.body}{family.blocks}.{block}." if block else family.body
        names = family.layers[layer].split()
        for their_layer, rows in zip(names, _unstacked(tensor, len(names), config), strict=True):
            theirs[f"{prefix}{their_layer}.{kind}"] = (
                rows.T if block and family.transposed else rows
            )
    return theirs


def _unstacked(tensor: np.ndarray, parts: int, config: DecoderConfig) -> list[np.ndarray]:
    if parts == 3:  # q has `width` rows, and k and v share the rest
        return [tensor[: config.width], *np.split(tensor[config.width :], 2)]
    return np.split(tensor, parts)
