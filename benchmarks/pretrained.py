"""Checks distilgpt2 with fused attention against itself without, and prints the cost as JSON."""

import json
import resource
import time

import psutil
import torch
from transformers import AutoModelForCausalLM, GPT2LMHeadModel  # noqa: F401 (not in the figure)

import backcheck

before = psutil.Process().memory_info().rss
reference, kernel = (
    AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation=attention, use_cache=False, use_kernels=False
    )
    for attention in ("eager", "sdpa")
)
ids = torch.randint(50_000, (1, 24), generator=torch.Generator().manual_seed(0))


def step():
    start = time.perf_counter()
    logits = reference(ids).logits
    logits.backward(torch.ones_like(logits))
    reference.zero_grad()
    return time.perf_counter() - start


one_step = sorted(step() for _ in range(5))[2]
start = time.perf_counter()
backcheck.assert_conforms(kernel, reference, (ids,), vary=())
seconds = time.perf_counter() - start
peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
weights = sum(parameter.nbytes for parameter in reference.parameters())
print(json.dumps({"seconds": seconds, "steps": seconds / one_step, "memory": peak / weights}))
