"""Text to token ids and back: by characters, or by byte-pair encoding."""

import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, Self

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.extras import import_extra


class CharTokenizer:
    """One token for each character of `alphabet`."""

    ends: tuple[int, ...] = ()

    def __init__(self, alphabet: str) -> None:
        self.alphabet = alphabet
        self.vocab = len(alphabet)
        self.start = max(alphabet.find("\n"), 0)
        codes = _code_points(alphabet)
        self._id_of_code = np.full(codes.max() + 2, -1, np.int32)  # the last stands for all above
        self._id_of_code[codes] = np.arange(self.vocab)

    @classmethod
    def train(cls, texts: Iterable[str]) -> Self:
        seen = np.zeros(sys.maxunicode + 1, bool)
        for text in texts:
            seen[_code_points(text)] = True
        return cls("".join(map(chr, np.flatnonzero(seen))))

    def encode(self, text: str) -> np.ndarray:
        ids = self._id_of_code.take(_code_points(text), mode="clip")
        if (ids < 0).any():
            unknown = sorted(set(text) - set(self.alphabet))
            listed = ", ".join(f"{char!r} (U+{ord(char):04X})" for char in unknown[:5])
            more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
            raise InputError(f"unknown characters, absent from the training text: {listed}{more}")
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.alphabet[token] for token in ids)

    def to_json(self) -> dict[str, Any]:
        return {"kind": "char", "alphabet": self.alphabet}


class BpeTokenizer:
    """The tokenizer of a tokenizer.json. `train` makes byte-level BPE, which encodes any text."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        library = _tokenizers()
        try:
            self._tokenizer = library.Tokenizer.from_str(definition)
        except Exception as error:  # the library raises nothing more specific
            raise InputError(f"not a tokenizer definition ({error})") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.vocab: int = self._tokenizer.get_vocab_size()
        end = self._tokenizer.token_to_id("<|endoftext|>")
        self.ends: tuple[int, ...] = () if end is None else (end,)
        self.start = int(next(iter(self.encode("\n")), 0)) if end is None else end

    @classmethod
    def train(cls, texts: Iterable[str], vocab: int) -> Self:
        library = _tokenizers()
        byte_level = library.pre_tokenizers.ByteLevel
        tokenizer = library.Tokenizer(library.models.BPE())
        tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
        tokenizer.decoder = library.decoders.ByteLevel()
        trainer = library.trainers.BpeTrainer(
            vocab_size=vocab, initial_alphabet=byte_level.alphabet(), show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer.to_str())

    def encode(self, text: str) -> np.ndarray:
        """With the special tokens that the definition puts around a text, such as Llama 2's <s>."""
        try:
            text.encode()
        except UnicodeEncodeError:  # a command line with bytes of another encoding
            raise InputError("bytes that are not UTF-8") from None
        return np.array(self._tokenizer.encode(text).ids, np.int32)

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode([int(token) for token in ids], skip_special_tokens=False)

    def to_json(self) -> dict[str, Any]:
        return {"kind": "bpe", "definition": self.definition}


# Both have `vocab`, `start` (the token that stands in for an empty prompt) and `ends` (the tokens
# that end a text).
Tokenizer = CharTokenizer | BpeTokenizer


def tokenizer_from_json(stored: dict[str, Any]) -> Tokenizer:
    if stored["kind"] == "char":
        return CharTokenizer(stored["alphabet"])
    return BpeTokenizer(stored["definition"])


def decode_lazily(
    tokenizer: Tokenizer, ids: Iterable[int], after: Iterable[int] = ()
) -> Iterator[str]:
    """Yield the text that `ids` add to the tokens `after`, as they arrive.

    New tokens are decoded behind the previous ones, since some tokenizers drop the space at the
    start of a text. A character that spans tokens waits for the last of them.
    """
    previous: list[int] = list(after)
    pending: list[int] = []

    def new_text() -> str:
        return tokenizer.decode(previous + pending)[len(tokenizer.decode(previous)) :]

    for token in ids:
        pending.append(token)
        text = new_text()
        if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
            yield text
            previous, pending = pending, []
    if pending:
        yield new_text()


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _tokenizers() -> ModuleType:
    return import_extra("tokenizers", "a BPE tokenizer")
