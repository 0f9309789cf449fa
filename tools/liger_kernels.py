"""Checks Liger-Kernel's Triton kernels through the public API, on Triton's CPU interpreter.

Only in float32 and float16: the interpreter's own bfloat16 is wrong. It runs each row in Python,
so the examples keep their rows few. A failure is printed, and is Liger's or the interpreter's.
"""

import argparse
import os

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.relu_squared import LigerReLUSquaredFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction

import backcheck


def rope_reference(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotated(q), rotated(k)


def checks(dtype):
    """By name: the kernel, its reference, the example, and what Liger documents of its contract."""

    def normal(*shape):
        return torch.randn(shape).to(dtype).requires_grad_()

    def rope_example(T=5, heads=2, kv_heads=1, half=8):
        angles = torch.arange(T)[:, None] * 1e4 ** (-torch.arange(half) / half)
        angles = torch.cat([angles, angles], -1)[None]
        q, k = normal(1, heads, T, 2 * half), normal(1, kv_heads, T, 2 * half)
        return q, k, angles.cos().to(dtype), angles.sin().to(dtype)

    in_place = {"inputs": "overwritten"}
    return {
        "softmax": (
            LigerSoftmaxFunction.apply,
            lambda x: x.softmax(-1),
            lambda N=[4], D=96: (normal(N, D),),
            {},
        ),
        "cross_entropy": (
            lambda logits, targets: LigerCrossEntropyFunction.apply(logits, targets, None)[0],
            lambda logits, targets: F.cross_entropy(logits, targets),
            lambda N=[6], V=96: (normal(N, V), torch.randint(V, (N,))),
            in_place,
        ),
        "relu_squared": (
            LigerReLUSquaredFunction.apply,
            lambda x: x.relu().square(),
            lambda N=[4], D=96: (normal(N, D),),
            {},
        ),
        "rope": (
            LigerRopeFunction.apply,
            rope_reference,
            rope_example,
            in_place | {"max_size": 64},
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"of {', '.join(checks(torch.float32))}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float16"])
    args, passed = parser.parse_args(), True
    for dtype in (getattr(torch, name) for name in args.dtypes):
        for name, (kernel, reference, example, declared) in checks(dtype).items():
            if name in args.kernels or not args.kernels:
                report = backcheck.check(kernel, reference, example, seed=args.seed, **declared)
                print(f"# {name} in {dtype}\n{report}\n", flush=True)
                passed &= report.passed
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
