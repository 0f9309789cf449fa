"""A right engine for the whole catalogue that rounds unlike ours and unlike PyTorch.

Every sum is taken term by term, as a scalar loop would, and many formulas are the textbook's
longer ones. It must never fail.
"""

import functools
import itertools
import math
import zlib

import numpy as np
from scipy.special import erf


def _total(x, axis=-1, keepdims=True):
    terms = np.moveaxis(x, axis, 0)
    summed = functools.reduce(np.add, terms) if len(terms) < 64 else np.cumsum(terms, axis=0)[-1]
    return np.expand_dims(summed, axis) if keepdims else summed


def _total_of_rows(x):
    return _total(x.reshape(-1, x.shape[-1]), 0, keepdims=False)


def _mean_of_all(x):
    return _total(x.ravel())[0] / x.size


def _matmul(a, b):
    if b.shape[-1] == 1:
        return _total(a * b.mT)
    # On contiguous operands with several columns, einsum adds one row of b at a time.
    return np.einsum("...ik,...kj->...ij", np.ascontiguousarray(a), np.ascontiguousarray(b))


def linear(x, weight, bias=None):
    rows = x.reshape(-1, x.shape[-1])

    def backward(dy):
        drows = dy.reshape(-1, dy.shape[-1])
        dx = _matmul(drows, weight).reshape(x.shape)
        return {"x": dx, "weight": _matmul(drows.T, rows), "bias": _total_of_rows(dy)}

    y = _matmul(rows, weight.T).reshape(*x.shape[:-1], -1)
    return y if bias is None else y + bias, backward


def relu(x):
    return np.where(x > 0, x, 0), lambda dy: {"x": np.where(x > 0, dy, 0)}


def tanh(x):
    y = np.tanh(x)
    return y, lambda dy: {"x": dy * (1 - y) * (1 + y)}


def sigmoid(x):
    y = 0.5 * (1 + np.tanh(x / 2))
    return y, lambda dy: {"x": dy * y * (1 - y)}


def gelu(x):
    cdf = 0.5 * (1 + erf(x / math.sqrt(2)))
    return x * cdf, lambda dy: {"x": dy * (cdf + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))}


def gelu_tanh(x):
    root = math.sqrt(2 / math.pi)
    t = np.tanh(root * (x + 0.044715 * x**3))
    slope = 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * root * (1 + 3 * 0.044715 * x * x)
    return 0.5 * x * (1 + t), lambda dy: {"x": dy * slope}


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    y = e * (1 / _total(e))
    return y, lambda dy: {"x": y * dy - y * _total(y * dy)}


CALLS = itertools.count()


def dropout(x, p, training):
    rng = np.random.default_rng([next(CALLS), zlib.crc32(x.tobytes())])
    mask = rng.random(x.shape) >= p if training else np.ones(x.shape, bool)
    keep = x.dtype.type(1) - x.dtype.type(p * training)
    return x * mask / keep, lambda dy: {"x": dy * mask / keep}


def _standardized(x, eps):
    """Over the last axis, with the gradient by way of the variance's and the mean's."""
    n = x.shape[-1]
    mean = _total(x) / n
    var = _total((x - mean) ** 2) / n
    inverse = 1 / np.sqrt(var + eps)

    def backward(g):
        dvar = _total(g * (x - mean)) * -0.5 * inverse**3
        dmean = -_total(g) * inverse - 2 * dvar * _total(x - mean) / n
        return g * inverse + dvar * 2 * (x - mean) / n + dmean / n

    return (x - mean) * inverse, mean, var, backward


def layer_norm(x, weight, bias, eps):
    x_hat, _, _, back = _standardized(x, eps)
    return x_hat * weight + bias, lambda dy: {
        "x": back(dy * weight),
        "weight": _total_of_rows(dy * x_hat),
        "bias": _total_of_rows(dy),
    }


def rms_norm(x, weight, eps):
    inverse = 1 / np.sqrt(_total(x * x) / x.shape[-1] + eps)

    def backward(dy):
        dx = dy * weight * inverse - x * inverse**3 * _total(dy * weight * x) / x.shape[-1]
        return {"x": dx, "weight": _total_of_rows(dy * x * inverse)}

    return x * inverse * weight, backward


