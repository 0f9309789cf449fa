"""Runs `backcheck.check` on PyTorch's own operator samples, with each operator as its reference.

The stock operator as the kernel must never fail. With its output, or one nonzero gradient, scaled
by 1.001, it must never pass. A refusal is a ValueError or TypeError that says why.
"""

import argparse
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import backcheck

FACTOR = 1.001

Function = Callable[..., Any]


def as_function(op: Any, sample: Any) -> tuple[Function, tuple[Tensor, ...]]:
    """Of the sample's tensors alone."""
    leaves, tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]

    def function(*tensors: Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = pytree.tree_unflatten(
            [given.get(i, own) for i, own in enumerate(leaves)], tree
        )
        return op.op(first, *args, **kwargs)

    return function, tuple(leaves[i] for i in places)


def scaled(y: Any, value: float, slope: float) -> Any:
    if not (isinstance(y, Tensor) and (y.is_floating_point() or y.is_complex())):
        return y
    y = y.to_dense()
    return (value * y).detach() + slope * (y - y.detach()).nan_to_num()


def spoilt(function: Function, example: tuple[Tensor, ...]) -> Iterator[tuple[str, Function]]:
    """Each wrong kernel whose result differs from the right one."""
    exact = [
        t.detach().double().requires_grad_(t.requires_grad) if t.is_floating_point() else t
        for t in example
    ]
    outputs = [y.to_dense() for y in pytree.tree_leaves(function(*exact)) if isinstance(y, Tensor)]
    if any(y.dtype.is_floating_point | y.dtype.is_complex and is_nonzero(y) for y in outputs):
        yield "output", lambda *xs: pytree.tree_map(lambda y: scaled(y, FACTOR, 1), function(*xs))
    ends, places = (
        [y for y in outputs if y.requires_grad],
        [i for i, x in enumerate(exact) if x.requires_grad],
    )
    if not (ends and places):
        return
    grads = torch.autograd.grad(
        ends, [exact[i] for i in places], [*map(torch.randn_like, ends)], allow_unused=True
    )
    for place in (
        i for i, grad in zip(places, grads, strict=True) if grad is not None and is_nonzero(grad)
    ):

        def kernel(*xs: Tensor, place: int = place) -> Any:
            x = xs[place].view_as(xs[place])
            x.register_hook(lambda dx: dx * FACTOR)
            return function(*xs[:place], x, *xs[place + 1 :])

        yield f"gradient {place}", kernel


def is_nonzero(values: Tensor) -> bool:
    sizes = values.detach().to_dense().abs()
    return bool((sizes[sizes.isfinite()] > 1e-11).any())


def outcome(kernel: Function, reference: Function, example: Any, vary: Any) -> tuple[str, str]:
    try:
        report = backcheck.check(kernel, reference, example, vary=vary)
    except (ValueError, TypeError) as error:
        is_ours = type(error).__name__ == "InputError" or "references" in traceback.format_exc(-1)
        return ("refused", str(error)) if is_ours else ("traceback", traceback.format_exc(-3))
    except Exception:
        return "traceback", traceback.format_exc(-3)
    return "passed" if report.passed else "failed", str(report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these operators")
    parser.add_argument("--samples", type=int, default=6, help="of each operator, spread over all")
    parser.add_argument(
        "--vary", action="store_true", help="also derive cases for the stock kernel"
    )
    parser.add_argument("--every", type=int, default=1, help="take only every so-manyth operator")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    ops = [
        op for op in op_db if op.supports_autograd and torch.float32 in op.supported_dtypes("cpu")
    ]
    counts: Counter[str] = Counter()
    for op in (op for op in ops[:: args.every] if not args.names or op.name in args.names):
        torch.manual_seed(0)
        made = (
            as_function(op, own)
            for own in op.sample_inputs("cpu", torch.float32, requires_grad=True)
        )
        samples = [own for own in made if all(tensor.numel() for tensor in own[1])]
        verdicts = []
        for function, example in samples[:: -(-len(samples) // args.samples) or 1]:
            word, text = outcome(
                function, function, example, backcheck.api.VARY if args.vary else ()
            )
            verdicts.append(word)
            counts[f"stock kernels {word}"] += 1
            if word != "passed":
                print(f"{op.full_name}: the stock kernel: {word}: {text}", flush=True)
                continue
            for what, kernel in spoilt(function, example):
                word, text = outcome(kernel, function, example, ())
                counts[f"scaled kernels {word}"] += 1
                if word in ("passed", "traceback"):
                    print(f"{op.full_name}: scaled {what}: {word}: {text}", flush=True)
        counts["operators"] += 1
        counts["operators with a verdict on every sample"] += set(verdicts) == {"passed"}
        counts["operators with a verdict on some sample"] += "passed" in verdicts
    print(*(f"{count:5} {what}" for what, count in sorted(counts.items())), sep="\n")
    wrong = ("stock kernels failed", "scaled kernels passed")
    return int(any(count for what, count in counts.items() if what in wrong or "traceback" in what))


if __name__ == "__main__":
    raise SystemExit(main())
