"""Checks our NumPy decoder against `transformers` on a real checkpoint, through the public API.

    python examples/pretrained.py distilbert/distilgpt2

The logits and every parameter's gradient are judged, and the greedy continuation must be the same.
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import backcheck
from backcheck.impl.pretrained import load_pretrained, transformers_gradients
from backcheck.impl.sampling import generate

TEXT = "The loss goes down, and the gradient is wrong, and the loss goes down"  # tokens repeat
NEW_TOKENS = 40

decoder, tokenizer = load_pretrained(sys.argv[1])
peer = AutoModelForCausalLM.from_pretrained(
    sys.argv[1], attn_implementation="eager", dtype=torch.float32, use_kernels=False
)
peer.config.use_cache = False


def kernel(ids, params):
    """It has loaded the same weights, and takes `params` to have their gradients judged."""

    def backward(dy):
        decoder.zero_grad()
        decoder.backward(dy["logits"])
        return transformers_gradients(decoder)

    return {"logits": decoder.eval().forward(ids)}, backward


ids = tokenizer.encode(TEXT).astype(np.int64)[None]
report = backcheck.check(kernel, peer, (ids,), vary=())
print(report)

ours = list(generate(decoder, ids[0], NEW_TOKENS, temperature=0))
greedy = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None, "use_cache": True}
theirs = peer.generate(torch.from_numpy(ids), **greedy)[0, ids.shape[1] :].tolist()
print(f"{len(ours)} greedy tokens {'are the same' if ours == theirs else 'differ'}:")
print(repr(tokenizer.decode(ours)))
sys.exit(not (report.passed and ours == theirs))