def batch_norm(
    x, weight, bias, running_mean=None, running_var=None, training=True, momentum=0.1, eps=1e-5
):
    def by_channel(values):
        return values.swapaxes(0, 1).reshape(len(weight), -1)

    def restored(values):
        return values.reshape(x.swapaxes(0, 1).shape).swapaxes(0, 1)

    rows = by_channel(x)
    if training:
        x_hat, mean, var, back = _standardized(rows, eps)
        if running_mean is not None:
            n = rows.shape[1]
            running_mean += momentum * (mean[:, 0] - running_mean)
            running_var += momentum * (var[:, 0] * n / (n - 1) - running_var)
    else:
        sigma = np.sqrt(running_var[:, None] + eps)
        x_hat, back = (rows - running_mean[:, None]) / sigma, lambda g: g / sigma

    def backward(dy):
        g = by_channel(dy)
        dx = restored(back(g * weight[:, None]))
        return {"x": dx, "weight": _total(g * x_hat)[:, 0], "bias": _total(g)[:, 0]}

    return restored(x_hat * weight[:, None] + bias[:, None]), backward


def _windows(x, size, stride, padding, fill):
    """[N, Ho, Wo, C, kh·kw], and the way back."""
    padded = np.pad(
        x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill
    )
    cells = np.lib.stride_tricks.sliding_window_view(padded, size, axis=(2, 3))[
        :, :, ::stride, ::stride
    ]
    height, width = cells.shape[2:4]

    def back(dcells):
        dx = np.zeros_like(padded)
        for cell, (i, j) in enumerate(np.ndindex(*size)):
            dx[:, :, i::stride, j::stride][:, :, :height, :width] += dcells[..., cell].transpose(
                0, 3, 1, 2
            )
        return dx[:, :, padding : padding + x.shape[2], padding : padding + x.shape[3]]

    return cells.reshape(*cells.shape[:4], -1).transpose(0, 2, 3, 1, 4), back


def conv2d(x, weight, bias=None, stride=1, padding=0):
    cells, back = _windows(x, weight.shape[2:], stride, padding, 0)
    y, dense = linear(cells.reshape(*cells.shape[:3], -1), weight.reshape(len(weight), -1), bias)

    def backward(dy):
        grads = dense(dy.transpose(0, 2, 3, 1))
        return grads | {
            "x": back(grads["x"].reshape(cells.shape)),
            "weight": grads["weight"].reshape(weight.shape),
        }

    return y.transpose(0, 3, 1, 2), backward


def _pooled(y, back, share):
    return y.transpose(0, 3, 1, 2), lambda dy: {
        "x": back(dy.transpose(0, 2, 3, 1)[..., None] * share)
    }


def max_pool2d(x, kernel, stride, padding):
    cells, back = _windows(x, (kernel, kernel), stride, padding, -np.inf)
    tied = (cells == cells.max(-1, keepdims=True)).astype(x.dtype)
    return _pooled(cells.max(-1), back, tied / _total(tied))


def avg_pool2d(x, kernel, stride, padding):
    cells, back = _windows(x, (kernel, kernel), stride, padding, 0)
    return _pooled(_total(cells / kernel**2)[..., 0], back, np.ones_like(cells) / kernel**2)


def flatten(x):
    return x.reshape(len(x), -1), lambda dy: {"x": dy.reshape(x.shape)}


def mean_pool(x):
    length = x.shape[1]
    return _total(x, 1, False) / length, lambda dy: {
        "x": np.repeat(dy[:, None], length, 1) / length
    }


def embedding(ids, weight):
    def backward(dy):
        table = np.zeros_like(weight)
        np.add.at(table, ids, dy)
        return {"weight": table}

    return weight[ids], backward


def learned_positions(x, weight):
    unused = [(0, len(weight) - x.shape[1]), (0, 0)]
    return x + weight[: x.shape[1]], lambda dy: {
        "x": dy,
        "weight": np.pad(_total(dy, 0, False), unused),
    }


def sinusoidal_positions(length, width):
    column = np.arange(width, dtype=np.float32)
    angle = np.arange(length, dtype=np.float32)[:, None] / 10000 ** ((column - column % 2) / width)
    return np.where(column % 2, np.cos(angle), np.sin(angle))


def add_positions(x):
    return x + sinusoidal_positions(*x.shape[1:]), lambda dy: {"x": dy}


