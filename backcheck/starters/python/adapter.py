"""Check it with `backcheck check adapter.py`.

Replace each body by calls to your own engine, and delete the functions that it does not have.
A layer returns (output, backward), and backward returns the gradients by argument name.
"""

import numpy as np


def linear(x, weight, bias):  # x[..., in], weight[out, in], bias[out]
    def backward(dy):
        rows, drows = x.reshape(-1, x.shape[-1]), dy.reshape(-1, dy.shape[-1])
        return {"x": dy @ weight, "weight": drows.T @ rows, "bias": drows.sum(0)}

    return x @ weight.T + bias, backward


def relu(x):
    return np.maximum(x, 0), lambda dy: {"x": dy * (x > 0)}


def layer_norm(x, weight, bias, eps=1e-5):  # x[..., D], weight[D], bias[D]
    def mean(values):
        return values.mean(-1, keepdims=True)

    centred = x - mean(x)
    sigma = np.sqrt(mean(centred**2) + eps)
    x_hat = centred / sigma

    def backward(dy):
        g, leading = dy * weight, tuple(range(x.ndim - 1))
        dx = (g - mean(g) - x_hat * mean(g * x_hat)) / sigma
        return {"x": dx, "weight": (dy * x_hat).sum(leading), "bias": dy.sum(leading)}

    return x_hat * weight + bias, backward


def cross_entropy(logits, targets, ignore_index=-100):  # logits[N, C], targets[N]
    shifted = logits - logits.max(1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    counted = (targets != ignore_index)[:, None]
    one_hot = (targets[:, None] == np.arange(logits.shape[1])) & counted
    count = int(counted.sum())

    def backward(dy):
        return {"logits": dy * (np.exp(log_p) * counted - one_hot) / count}

    return -log_p[one_hot].sum() / count, backward


def sgd(params, lr, momentum=0.0, weight_decay=0.0):  # params is a list of arrays
    velocities = [np.zeros_like(param) for param in params]

    def step(grads):
        for i, grad in enumerate(grads):
            velocities[i] = momentum * velocities[i] + grad + weight_decay * params[i]
            params[i] -= lr * velocities[i]
        return {"params": params}

    return step
