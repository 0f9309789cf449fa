"""GPT-2 checkpoints from Hugging Face, loaded into our decoder."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl import Decoder, DecoderConfig
from backcheck.impl.checkpoint import Tensors, read_safetensors
from backcheck.impl.data.text_file import open_text
from backcheck.impl.extras import import_extra
from backcheck.impl.tokenizer import BpeTokenizer

LAYER_NAMES = {
    "wte": "embedding",
    "wpe": "positions",
    "ln_f": "norm",
    "ln_1": "attention.norm",
    "attn.c_attn": "attention.heads.qkv",
    "attn.c_proj": "attention.heads.out",
    "ln_2": "mlp.norm",
    "mlp.c_fc": "mlp.up",
    "mlp.c_proj": "mlp.down",
}
ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
}
# Options of GPT2Config that change the arithmetic, each with the one value that we implement.
FIXED_OPTIONS = {
    "model_type": "gpt2",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}


def load_gpt2(name_or_folder: str | Path) -> tuple[Decoder, BpeTokenizer]:
    """Load config.json, tokenizer.json and model.safetensors from a folder or from the Hub."""
    import_extra("tokenizers", "GPT-2")  # before any download
    config = _read_config(_locate(name_or_folder, "config.json"))
    tokenizer = _read_tokenizer(_locate(name_or_folder, "tokenizer.json"), config.vocab)
    weights = _locate(name_or_folder, "model.safetensors")
    state = gpt2_state(read_safetensors(weights)[0])

    decoder = Decoder(config)
    try:
        decoder.load_state_dict(state)
    except InputError as error:
        raise InputError(f"{weights}: does not fit its config.json: {error}") from None
    return decoder.eval(), tokenizer


def gpt2_state(hf_tensors: Tensors) -> Tensors:
    """Weights, or their gradients, under the decoder's names and in its layouts."""
    state = {}
    for hf_name, tensor in hf_tensors.items():
        name = hf_name.removeprefix("transformer.")
        if re.fullmatch(r"lm_head\.weight|h\.\d+\.attn\.(masked_)?bias", name):
            continue  # the tied embedding again, and stored causal masks
        parts = re.fullmatch(r"(?:h\.(\d+)\.)?(.+)\.(weight|bias)", name)
        if parts is None or parts[2] not in LAYER_NAMES:
            state[hf_name] = tensor  # loading will name it as a tensor that does not fit
            continue
        block, layer, kind = parts.groups()
        prefix = "" if block is None else f"blocks.{block}."
        # GPT-2's linear layers store [in, out]. Q, K and V are already in our order.
        state[f"{prefix}{LAYER_NAMES[layer]}.{kind}"] = (
            np.transpose(tensor) if ".c_" in layer else tensor
        )
    return state


def _locate(source: str | Path, filename: str) -> Path:
    if Path(source).is_dir():
        if not (path := Path(source, filename)).is_file():
            raise InputError(f"{source}: no {filename}; expected a Hugging Face GPT-2 folder")
        return path
    hub = import_extra("huggingface_hub", f"{source} is not a file or folder, and downloading it")
    try:
        return Path(hub.hf_hub_download(str(source), filename))
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{source}: not a file or folder, and its {filename} "
            f"could not be fetched from the Hugging Face Hub ({reason})"
        ) from None


def _read_tokenizer(path: Path, vocab: int) -> BpeTokenizer:
    with open_text(path) as file:
        definition = file.read()
    try:
        tokenizer = BpeTokenizer(definition)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if tokenizer.vocab > vocab:
        raise InputError(f"{path}: {tokenizer.vocab} tokens, but the model has {vocab}")
    return tokenizer


def _read_config(path: Path) -> DecoderConfig:
    with open_text(path) as file:
        text = file.read()
    try:
        return _decoder_config(json.loads(text))
    except KeyError as error:
        raise InputError(f"{path}: not a GPT-2 configuration: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a supported GPT-2 configuration: {error}") from None


def _decoder_config(options: dict[str, Any]) -> DecoderConfig:
    for name, value in FIXED_OPTIONS.items():
        if options.get(name, value) != value:
            raise ValueError(f"{name} is {options[name]!r}, not {value!r}")
    activation = options.get("activation_function", "gelu_new")
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation_function is {activation!r}")
    return DecoderConfig(
        vocab=int(options["vocab_size"]),
        context=int(options["n_positions"]),
        layers=int(options["n_layer"]),
        width=int(options["n_embd"]),
        heads=int(options["n_head"]),
        hidden=options.get("n_inner"),
        positions="learned",
        activation=ACTIVATIONS[activation],
        bias=True,
        tied=True,
        eps=float(options.get("layer_norm_epsilon", 1e-5)),
    )