def attention(q, k, v, causal, mask=None):
    seen = np.ones((q.shape[2], k.shape[2]), bool)
    seen = (np.tril(seen) if causal else seen) & (True if mask is None else mask)
    scale = 1 / math.sqrt(q.shape[3])
    p = softmax(np.where(seen, _matmul(q, k.mT) * scale, -1e30))[0] * seen
    y = _matmul(p, v)

    def backward(dy):
        dscores = p * (_matmul(dy, v.mT) - _total(dy * y)) * scale
        return {"q": _matmul(dscores, k), "k": _matmul(dscores.mT, q), "v": _matmul(p.mT, dy)}

    return y, backward


def multi_head_attention(x, wq, wk, wv, wo, heads, causal, bq=None, bk=None, bv=None, bo=None):
    def split(values):
        return values.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    def merged(values):
        return values.swapaxes(1, 2).reshape(x.shape)

    projected = {"q": linear(x, wq, bq), "k": linear(x, wk, bk), "v": linear(x, wv, bv)}
    attended, attention_back = attention(*(split(y) for y, _ in projected.values()), causal)
    y, out_back = linear(merged(attended), wo, bo)

    def backward(dy):
        parts = {"o": out_back(dy)}
        for role, grad in attention_back(split(parts["o"]["x"])).items():
            parts[role] = projected[role][1](merged(grad))
        grads = {
            name[0] + role: part[name]
            for role, part in parts.items()
            for name in ("weight", "bias")
        }
        return {"x": sum(parts[role]["x"] for role in "qkv"), **grads}

    return y, backward


def cached_attention(x, wq, wk, wv, wo, heads, chunk):
    return multi_head_attention(x, wq, wk, wv, wo, heads, causal=True)[0]


def cross_entropy(logits, targets, ignore_index=-100):
    top = logits.max(-1, keepdims=True)
    log_sum = top + np.log(_total(np.exp(logits - top)))
    counted = (targets != ignore_index)[..., None]
    one_hot = (targets[..., None] == np.arange(logits.shape[-1])) & counted
    gradient = (softmax(logits)[0] * counted - one_hot) / int(counted.sum())
    return _mean_of_all((log_sum - logits)[one_hot]), lambda dy: {"logits": dy * gradient}


def mse(prediction, target):
    error = prediction - target
    return _mean_of_all(error * error), lambda dy: {"prediction": dy * 2 * error / error.size}


def mae(prediction, target):
    error = prediction - target
    return _mean_of_all(abs(error)), lambda dy: {"prediction": dy * np.sign(error) / error.size}


def bce_with_logits(logits, targets):
    losses = np.maximum(logits, 0) - logits * targets + np.log(1 + np.exp(-abs(logits)))
    return _mean_of_all(losses), lambda dy: {
        "logits": dy * (sigmoid(logits)[0] - targets) / logits.size
    }


def sgd(params, lr, momentum=0.0, weight_decay=0.0):
    velocities = [0] * len(params)

    def step(grads):
        for i, grad in enumerate(grads):
            velocities[i] = momentum * velocities[i] - lr * (grad + weight_decay * params[i])
            params[i] += velocities[i]
        return {"params": params}

    return step


def adam(params, lr, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, _decoupled=0.0):
    beta1, beta2 = np.float32(beta1), np.float32(beta2)  # as in C: 1.0f - 0.999f
    m, v, powers = [0] * len(params), [0] * len(params), np.ones(2, np.float32)

    def step(grads):
        powers[...] *= beta1, beta2
        for i, grad in enumerate(grads):
            g = grad + weight_decay * params[i]
            m[i] = beta1 * m[i] + (1 - beta1) * g
            v[i] = beta2 * v[i] + (1 - beta2) * g * g
            direction = m[i] / (1 - powers[0]) / (np.sqrt(v[i] / (1 - powers[1])) + eps)
            params[i] -= lr * (direction + _decoupled * params[i])
        return {"params": params, "m": m, "v": v}

    return step


def adamw(params, lr, beta1, beta2, eps, weight_decay):
    return adam(params, lr, beta1, beta2, eps, _decoupled=weight_decay)


def clip_grad_norm(grads, max_norm):
    norm = np.sqrt(_total(np.concatenate([grad.ravel() for grad in grads]) ** 2)[0])
    return [grad * (max_norm / norm) if norm > max_norm else grad for grad in grads]


def warmup_cosine(peak, warmup, total, floor):
    step = np.arange(total, dtype=np.float32)
    decayed = floor + (peak - floor) * np.cos(math.pi / 2 * (step - warmup) / (total - warmup)) ** 2
    return np.where(step < warmup, peak * (step + 1) / max(warmup, 1), decayed)


