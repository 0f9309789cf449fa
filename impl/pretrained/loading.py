"""Reading the three files of a model into a decoder and its tokenizer."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl import Decoder, DecoderConfig
from backcheck.impl.checkpoint import Tensors, read_safetensors
from backcheck.impl.data.text_file import open_text
from backcheck.impl.extras import import_extra
from backcheck.impl.pretrained.configs import Options, decoder_config
from backcheck.impl.pretrained.names import HEAD, family_of, transformers_parameters
from backcheck.impl.pretrained.sources import locate
from backcheck.impl.state import copy_state
from backcheck.impl.tokenizer import BpeTokenizer

# Causal masks and RoPE frequencies, which some files store beside the weights.
CONSTANTS = re.compile(r".*\.(attn\.(masked_)?bias|rotary_emb\.inv_freq)")


def load_pretrained(source: str | Path) -> tuple[Decoder, BpeTokenizer]:
    """Load config.json, tokenizer.json and model.safetensors from a folder or from the Hub."""
    import_extra("tokenizers", "a pretrained model")  # before any download
    options, config = _read_config(locate(source, "config.json"))
    tokenizer = _read_tokenizer(locate(source, "tokenizer.json"), options, config.vocab)
    return _read_decoder(locate(source, "model.safetensors"), config), tokenizer


def _read_config(path: Path) -> tuple[Options, DecoderConfig]:
    with open_text(path) as file:
        text = file.read()
    try:
        options = json.loads(text)
        return options, decoder_config(options)
    except KeyError as error:
        raise InputError(f"{path}: not a GPT-2 or Llama configuration: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a supported configuration: {error}") from None


def _read_tokenizer(path: Path, options: Options, vocab: int) -> BpeTokenizer:
    with open_text(path) as file:
        definition = file.read()
    try:
        tokenizer = BpeTokenizer(definition)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if tokenizer.vocab > vocab:
        raise InputError(f"{path}: {tokenizer.vocab} tokens, but the model has {vocab}")
    if options.get("bos_token_id") in range(vocab):
        tokenizer.start = options["bos_token_id"]
    if (ends := options.get("eos_token_id")) is not None:
        tokenizer.ends = tuple(ends) if isinstance(ends, list) else (ends,)
    return tokenizer


def _read_decoder(path: Path, config: DecoderConfig) -> Decoder:
    tensors = _weights(read_safetensors(path)[0], config)
    tied = config.tied and HEAD not in tensors
    decoder = Decoder(replace(config, tied=tied), init_std=0)
    try:
        copy_state(tensors, transformers_parameters(decoder))
    except InputError as error:
        raise InputError(f"{path}: does not fit its config.json: {error}") from None
    return decoder.eval()


def _weights(stored: Tensors, config: DecoderConfig) -> Tensors:
    """The weights by their full names, with a tied head stored once, as the embedding."""
    family = family_of(config)
    tensors = {
        name if name == HEAD else family.body + name.removeprefix(family.body): tensor
        for name, tensor in stored.items()
        if not CONSTANTS.fullmatch(name)
    }
    # A file may hold a tied matrix under either name, or both. Two that differ are not tied,
    # whatever the configuration says: `transformers` keeps both as well.
    if config.tied and HEAD in tensors:
        embedding = f"{family.body}{family.layers['embedding']}.weight"
        if np.array_equal(tensors.setdefault(embedding, tensors[HEAD]), tensors[HEAD]):
            del tensors[HEAD]
    return tensors
