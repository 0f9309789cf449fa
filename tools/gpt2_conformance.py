"""Judges our decoder against `transformers` on a real GPT-2 checkpoint.

The logits and every parameter's gradient are held to the usual budget, and the greedy
continuation must be the same.
"""

import argparse

import numpy as np
import torch
from transformers import GPT2LMHeadModel

from backcheck import impl
from backcheck.conformance.judge import Tensors, judge, resolution, within_noise
from backcheck.impl.pretrained import load_pretrained, transformers_gradients
from backcheck.impl.sampling import generate
from backcheck.oracle.evaluate import stock, to_numpy, to_torch
from backcheck.oracle.noise import noise_runs

TEXT = "The loss goes down, and the gradient is wrong, and the loss goes down"  # tokens repeat
NEW_TOKENS = 40


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="distilbert/distilgpt2", help="a name or a folder"
    )
    source = parser.parse_args().model
    decoder, tokenizer = load_pretrained(source)
    peer = GPT2LMHeadModel.from_pretrained(source, attn_implementation="eager").eval()
    ids = tokenizer.encode(TEXT).astype(np.int64)[None]
    prompt = torch.from_numpy(ids)

    def run(weights: Tensors, dtype: str) -> Tensors:
        params = {
            name: tensor.requires_grad_() for name, tensor in to_torch(weights, dtype).items()
        }
        logits = torch.func.functional_call(peer, params, (prompt[:, :-1],)).logits
        stock("cross_entropy")(logits=logits, targets=prompt[:, 1:]).backward()
        grads = to_numpy({name: param.grad for name, param in params.items()})
        return to_numpy({"logits": logits}) | {f"grad.{name}": grad for name, grad in grads.items()}

    weights = to_numpy(dict(peer.named_parameters()))
    runs = noise_runs(run, weights, "float32", np.random.default_rng(0))
    expected = within_noise(run(weights, "float64"), runs, "float32", {})

    loss, got = impl.CrossEntropy(), {"logits": decoder.eval().forward(ids[:, :-1])}
    loss.forward(got["logits"], ids[:, 1:])
    decoder.backward(loss.backward())
    got |= {f"grad.{name}": grad for name, grad in transformers_gradients(decoder).items()}
    measures = judge(got, expected)
    for measure in measures:
        print(f"{'pass' if measure.passed else 'FAIL'}  {measure.share:5.2f}  {measure.name}")
    widest = max(resolution(tensor, "float32") for tensor in expected.values())

    ours = list(generate(decoder, ids[0], NEW_TOKENS, temperature=0))
    theirs = peer.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[
        0, ids.shape[1] :
    ].tolist()
    print(f"greedy: {tokenizer.decode(ours)!r}")
    passed = all(m.passed for m in measures) and got.keys() == expected.keys() and widest < 0.5
    passed, worst = passed and ours == theirs, max(measure.share for measure in measures)
    print(f"{len(measures)} tensors, the worst at {worst:.2f} of its budget")
    print(f"the widest budget is a relative {widest:.1e}")
    print(f"the {NEW_TOKENS} greedy tokens {'are the same' if ours == theirs else 'differ'}")
    print("PASS" if passed else "FAIL")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