def next_token_probabilities(logits, temperature, top_k, top_p):
    p = softmax(logits / temperature)[0]
    if not (top_k or top_p):
        return p
    better = p[..., None, :] > p[..., None]
    p = p * (better.sum(-1) < (top_k or math.inf))
    p = p / _total(p)
    p = p * ((better * p[..., None, :]).sum(-1) < (top_p or math.inf))
    return p / _total(p)


def _forward(layers, params, x, tap, grads):
    """The output, and the way back, which adds to `grads`."""
    backs = []
    for layer in layers:
        name, owner = layer["name"], layer.get("owner", layer["name"])
        if layer["op"] == "residual":
            branch, inner = _forward(layer["layers"], params, x, tap, grads)
            y, back, own = x + branch, lambda dy, inner=inner: {"x": dy + inner(dy)}, {}
        else:
            own = {n.rpartition(".")[2]: n for n in params if n.rpartition(".")[0] == owner}
            options = {k: v for k, v in layer.items() if k not in ("name", "op", "owner", "mask")}
            y, back = globals()[layer["op"]](x, **{a: params[n] for a, n in own.items()}, **options)
        x = tap(f"{name}.output", y)
        backs.append((name, back, own))

    def backward(dy):
        for name, back, own in reversed(backs):
            found = back(dy)
            for array, parameter in own.items():
                grads[parameter] = grads.get(parameter, 0) + found[array]
            dy = tap(f"{name}.grad.x", found.get("x"))
        return dy

    return x, backward


def sequential(params, layers, loss, optimizer, lr, head_only=False):
    trained = [name for name in params if name.startswith("head.") or not head_only]
    update = globals()[optimizer]([params[name] for name in trained], lr)

    def step(x, targets, tap):
        grads = {}
        output, backward = _forward(layers, params, x, tap, grads)
        value, loss_back = globals()[loss](output, targets)
        backward(tap("loss.grad.x", *loss_back(1).values()))
        update([grads[name] for name in trained])
        return {"loss": value, "grads": grads, "params": params}

    return step


def _numbered(*layers):
    return [{"name": str(i), **layer} for i, layer in enumerate(layers)]


def mlp(params, sizes, activation, **training):
    layers = [{"op": "linear"}, {"op": activation}] * (len(sizes) - 1)
    return sequential(params, _numbered(*layers[:-1]), **training)


def cnn(params, image_size, channels, hidden, **training):
    pool = {"op": "max_pool2d", "kernel": 2, "stride": 2, "padding": 0}
    stage = [{"op": "conv2d"}, {"op": "batch_norm"}, {"op": "relu"}, pool]
    head = [{"op": op} for op in ("flatten", "linear", "relu", "linear")]
    return sequential(params, _numbered(*stage, *stage, *head), **training)


def _norm(name):
    return {"name": name, "op": "layer_norm", "eps": 1e-5}


def _block(i, heads, activation, pre_norm):
    first, second = f"blocks.{i}.attention", f"blocks.{i}.mlp"
    parts = (("up", "linear"), ("activation", activation), ("down", "linear"))
    branches = {
        first: [
            {
                "name": f"{first}.heads",
                "op": "multi_head_attention",
                "heads": heads,
                "causal": pre_norm,
            }
        ],
        second: [{"name": f"{second}.{part}", "op": op} for part, op in parts],
    }
    for name, branch in branches.items():
        yield {
            "name": name,
            "op": "residual",
            "layers": [_norm(f"{name}.norm")] * pre_norm + branch,
        }
        yield from [] if pre_norm else [_norm(f"{name}_norm")]


def decoder(params, blocks, heads, positions, activation, tied, loss, optimizer, lr, **sizes):
    layers = [{"name": "embedding", "op": "embedding"}]
    if positions != "none":
        layers += [
            {
                "name": "positions",
                "op": "learned_positions" if positions == "learned" else "add_positions",
            }
        ]
    layers += [layer for i in range(blocks) for layer in _block(i, heads, activation, True)]
    head = {"name": "head", "op": "linear", "owner": "embedding" if tied else "head"}
    return sequential(params, [*layers, _norm("norm"), head], loss, optimizer, lr)


def encoder(params, blocks, width, heads, hidden, **training):
    layers = [layer for i in range(blocks) for layer in _block(i, heads, "relu", False)]
    ends = [{"name": "pool", "op": "mean_pool"}, {"name": "head", "op": "linear"}]
    return sequential(
        params, [{"name": "positions", "op": "add_positions"}, *layers, *ends], **training
    )
