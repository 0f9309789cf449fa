"""Training a language model."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl import Decoder, DecoderConfig
from backcheck.impl.data import Batch
from backcheck.impl.data.corpus import Corpus
from backcheck.impl.data.tokens import TokenFile, training_sequences
from backcheck.impl.tokenizer import BpeTokenizer, CharTokenizer, Tokenizer, tokenizer_from_json
from backcheck.impl.training.language_model import LanguageModel
from backcheck.impl.training.run import Run
from backcheck.impl.training.settings import TextSettings

VALIDATION_SHARE = 0.02
MOST_VALIDATION_TOKENS = 2**15
# Large embeddings, and small outputs of each residual branch: a block starts near the identity.
INIT_STD = 0.06
INIT_STD_BY_LAYER = {"embedding": 0.2, "positions": 0.2, "out": 0.018, "down": 0.018}
MAX_GRADIENT_NORM = 1.0


def train_text(data: str | Path, run: Run, **options: Any) -> dict[str, Any]:
    """Train a decoder on a UTF-8 text file. `options` are TextSettings.

    Returns the loss on the last tenth of the text, the settings and the history. That tenth is
    scored once, at the end; the validation along the way uses the start of the text.
    """
    corpus = Corpus(data)
    settings, metadata = run.prepare(
        "text", TextSettings, options, [corpus.path], corpus.fingerprint
    )
    if run.resume:
        tokenizer = tokenizer_from_json(metadata["tokenizer"])
    else:
        tokenizer = _train_tokenizer(corpus, settings)
        settings.require_fit(tokenizer.vocab)
        config = _decoder_config(settings, tokenizer.vocab)
        metadata |= {"tokenizer": tokenizer.to_json(), "model": asdict(config)}

    with ExitStack() as files:
        # Beside the checkpoint, since the system's temporary folder is often held in memory.
        tokens, held_out = (
            files.enter_context(
                TokenFile(map(tokenizer.encode, pieces), tokenizer.vocab, Path(run.out).parent)
            )
            for pieces in (
                corpus.pieces(stop=corpus.held_out_start),
                corpus.pieces(start=corpus.held_out_start),
            )
        )
        sequence = settings.context + 1
        if len(tokens) < 2 * sequence or len(held_out) < 2:
            raise InputError(
                f"{data}: the text is too short: {len(tokens) + len(held_out)} tokens, and "
                f"--context {settings.context} needs about {max(2 * sequence * 10 // 9 + 1, 20)}"
            )
        cut = max(min(int(VALIDATION_SHARE * len(tokens)), MOST_VALIDATION_TOKENS), sequence)
        decoder = _new_decoder(DecoderConfig(**metadata["model"]), settings.seed)
        model = LanguageModel(decoder, tokenizer, str(run.out))

        def batches_from(first: int) -> Iterator[Batch]:
            span, steps = range(cut, len(tokens)), range(first, settings.steps)
            return training_sequences(
                tokens, span, settings.context, settings.batch_size, steps, settings.seed
            )

        history = run.train(
            decoder,
            settings,
            metadata,
            batches_from=batches_from,
            validate=lambda: {"validation_loss": model.score(tokens, range(cut))},
            steps=settings.steps,
            save_every=settings.save_every,
            max_norm=MAX_GRADIENT_NORM,
        )
        scores = model.test(held_out, corpus.held_out_name)
    return run.finish(scores, settings, history)


def _train_tokenizer(corpus: Corpus, settings: TextSettings) -> Tokenizer:
    if settings.tokenizer == "bpe":
        return BpeTokenizer.train(corpus.pieces(stop=corpus.held_out_start), settings.vocab)
    # The alphabet alone comes from the whole text: a character with no token cannot be scored.
    return CharTokenizer.train(corpus.pieces())


def _new_decoder(config: DecoderConfig, seed: int) -> Decoder:
    decoder = Decoder(config, np.random.default_rng(seed), INIT_STD)
    for name, parameter in decoder.named_parameters().items():
        layer = name.split(".")[-2]
        parameter.data *= INIT_STD_BY_LAYER.get(layer, INIT_STD) / INIT_STD
    return decoder


def _decoder_config(settings: TextSettings, vocab: int) -> DecoderConfig:
    return DecoderConfig(
        vocab=vocab,
        context=settings.context,
        layers=settings.layers,
        width=settings.width,
        heads=settings.heads,
        positions="learned",
        activation="gelu_tanh",
        dropout=settings.dropout,
    )
