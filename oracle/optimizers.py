"""The stock optimizers, run over a given sequence of gradients."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.evaluate import arguments_in, to_numpy, to_torch
from backcheck.oracle.names import Name, Tensors

FUSED_FROM = 1_000_000  # parameters; there, fused Adam takes a third of the time


def build_optimizer(
    params: list[Tensor],
    name: str,
    lr: float,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    maximize: bool = False,
    *,
    sgd_momentum: str = "sum",
    adam_eps_placement: str = "after_correction",
) -> torch.optim.Optimizer:
    if name == "sgd":
        dampening = momentum if sgd_momentum == "average" else 0
        nesterov = sgd_momentum == "nesterov" and momentum > 0
        sgd = torch.optim.SGD(
            params, lr, momentum, dampening, weight_decay, nesterov, maximize=maximize
        )
        for param in params if dampening else ():  # PyTorch would start from g, not from zero
            sgd.state[param]["momentum_buffer"] = torch.zeros_like(param)
        return sgd
    is_large = sum(param.numel() for param in params) > FUSED_FROM
    kind = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    adam = kind(params, lr, (beta1, beta2), eps, weight_decay, maximize=maximize, fused=is_large)

    @torch.no_grad()
    def move_eps(*_: Any) -> None:
        """Takes back the step over PyTorch's denominator, and makes it over the declared one."""
        for param, state in adam.state.items():
            t = state["step"].item()
            step = lr * state["exp_avg"] / (1 - beta1**t)
            v_hat = state["exp_avg_sq"] / (1 - beta2**t)
            if adam_eps_placement == "inside_sqrt":
                denominator = (v_hat + eps).sqrt()
            else:
                denominator = v_hat.sqrt() + eps / math.sqrt(1 - beta2**t)
            param += step / (v_hat.sqrt() + eps) - step / denominator

    if adam_eps_placement != "after_correction":
        adam.register_step_post_hook(move_eps)
    return adam


Step = Callable[[list[Tensor]], Mapping[str, Any]]  # gradients -> params, m, v (lists), step_count


def stock_step(params: list[Tensor], **options: Any) -> Step:
    optimizer = build_optimizer(params, **options)

    def step(grads: list[Tensor]) -> dict[str, Any]:
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad.clone()
        optimizer.step()
        if options["name"] == "sgd":
            return {"params": params}
        states = [optimizer.state[param] for param in params]
        return {
            "step_count": states[0]["step"].double(),
            "m": [state["exp_avg"] for state in states],
            "v": [state["exp_avg_sq"] for state in states],
            "params": params,
        }

    return step


def run_steps(start: Callable[..., Step], arrays: Tensors, options: Mapping[str, Any]) -> Tensors:
    """From each of `params` and `grads` [steps, ...], the state after each step, [steps, ...]."""
    given = arguments_in({n: to_torch(a).to(torch.float64, copy=True) for n, a in arrays.items()})
    step = start(given["params"], **options)
    history: dict[Name, list[Tensor]] = {}
    for grads in zip(*given["grads"], strict=True):
        for key, value in step(list(grads)).items():
            items = enumerate(value) if isinstance(value, list) else [(None, value)]
            for number, tensor in items:
                history.setdefault(Name("state", key, number), []).append(tensor.clone())
    return {name: to_numpy(torch.stack(steps)) for name, steps in history.items()}
