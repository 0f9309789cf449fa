"""A decoder together with its tokenizer: text in, text out."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from backcheck.common.errors import InputError
from backcheck.impl import CrossEntropy, Decoder
from backcheck.impl.data.tokens import TokenFile, evaluation_sequences
from backcheck.impl.sampling import generate
from backcheck.impl.tokenizer import CharTokenizer, Tokenizer, decode_lazily
from backcheck.impl.training.evaluation import evaluate

SCORING_TOKENS = 768  # in one batch
MOST_SCORED_TOKENS = 2**20


@dataclass(frozen=True)
class LanguageModel:
    decoder: Decoder
    tokenizer: Tokenizer
    name: str

    def sample(self, prompt: str = "", tokens: int = 200, **options: Any) -> Iterator[str]:
        """The continuation of `prompt`, piece by piece. `options` are those of `generate`."""
        if isinstance(self.tokenizer, CharTokenizer):  # as the corpus was read
            prompt = unicodedata.normalize("NFC", prompt.replace("\r\n", "\n"))
        try:
            ids = self.tokenizer.encode(prompt).tolist()
        except InputError as error:
            raise InputError(f"{self.name}: the prompt has {error}") from None
        drawn = generate(self.decoder, ids or [self.tokenizer.start], tokens, **options)
        until_end = takewhile(lambda token: token not in self.tokenizer.ends, drawn)
        return decode_lazily(self.tokenizer, until_end, after=ids)

    def score(self, tokens: TokenFile, span: range) -> float:
        """The loss in nats per token."""
        context = self.decoder.config.context
        batch_size = max(SCORING_TOKENS // context, 1)
        sequences = evaluation_sequences(tokens, span, context, batch_size, MOST_SCORED_TOKENS)
        return evaluate(self.decoder, CrossEntropy(), sequences)

    def test(self, tokens: TokenFile, source: str) -> dict[str, Any]:
        """The final figures, under their names in a result file."""
        loss = self.score(tokens, range(len(tokens)))
        return {"val_loss": loss, "tokens": len(tokens), "source": source}
