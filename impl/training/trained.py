"""Opening and scoring trained models."""

from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.impl import Decoder, DecoderConfig, load_weights_bin
from backcheck.impl.checkpoint import Checkpoint, read_checkpoint
from backcheck.impl.data.corpus import Corpus
from backcheck.impl.data.image_sets import data_files, read_test_set, read_training_set
from backcheck.impl.data.tokens import TokenFile
from backcheck.impl.pretrained import load_pretrained
from backcheck.impl.pretrained.sources import hub_name
from backcheck.impl.tokenizer import CharTokenizer, tokenizer_from_json
from backcheck.impl.training.classifier import Classifier
from backcheck.impl.training.language_model import LanguageModel
from backcheck.impl.training.outputs import check_outputs, write_result


def read_trained(path: str | Path, task: str | None = None) -> Checkpoint:
    """A checkpoint of `backcheck train`, whose metadata says how to build its model."""
    checkpoint = read_checkpoint(path)
    found = checkpoint.metadata.get("task")
    if found not in ("images", "text") or "model" not in checkpoint.metadata:
        raise InputError(f"{path}: not written by `backcheck train`, so its model is unknown")
    if task not in (None, found):
        raise InputError(f"{path}: this model was trained on {found}, not on {task}")
    return checkpoint


def load_classifier(path: str | Path) -> Classifier:
    return _classifier(read_trained(path, "images"))


def load_language_model(source: str | Path) -> LanguageModel:
    """Open a checkpoint, a weights.bin, or a GPT-2 or Llama model in a folder or on the Hub."""
    path = Path(source)
    if path.is_dir() or hub_name(source) is not None:
        return LanguageModel(*load_pretrained(source), str(source))
    try:
        checkpoint = read_trained(path, "text")
    except InputError:
        if path.name != "weights.bin":
            raise
        decoder = Decoder(DecoderConfig())
        load_weights_bin(decoder, path)
        return LanguageModel(decoder, CharTokenizer(bytes(range(256)).decode("latin-1")), str(path))
    return _language_model(checkpoint)


def evaluate_checkpoint(
    path: str | Path, data: str | Path, json: str | Path | None = None
) -> dict[str, Any]:
    """Score a model on `data`. Of its own training data, only the held-out part counts."""
    checkpoint = read_trained(path)
    score = _score_images if checkpoint.metadata["task"] == "images" else _score_text
    result = score(checkpoint, Path(data), json)
    write_result(result, json)
    return result


def _score_images(checkpoint: Checkpoint, data: Path, json: str | Path | None) -> dict[str, Any]:
    if (test := read_test_set(data)) is None:
        test = read_training_set(data)
        if test.fingerprint() == checkpoint.metadata["data"]:
            _, test = test.hold_out()
    check_outputs(json, [checkpoint.path, *data_files(data, [json])])
    return _classifier(checkpoint).test(test)


def _score_text(checkpoint: Checkpoint, data: Path, json: str | Path | None) -> dict[str, Any]:
    model, corpus = _language_model(checkpoint), Corpus(data)
    check_outputs(json, [checkpoint.path, data])
    trained_on = corpus.fingerprint == checkpoint.metadata["data"]
    start, source = (corpus.held_out_start, corpus.held_out_name) if trained_on else (0, data.name)
    try:
        tokens = TokenFile(map(model.tokenizer.encode, corpus.pieces(start)), model.tokenizer.vocab)
    except InputError as error:
        raise InputError(f"{data}: {error}") from None
    with tokens:
        if len(tokens) < 2:
            raise InputError(f"{data}: the text is too short: scoring needs 2 tokens")
        return model.test(tokens, source)


def _classifier(checkpoint: Checkpoint) -> Classifier:
    classifier = Classifier(checkpoint.metadata["model"])
    checkpoint.restore(classifier.model)
    return classifier


def _language_model(checkpoint: Checkpoint) -> LanguageModel:
    decoder = Decoder(DecoderConfig(**checkpoint.metadata["model"]))
    checkpoint.restore(decoder)
    tokenizer = tokenizer_from_json(checkpoint.metadata["tokenizer"])
    return LanguageModel(decoder, tokenizer, str(checkpoint.path))
