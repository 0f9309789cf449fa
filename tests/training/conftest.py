"""Tiny synthetic data, and the command line run in this process."""

import gzip
import json
import signal
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from backcheck.cli import main
from backcheck.impl.tokenizer import BpeTokenizer

TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
VERSE = "The tide comes in, the tide goes out;\nthe gulls go round and round about.\n"
GPT2_CONFIG = {"vocab_size": 256, "n_positions": 9, "n_layer": 2, "n_embd": 6, "n_head": 2}
GPT2_BLOCK = {
    "ln_1": (6,),
    "attn.c_attn": (6, 18),
    "attn.c_proj": (6, 6),
    "ln_2": (6,),
    "mlp.c_fc": (6, 24),
    "mlp.c_proj": (24, 6),
}
LLAMA_CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "max_position_embeddings": 20,
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "intermediate_size": 10,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 50,
    "rms_norm_eps": 0.01,
}
LLAMA_BLOCK = {
    "input_layernorm": 16,
    "self_attn.q_proj": (16, 16),
    "self_attn.k_proj": (8, 16),
    "self_attn.v_proj": (8, 16),
    "self_attn.o_proj": (16, 16),
    "post_attention_layernorm": 16,
    "mlp.gate_proj": (10, 16),
    "mlp.up_proj": (10, 16),
    "mlp.down_proj": (16, 10),
}


def _write_model(folder, weights, config):
    Path(folder).mkdir(exist_ok=True)
    save_file(weights, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "tokenizer.json").write_text(BpeTokenizer.train([""], 256).definition, "utf-8")


def _write_llama(**config):
    shapes = {"model.embed_tokens": (256, 16), "model.norm": 16, "lm_head": (256, 16)}
    if config.get("tie_word_embeddings"):
        del shapes["lm_head"]
    for block in range(2):
        shapes |= {f"model.layers.{block}.{name}": shape for name, shape in LLAMA_BLOCK.items()}
    rng = np.random.default_rng(0)
    weights = {
        f"{name}.weight": rng.normal(0, 0.5, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    _write_model("llama", weights, LLAMA_CONFIG | config)
    return {name: w.astype(np.float64) for name, w in weights.items()}


def _write_gpt2(prefix="transformer.", **config):
    shapes = {"wte.weight": (256, 6), "wpe.weight": (9, 6), "ln_f.weight": 6, "ln_f.bias": 6}
    for block in range(2):
        shapes[f"h.{block}.attn.bias"] = (1, 1, 9, 9)
        for name, shape in GPT2_BLOCK.items():
            shapes |= {f"h.{block}.{name}.weight": shape, f"h.{block}.{name}.bias": shape[-1]}
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    _write_model("gpt2", {prefix + name: w for name, w in weights.items()}, GPT2_CONFIG | config)
    return {name: w.astype(np.float64) for name, w in weights.items()}


def _idx_bytes(array):
    header = struct.pack(
        f">HBB{array.ndim}I", 0, TYPE_CODES[array.dtype.name], array.ndim, *array.shape
    )
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def _shapes(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count, dtype=np.uint8) % 3
    images = np.zeros((count, 16, 16), np.uint8)
    for image, label in zip(images, labels, strict=True):
        if label != 1:
            image[3:13, 7:9] = rng.integers(200, 256, (10, 2))
        if label != 0:
            image[7:9, 3:13] = rng.integers(200, 256, (2, 10))
    return images, labels


@pytest.fixture(scope="session")
def idx_bytes():
    return _idx_bytes


@pytest.fixture(scope="session")
def shapes():
    """shapes(count) -> (images[count, 16, 16], labels): 0 is "|", 1 is "-" and 2 is "+"."""
    return _shapes


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working folder, with mnist/, digits.csv and plays.txt, under an awkward name."""
    folder = tmp_path / "my däta 数"
    (folder / "mnist").mkdir(parents=True)
    monkeypatch.chdir(folder)
    for part, count in (("train", 90), ("t10k", 30)):
        images, labels = _shapes(count, seed=count)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            (folder / f"mnist/{part}-{name}-ubyte.gz").write_bytes(gzip.compress(_idx_bytes(array)))
    images, labels = _shapes(60)
    np.savetxt("digits.csv", np.c_[labels, images.reshape(60, -1)], "%d", ",")
    (folder / "plays.txt").write_text(VERSE * 40)
    return folder


@pytest.fixture
def write_gpt2(workspace):
    """Write a tiny GPT-2 with random weights to gpt2/, and return those weights."""
    return _write_gpt2


@pytest.fixture
def write_llama(workspace):
    """Write a tiny Llama with random bfloat16 weights to llama/, and return those weights."""
    return _write_llama


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the Hub's client that serves gpt2/ and llama/. Lists what it was asked for."""
    asked = []

    def download(name, filename):
        asked.append(name)
        return f"{'llama' if 'Smol' in name else 'gpt2'}/{filename}"

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    return asked


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than training a tiny model."""
    monkeypatch.setattr("backcheck.impl.training.run.plot_curves", lambda *_: None)


@pytest.fixture
def backcheck(workspace, capsys):
    """backcheck("train text ...", "one argument", status=0) -> .out and .err"""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}

    def run(words, *arguments, status=0):
        returned = main([*words.split(), *map(str, arguments)])
        out, err = capsys.readouterr()
        assert returned == status, err
        return SimpleNamespace(out=out, err=err)

    yield run
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)


@pytest.fixture
def refused(backcheck, workspace):
    """Run a command that must exit 2 with one line and change no file. Returns that line."""

    def contents():
        return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    def run(*command):
        before = contents()
        (line,) = backcheck(*command, status=2).err.splitlines()
        assert contents() == before
        return line

    return run
