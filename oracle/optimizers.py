"""The stock optimizers, run over a given sequence of gradients."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.evaluate import arguments_in, to_numpy, to_torch
from backcheck.oracle.names import Name, Tensors

FUSED_FROM = 1_000_000  # parameters; there, fused Adam takes a third of the time


class EpsInsideRoot(torch.optim.Optimizer):
    """RMSprop or Adagrad, with the settings of a stock one, dividing by sqrt(v + eps)."""

    def __init__(self, params: list[Tensor], stock: torch.optim.Optimizer) -> None:
        super().__init__(params, stock.defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (o,) = self.param_groups
        for param in (own for own in o["params"] if own.grad is not None):
            s = self.state[param]
            g = (-param.grad if o["maximize"] else param.grad) + o["weight_decay"] * param
            if "alpha" in o:
                s["v"] = o["alpha"] * s.get("v", 0) + (1 - o["alpha"]) * g * g
                s["m"] = o["alpha"] * s.get("m", 0) + (1 - o["alpha"]) * g * o["centered"]
            else:
                s["v"] = s.get("v", o["initial_accumulator_value"]) + g * g
            direction = g / (s["v"] - s.get("m", 0) ** 2 + o["eps"]).sqrt()
            s["buffer"] = o.get("momentum", 0) * s.get("buffer", 0) + direction
            param -= o["lr"] / (1 + s.get("t", 0) * o.get("lr_decay", 0)) * s["buffer"]
            s["t"] = s.get("t", 0) + 1


ADAPTIVE: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "rmsprop": torch.optim.RMSprop,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
}


def build_optimizer(
    params: list[Tensor], name: str, *args: Any, **options: Any
) -> torch.optim.Optimizer:
    """The options are those of the catalogue's operation, its conventions, and `maximize`."""
    if name not in ADAPTIVE:
        return _sgd_or_adam(params, name, *args, **options)
    placement = options.pop(f"{name}_eps_placement", "outside_sqrt")
    stock = ADAPTIVE[name](params, *args, **options)
    return EpsInsideRoot(params, stock) if placement == "inside_sqrt" else stock


def _sgd_or_adam(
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
        if options["name"] not in ("adam", "adamw"):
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
