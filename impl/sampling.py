"""Drawing text from a decoder, one token at a time."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl import Decoder, Softmax
from backcheck.impl.modes import eval_mode


def next_token_probabilities(
    logits: np.ndarray,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> np.ndarray:
    """logits[..., V] -> probabilities[..., V]: temperature, then top-k, then top-p.

    Temperature 0 is greedy. Of equal logits, the one with the lower id ranks first.
    """
    _check_options(temperature, top_k, top_p)
    if temperature == 0:
        temperature, top_k = 1.0, 1
    # With the largest logit at 0, a tiny temperature overflows only to -inf: a weight of 0.
    with np.errstate(over="ignore"):
        scores = (logits - logits.max(-1, keepdims=True)) / np.float64(temperature)
        scores = scores.astype(logits.dtype)
    if top_k is not None and top_k < scores.shape[-1]:
        scores = _keep_best(scores, np.full((*scores.shape[:-1], 1), top_k))
    if top_p is not None and top_p < 1:
        # The shortest run of the likeliest tokens whose mass reaches top_p.
        descending = np.sort(Softmax().forward(scores))[..., ::-1]
        mass = np.cumsum(descending, axis=-1, dtype=np.float64)
        scores = _keep_best(scores, 1 + (mass[..., :-1] < top_p).sum(-1, keepdims=True))
    return Softmax().forward(scores)


def _keep_best(scores: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Set all but the count[..., 1] best of scores[..., V] to -inf."""
    last_kept = np.take_along_axis(np.sort(scores), scores.shape[-1] - count, axis=-1)
    above, tied = scores > last_kept, scores == last_kept
    room_for_ties = count - above.sum(-1, keepdims=True)
    return np.where(above | (tied & (tied.cumsum(-1) <= room_for_ties)), scores, -np.inf)


def generate(
    decoder: Decoder,
    prompt: Iterable[int],
    count: int,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
) -> Iterator[int]:
    """Lazily draw `count` token ids after `prompt`, each given the last `context` before it."""
    _check_options(temperature, top_k, top_p)
    if count < 0:
        raise InputError(f"the number of tokens must be 0 or more, not {count}")
    if seed is not None and seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    context = decoder.config.context
    window = deque(prompt, maxlen=context)
    if not window:
        raise InputError("the prompt needs at least one token")
    rng, layers = np.random.default_rng(seed), decoder.all_layers()

    def draw() -> Iterator[int]:
        cache, unseen = decoder.start_cache(), list(window)
        for _ in range(count):
            with eval_mode(layers):
                logits = decoder.extend(np.array([unseen]), cache)[0]
            probabilities = next_token_probabilities(logits, temperature, top_k, top_p)
            mass = np.cumsum(probabilities, dtype=np.float64)
            token = int(np.searchsorted(mass, rng.random() * mass[-1], side="right"))
            yield token

            slides = len(window) == context
            window.append(token)
            # Once the window slides, every token has a new position and the cache is stale.
            cache, unseen = (decoder.start_cache(), list(window)) if slides else (cache, [token])

    return draw()


def _check_options(temperature: float, top_k: int | None, top_p: float | None) -> None:
    if not 0 <= temperature < math.inf:
        raise InputError(f"temperature must be a finite number, 0 or more, not {temperature}")
    if top_k is not None and top_k < 1:
        raise InputError(f"top-k must be at least 1, not {top_k}")
    if top_p is not None and not 0 < top_p <= 1:
        raise InputError(f"top-p must be above 0 and at most 1, not {top_p}")
