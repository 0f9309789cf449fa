"""Checks JAX kernels through the public API: right ones must pass, and wrong ones must fail.

The Pallas kernels are JAX's own, run by its interpreter. The others are model-written.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch.nn.functional as F
from jax.experimental.pallas.ops.gpu import rms_norm, softmax

import backcheck

VALUES = ("values",)  # each other size would be compiled anew


def normal(*shape, dtype="float32"):
    return jnp.asarray(np.random.normal(size=shape), dtype)  # backcheck seeds NumPy


def softplus(function=jax.nn.softplus, slope=jax.nn.sigmoid):
    kernel = jax.custom_vjp(lambda x: function(x))
    kernel.defvjp(lambda x: (jax.nn.softplus(x), x), lambda x, dy: (dy * slope(x),))
    return kernel


def cross_entropy(logits, targets):
    """With several outputs, one of them an integer."""
    kept, log_p = targets >= 0, jax.nn.log_softmax(logits)
    picked = jnp.take_along_axis(log_p, targets.clip(0)[:, None], -1)[:, 0]
    return {"loss": -jnp.where(kept, picked, 0).sum(), "rest": (log_p, kept.sum())}


def cross_entropy_reference(logits, targets):
    loss = F.cross_entropy(logits, targets, reduction="sum")
    return {"loss": loss, "rest": (logits.log_softmax(-1), (targets != -100).sum())}


def checks():
    """A name, the arguments of `backcheck.check`, and the tensor that must be found wrong."""
    x = (normal(8, 64),)
    yield "custom_vjp", (softplus(), lambda x: F.softplus(x), x), {"vary": VALUES}, None
    yield (
        "a wrong backward rule",
        (softplus(slope=jnp.tanh), lambda x: F.softplus(x), x),
        {"vary": ()},
        "grad.x",
    )
    yield (
        "a wrong plain call",
        (softplus(jax.nn.relu), lambda x: F.softplus(x), x),
        {"vary": ()},
        "output",
    )
    example = normal(8, 20), jnp.asarray(np.random.randint(20, size=8))
    yield "integers", (jax.jit(cross_entropy), cross_entropy_reference, example), {}, None
    for dtype in ("float32", "bfloat16", "float16"):

        def rows(N=[4], D=[96, 1, 129, 1024], dtype=dtype):  # noqa: B006
            return (normal(N, D, dtype=dtype),)

        def with_weights(D=[96, 256], dtype=dtype):  # noqa: B006
            return normal(2, 8, D, dtype=dtype), normal(D, dtype=dtype), normal(D, dtype=dtype)

        kernel = functools.partial(softmax.softmax, interpret=True)
        arguments = kernel, lambda x: x.softmax(-1), rows
        yield f"Pallas softmax in {dtype}", arguments, {"backward": False}, None
        kernel = jax.jit(functools.partial(rms_norm.rms_norm, interpret=True))
        arguments = kernel, rms_norm_reference, with_weights
        yield f"Pallas rms_norm in {dtype}", arguments, {}, None


def rms_norm_reference(x, weight, bias):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-5) + bias


def gelu_failures(seeds):
    def reference(x):
        return F.gelu(x, approximate="tanh")

    def example(N=[8], D=[64]):  # noqa: B006
        return (normal(N, D),)

    return [s for s in range(seeds) if not backcheck.check(jax.nn.gelu, reference, example, seed=s)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gelu-seeds", type=int, default=61)
    args, surprises = parser.parse_args(), []
    np.random.seed(0)
    for name, arguments, keywords, wrong in checks():
        report = backcheck.check(*arguments, **keywords)
        print(f"# {name}\n{report}\n", flush=True)
        if [failure.tensor for failure in report.failures] != [wrong] * bool(wrong):
            surprises.append(name)
    failing = gelu_failures(args.gelu_seeds)
    print(f"jax.nn.gelu fails {len(failing)} of {args.gelu_seeds} seeds {failing or ''}")
    print(f"Not as expected: {', '.join(surprises) or 'nothing'}")
    return int(bool(surprises or failing))


if __name__ == "__main__":
    raise SystemExit(main())
