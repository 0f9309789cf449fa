"""Loaders, tokenizers, checkpoints and sampling, each beside what a PyTorch user would write."""

import gzip
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import tokenizers
import torch
from torch.utils.data import DataLoader, TensorDataset

from backcheck import impl
from backcheck.impl import checkpoint, data, sampling
from backcheck.impl.data.tokens import TokenFile
from backcheck.impl.tokenizer import BpeTokenizer, CharTokenizer
from benchmarks.peers import greedy_tokens, translate
from benchmarks.timing import alternate
from benchmarks.workloads import WORKLOADS


class Job(NamedTuple):
    """Both functions must return the same values."""

    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Like MNIST in size, and in that four pixels of five are 0."""
    rng = np.random.default_rng(0)
    ink = rng.random((count, 28, 28)) < 0.2
    return rng.integers(256, size=ink.shape, dtype=np.uint8) * ink, rng.integers(10, size=count)


def prose() -> str:
    pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    text = "".join(page.read_text("utf-8") for page in pages)
    return (text * (200_000 // len(text) + 1))[:200_000]


def read_idx(folder: Path) -> Job:
    images, path = digits(10_000)[0], folder / "images.gz"
    path.write_bytes(gzip.compress(struct.pack(">4I", 0x803, *images.shape) + images.tobytes(), 1))

    def theirs() -> np.ndarray:
        stored = gzip.decompress(path.read_bytes())
        return np.frombuffer(stored, np.uint8, offset=16).reshape(images.shape)

    return Job("gzip and np.frombuffer", lambda: data.read_idx(path), theirs)


def read_csv(folder: Path) -> Job:
    (images, labels), path = digits(5000), folder / "images.csv"
    np.savetxt(path, np.c_[labels, images.reshape(len(images), -1)], "%d", ",")
    return Job(
        "np.loadtxt",
        lambda: data.read_csv(path)[0],
        lambda: np.loadtxt(path, np.uint8, delimiter=",")[:, 1:],
    )


def image_batches(_: Path) -> Job:
    images, labels = digits(10_000)
    loader = DataLoader(TensorDataset(torch.from_numpy(images), torch.from_numpy(labels)), 64)
    return Job(
        "DataLoader",
        lambda: [data.normalize(x) for x, _ in data.batches(images, labels, 64)][-1],
        lambda: [x / 255 for x, _ in loader][-1],
    )


def token_batch(folder: Path) -> Job:
    rng, path = np.random.default_rng(0), folder / "tokens.bin"
    ids, starts = rng.integers(256, size=10**6), rng.integers(10**6 - 65, size=12).tolist()
    ids.astype(np.uint8).tofile(path)
    tokens = TokenFile([ids], 256, folder)

    def theirs() -> torch.Tensor:
        stored = np.memmap(path, np.uint8, "r")
        rows = [torch.from_numpy(stored[start : start + 65].astype(np.int64)) for start in starts]
        return torch.stack(rows)[:, :-1]

    return Job("np.memmap and torch.stack", lambda: tokens.sequences(starts, 64)[0], theirs)


def encode_characters(_: Path) -> Job:
    text = prose()
    tokenizer = CharTokenizer.train([text])
    ids = {character: index for index, character in enumerate(tokenizer.alphabet)}
    return Job("a dict", lambda: tokenizer.encode(text), lambda: np.array([ids[c] for c in text]))


def encode_bpe(_: Path) -> Job:
    text = prose()
    tokenizer = BpeTokenizer.train([text], 1024)
    library = tokenizers.Tokenizer.from_str(tokenizer.definition)
    return Job("tokenizers", lambda: tokenizer.encode(text), lambda: library.encode(text).ids)


def save_checkpoint(folder: Path) -> Job:
    model = WORKLOADS["decoder-10m"].model()
    module = translate(model)
    return Job(
        "torch.save",
        lambda: checkpoint.save_checkpoint(folder / "ours", model),
        lambda: torch.save(module.state_dict(), folder / "theirs"),
    )


def load_checkpoint(folder: Path) -> Job:
    saving = save_checkpoint(folder)
    saving.ours(), saving.theirs()
    model = impl.Decoder(WORKLOADS["decoder-10m"].model().config)
    module = translate(impl.Decoder(model.config))

    def ours() -> np.ndarray:
        checkpoint.load_checkpoint(folder / "ours", model)
        return model.parameters()[-1].data

    def theirs() -> torch.Tensor:
        module.load_state_dict(torch.load(folder / "theirs"))
        return list(module.parameters())[-1].detach()

    return Job("torch.load", ours, theirs)


def top_p(_: Path) -> Job:
    logits = 3 * np.random.default_rng(0).standard_normal(50_257, np.float32)

    def theirs() -> torch.Tensor:
        p, order = torch.from_numpy(logits).softmax(0).sort(descending=True)
        p[p.cumsum(0) - p >= 0.9] = 0
        return torch.empty_like(p).scatter(0, order, p / p.sum())

    return Job("torch.sort", lambda: sampling.next_token_probabilities(logits, top_p=0.9), theirs)


def generate(name: str, _: Path) -> Job:
    model, prompt, count = WORKLOADS[name].model(), list(range(16)), 48
    module = translate(model)
    return Job(
        "torch-eager with a cache",
        lambda: list(sampling.generate(model, prompt, count, temperature=0)),
        lambda: greedy_tokens(module, prompt, count),
    )


JOBS = {
    "read-idx": read_idx,
    "read-csv": read_csv,
    "image-batches": image_batches,
    "token-batch": token_batch,
    "encode-characters": encode_characters,
    "encode-bpe": encode_bpe,
    "save-checkpoint": save_checkpoint,
    "load-checkpoint": load_checkpoint,
    "top-p": top_p,
    "generate-1m": partial(generate, "decoder-1m"),
    "generate-10m": partial(generate, "decoder-10m"),
}


@pytest.mark.parametrize("name", JOBS)
def test_job(benchmark, results, tmp_path, name):
    job = JOBS[name](tmp_path)
    if name != "save-checkpoint":  # what it writes is compared by load-checkpoint
        np.testing.assert_allclose(job.ours(), job.theirs(), rtol=1e-4)
    our_seconds, their_seconds = alternate(benchmark, job.ours, job.theirs, turns=4)
    results["rows"].append(
        {
            "workload": name,
            "peer": job.peer,
            "ours_ms": our_seconds * 1e3,
            "peer_ms": their_seconds * 1e3,
            "ratio": their_seconds / our_seconds,
        }
    )
