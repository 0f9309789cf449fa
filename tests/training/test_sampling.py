import numpy as np
import pytest

from backcheck.impl import Decoder, DecoderConfig, InputError
from backcheck.impl.sampling import generate, next_token_probabilities

LOGITS = np.log(np.float32([0.1, 0.4, 0.2, 0.3])) - 5


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99, "top_p": 1}, [1, 4, 2, 3]),
        ({"top_p": 0.8}, [0, 4, 2, 3]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"temperature": 0.5, "top_p": 0.8}, [0, 16, 0, 9]),
    ],
)
def test_probabilities(options, weights):
    expected = np.float32(weights) / np.float32(sum(weights))
    found = next_token_probabilities(np.stack([LOGITS, LOGITS[::-1]]), **options)
    np.testing.assert_allclose(found, np.stack([expected, expected[::-1]]), rtol=1e-5, strict=True)


def test_ties_go_to_the_lower_id():
    assert list(next_token_probabilities(np.float32([0, 1, 1, 1]), top_k=2)) == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 0}, {"top_p": 1.1}],
)
def test_bad_options_are_refused_before_the_first_token(options):
    with pytest.raises(InputError):
        generate(make_decoder(), [1], 5, **options)


def make_decoder(positions="learned"):
    config = DecoderConfig(11, 6, 2, 8, 2, positions=positions, dropout=0.5)
    return Decoder(config, np.random.default_rng(0), init_std=1.0).astype(np.float64)


@pytest.mark.parametrize("positions", ["learned", "sinusoidal", "rope", "none"])
@pytest.mark.parametrize("prompt", [[3], [1, 2, 3, 4, 5, 6, 7, 8]])
def test_the_cache_changes_nothing_even_past_the_context(positions, prompt):
    decoder = make_decoder(positions)
    cached = list(generate(decoder, prompt, 20, temperature=2, seed=4))
    assert decoder.training

    ids, rng = list(prompt), np.random.default_rng(4)
    for _ in range(20):
        logits = decoder.eval().forward(np.array([ids[-6:]]))[0, -1]
        ids.append(rng.choice(11, p=next_token_probabilities(logits, temperature=2)))
    assert cached == ids[len(prompt) :]
    assert len(set(cached)) > 2
