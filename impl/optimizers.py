"""Optimizers and gradient clipping.

An optimizer packs its parameters into one flat vector. Every formula is elementwise, so each
weight still has a state of its own, and a step is a few NumPy calls however many tensors there are.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.parameter import Parameter, ParameterPack
from backcheck.impl.speed.memory import keep_freed_memory
from backcheck.impl.speed.vectors import cache_sized_pieces, flush_denormals
from backcheck.impl.state import copy_state

FLUSH_EVERY = 32  # steps


class Optimizer(ABC):
    def __init__(
        self, params: Iterable[Parameter], lr: float, weight_decay: float, moments: Iterable[str]
    ) -> None:
        if not (lr >= 0 and weight_decay >= 0):
            raise ValueError(f"lr and weight_decay must be 0 or more, not {lr} and {weight_decay}")
        self.pack = ParameterPack(params)
        self.params = self.pack.params
        self.lr = lr
        self.weight_decay = float(weight_decay)
        self.t = 0
        data = self.pack.flat().data
        self._moments = {name: np.zeros(data.shape, data.dtype) for name in moments}
        keep_freed_memory()

    @abstractmethod
    def update(self, w: Array, g: Array, *moments: Array) -> None:
        """Move the weights w and their moments in place, given the gradient g."""

    def step(self) -> None:
        self.t += 1
        flat = self.pack.flat()
        for name, moment in self._moments.items():  # the model may have been through `astype`
            self._moments[name] = moment.astype(flat.data.dtype, copy=False)
        for w, g, *moments in cache_sized_pieces(flat.data, flat.grad, *self._moments.values()):
            self.update(w, g, *moments)
            if self.t % FLUSH_EVERY == 0:
                for moment in moments:
                    flush_denormals(moment)

    def zero_grad(self) -> None:
        self.pack.flat().grad.fill(0)

    def state_dict(self) -> dict[str, Array]:
        """A copy of the step count "t" and of each parameter's moments: "m.0", "m.1" and so on."""
        return {name: array.copy() for name, array in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        own = self._state()
        copy_state(state, own)
        self.t = int(own["t"])

    def _state(self) -> dict[str, Array]:
        state = {"t": np.array(self.t, np.int64)}
        for name, vector in self._moments.items():
            state |= {f"{name}.{i}": view for i, view in enumerate(self.pack.views(vector))}
        return state


class SGD(Optimizer):
    def __init__(
        self, params: Iterable[Parameter], lr: float, momentum: float = 0, weight_decay: float = 0
    ) -> None:
        if not momentum >= 0:
            raise ValueError(f"momentum must be 0 or more, not {momentum}")
        super().__init__(params, lr, weight_decay, ["velocity"] if momentum else [])
        self.momentum = float(momentum)

    # g ← g + decay w,  velocity ← momentum velocity + g,  w ← w - lr velocity
    def update(self, w: Array, g: Array, *moments: Array) -> None:
        if self.weight_decay:
            g = g + self.weight_decay * w
        if self.momentum:
            (velocity,) = moments
            velocity *= self.momentum
            velocity += g
            g = velocity
        w -= float(self.lr) * g


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). Weight decay is added to the gradient."""

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and eps >= 0):
            raise ValueError(f"betas must be in [0, 1) and eps ≥ 0, not {beta1}, {beta2}, {eps}")
        super().__init__(params, lr, weight_decay, ["m", "v"])
        self.beta1, self.beta2, self.eps = float(beta1), float(beta2), float(eps)

    @property
    def m(self) -> list[Array]:
        """The running mean of each parameter's gradient."""
        return self.pack.views(self._moments["m"])

    @property
    def v(self) -> list[Array]:
        """The running mean of each parameter's squared gradient."""
        return self.pack.views(self._moments["v"])

    def update(self, w: Array, g: Array, *moments: Array) -> None:
        m, v = moments
        if self.weight_decay:
            g = g + self.weight_decay * w
        m *= self.beta1
        m += (1 - self.beta1) * g
        v *= self.beta2
        v += (1 - self.beta2) * g * g
        m_hat = m / (1 - self.beta1**self.t)
        v_hat = v / (1 - self.beta2**self.t)
        w -= float(self.lr) * m_hat / (np.sqrt(v_hat) + self.eps)


class AdamW(Adam):
    """Adam that decays the weights themselves (Loshchilov and Hutter, 2019), except `no_decay`."""

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        no_decay: Iterable[Parameter] = (),
    ) -> None:
        if not weight_decay >= 0:
            raise ValueError(f"weight_decay must be 0 or more, not {weight_decay}")
        super().__init__(params, lr, beta1, beta2, eps)
        self.decoupled_decay = float(weight_decay)
        exempt = set(no_decay)
        self.decayed = [param for param in self.params if param not in exempt]

    # w ← w (1 - lr decay), then Adam's step
    def step(self) -> None:
        for param in self.decayed:
            param.data *= 1 - float(self.lr) * self.decoupled_decay
        super().step()


# g ← g min(1, max_norm / (‖g‖ + 1e-6)), with one norm over all gradients
def clip_grad_norm(params: Iterable[Parameter], max_norm: float) -> float:
    """Clip the gradients in place, and return the norm that they had."""
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be 0 or more, not {max_norm}")
    grads = [param.grad for param in params]
    norm = math.sqrt(sum(_sum_of_squares(grad.ravel()) for grad in grads))
    factor = float(max_norm) / (norm + 1e-6)
    if factor < 1:
        for grad in grads:
            grad *= factor
    return norm


def _sum_of_squares(vector: Array) -> float:
    # In float64, because clipping matters most when the squares would overflow float32.
    return float(np.einsum("i,i->", vector, vector, dtype=np.float64))
