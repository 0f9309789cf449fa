"""A config.json of `transformers` as a DecoderConfig, unless we would compute it differently."""

from typing import Any

from backcheck.impl import DecoderConfig

Options = dict[str, Any]

GPT2_ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
}


def decoder_config(options: Options) -> DecoderConfig:
    """Raises ValueError for an option that we lack, and KeyError for a missing one."""
    _require(options, quantization_config=None)
    match options.get("model_type", "gpt2"):
        case "gpt2":
            return _gpt2(options)
        case "llama":
            return _llama(options)
        case other:
            raise ValueError(f"model_type is {other!r}, not 'gpt2' or 'llama'")


def _gpt2(options: Options) -> DecoderConfig:
    _require(
        options,
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
    )
    activation = options.get("activation_function", "gelu_new")
    if activation not in GPT2_ACTIVATIONS:
        raise ValueError(f"activation_function is {activation!r}")
    return DecoderConfig(
        vocab=options["vocab_size"],
        context=options["n_positions"],
        layers=options["n_layer"],
        width=options["n_embd"],
        heads=options["n_head"],
        hidden=options.get("n_inner"),
        positions="learned",
        activation=GPT2_ACTIVATIONS[activation],
        bias=True,
        tied=options.get("tie_word_embeddings", True),
        eps=float(options.get("layer_norm_epsilon", 1e-5)),
    )


def _llama(options: Options) -> DecoderConfig:
    # transformers 4 writes rope_theta and rope_scaling; version 5 has both in rope_parameters.
    rope = options | (options.get("rope_scaling") or options.get("rope_parameters") or {})
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise ValueError(f"it asks for rope scaling ({scaling!r}), which the decoder lacks")
    _require(rope, partial_rotary_factor=1, rope_interleaved=False)
    config = DecoderConfig(
        vocab=options["vocab_size"],
        context=options["max_position_embeddings"],
        layers=options["num_hidden_layers"],
        width=options["hidden_size"],
        heads=options["num_attention_heads"],
        kv_heads=options.get("num_key_value_heads"),
        hidden=options["intermediate_size"],
        positions="rope",
        rope_base=float(rope.get("rope_theta", 10_000)),
        activation="swiglu",
        norm="rms",
        bias=options.get("attention_bias", False),
        tied=options.get("tie_word_embeddings", False),
        eps=float(options.get("rms_norm_eps", 1e-6)),
    )
    _require(options, hidden_act="silu", head_dim=config.width // config.heads)
    if options.get("mlp_bias", False) != config.bias:
        raise ValueError("attention_bias and mlp_bias differ")
    return config


def _require(options: Options, **implemented: object) -> None:
    """Each of these options must be unset, or have the one value that we implement."""
    for name, value in implemented.items():
        if options.get(name) not in (None, value):
            raise ValueError(f"{name} is {options[name]!r}, not {value!r}")
