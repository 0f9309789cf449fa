import sys
import tomllib
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from backcheck.impl import InputError
from backcheck.impl.data import corpus
from backcheck.impl.data.tokens import TokenFile, evaluation_sequences, training_sequences
from backcheck.impl.extras import INSTALL
from backcheck.impl.tokenizer import BpeTokenizer, CharTokenizer, decode_lazily, tokenizer_from_json

seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff") | st.just("\n"))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "sample.txt"


@pytest.fixture(scope="module")
def bpe():
    return BpeTokenizer.train(["the cat and the hat and the bat\n"] * 5, vocab=270)


@seeded
@given(TEXTS.filter(str.strip), st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]))
def test_a_corpus_reads_the_same_however_it_was_saved(path, text, mark, ending):
    text = unicodedata.normalize("NFC", text)
    path.write_bytes((mark + text.replace("\n", ending)).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "PIECE_CHARACTERS", 2)
        read = corpus.Corpus(path)
        cut = read.held_out_start
        assert (read.length, cut) == (len(text), len(text) * 9 // 10)
        assert "".join(read.pieces(stop=cut)) == text[:cut]
        assert "".join(read.pieces(start=cut)) == text[cut:]


@seeded
@given(st.binary(max_size=20))
def test_any_bytes_give_a_corpus_or_a_message(path, data):
    path.write_bytes(data)
    try:
        assert 0 < corpus.Corpus(path).length <= len(data)
    except InputError as error:
        assert "sample.txt: " in str(error)


@seeded
@given(TEXTS.filter(len))
def test_tokenizers_round_trip_through_json(bpe, text):
    for original in (CharTokenizer.train([text[:3], text[3:]]), bpe):
        ids = original.encode(text)
        assert ids.max() < original.vocab
        assert "".join(decode_lazily(tokenizer_from_json(original.to_json()), ids)) == text


def test_bpe_merges_frequent_words(bpe):
    assert [bpe.decode([token]) for token in bpe.encode(" the hat")] == [" the", " hat"]


def test_unknown_characters_are_named():
    with pytest.raises(InputError, match=r"'b' \(U\+0062\), '数' \(U\+6570\)"):
        CharTokenizer("ac").encode("abc数")


@pytest.mark.parametrize("installed", [None, SimpleNamespace(__version__="1.0.1")])
def test_a_missing_or_unusable_extra_gives_its_command(monkeypatch, installed):
    monkeypatch.setitem(sys.modules, "tokenizers", installed)
    with pytest.raises(InputError, match='pip install "tokenizers<1"'):
        BpeTokenizer.train(["text"], 256)


def test_the_install_line_has_the_bound_of_the_extra():
    root = Path(__file__).parents[2]
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (requirement,) = (line for line in extras["bpe"] if line.startswith("tokenizers"))
    assert f'pip install "tokenizers{requirement.rpartition(",")[2]}"' == INSTALL
    assert INSTALL in (root / "docs/training.md").read_text("utf-8")


@pytest.mark.parametrize(
    "decoder",
    [
        decoders.Metaspace(),
        decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]),
    ],
    ids=["metaspace", "llama-2"],
)
def test_decoding_token_by_token_keeps_the_spaces(decoder):
    pieces = ["▁the", "▁tide", "s", "▁", "▁turn"]
    library = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "▁"))
    library.decoder = decoder
    tokenizer = BpeTokenizer(library.to_str())
    assert "".join(decode_lazily(tokenizer, range(5))) == "the tides  turn"
    assert "".join(decode_lazily(tokenizer, [3, 0])) == " the"
    assert list(decode_lazily(tokenizer, [1, 2], after=[0])) == [" tide", "s"]


@pytest.mark.parametrize("vocab", [256, 257, 2**16 + 1])
def test_a_token_file_holds_the_largest_id(vocab):
    with TokenFile([np.array([0, vocab - 1]), np.array([5])], vocab) as tokens:
        assert [part.tolist() for part in tokens.sequences([0], 2)] == [
            [[0, vocab - 1]],
            [[vocab - 1, 5]],
        ]


def test_training_sequences_cover_their_span_and_nothing_else():
    with TokenFile([np.arange(100)], 100) as tokens:
        drawn = list(training_sequences(tokens, range(20, 60), 4, 8, range(10), seed=1))
        (seventh,) = training_sequences(tokens, range(20, 60), 4, 8, range(7, 8), seed=1)
    ids, targets = np.concatenate(drawn, axis=1)
    assert set(ids[:, 0]) == set(range(20, 56))
    assert np.array_equal(targets, ids + 1)
    assert np.array_equal(seventh, drawn[7])


@pytest.mark.parametrize(
    ("span", "most", "expected"),
    [
        (range(10, 23), 99, list(range(11, 23))),
        (range(10, 22), 99, list(range(11, 19))),
        (range(10, 13), 99, [11, 12]),
        (range(17), 8, [1, 2, 3, 4, 9, 10, 11, 12]),
    ],
)
def test_evaluation_scores_no_target_twice(span, most, expected):
    with TokenFile([np.arange(100)], 100) as tokens:
        scored = [targets for _, targets in evaluation_sequences(tokens, span, 4, 2, most)]
    assert np.concatenate(scored).ravel().tolist() == expected
