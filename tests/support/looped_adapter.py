"""A right engine for the whole catalogue that rounds unlike ours and unlike PyTorch.

Every sum is taken term by term, as a scalar loop would, and many formulas are the textbook's
longer ones. It must never fail.
"""

import collections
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


def _along(dim, function, x):
    """A function of the last axis, on the axis `dim`."""
    y, back = function(x.swapaxes(dim, -1))
    return y.swapaxes(dim, -1), lambda dy: {"x": back(dy.swapaxes(dim, -1))["x"].swapaxes(dim, -1)}


def softmax(x, dim=-1):
    return _along(dim, _softmax, x)


def _softmax(x):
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


def _or_neutral(x, axis, weight, bias=None):
    """A norm with no weight has a weight of ones and a bias of zeros."""
    ones = np.ones(x.shape[axis], x.dtype)
    return ones if weight is None else weight, np.zeros_like(ones) if bias is None else bias


def layer_norm(x, weight=None, bias=None, eps=1e-5, affine=True):
    weight, bias = _or_neutral(x, -1, weight, bias)
    x_hat, _, _, back = _standardized(x, eps)
    return x_hat * weight + bias, lambda dy: {
        "x": back(dy * weight),
        "weight": _total_of_rows(dy * x_hat),
        "bias": _total_of_rows(dy),
    }


def rms_norm(x, weight=None, eps=1e-5, affine=True):
    weight, _ = _or_neutral(x, -1, weight)
    inverse = 1 / np.sqrt(_total(x * x) / x.shape[-1] + eps)

    def backward(dy):
        dx = dy * weight * inverse - x * inverse**3 * _total(dy * weight * x) / x.shape[-1]
        return {"x": dx, "weight": _total_of_rows(dy * x * inverse)}

    return x * inverse * weight, backward


def batch_norm(
    x,
    weight=None,
    bias=None,
    running_mean=None,
    running_var=None,
    training=True,
    momentum=0.1,
    eps=1e-5,
    affine=True,
):
    weight, bias = _or_neutral(x, 1, weight, bias)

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


def _pair(sizes):
    return (sizes, sizes) if isinstance(sizes, int) else tuple(sizes)


def _windows(x, size, stride, padding, fill, dilation=1):
    """[N, Ho, Wo, C, kh·kw], and the way back."""
    (down, across), (top, left) = _pair(stride), _pair(padding)
    padded = np.pad(x, [(0, 0), (0, 0), (top, top), (left, left)], constant_values=fill)
    span = [(taps - 1) * dilation + 1 for taps in size]
    cells = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    cells = cells[:, :, ::down, ::across, ::dilation, ::dilation]
    height, width = cells.shape[2:4]

    def back(dcells):
        dx = np.zeros_like(padded)
        for cell, (i, j) in enumerate(np.ndindex(*size)):
            seen = dx[:, :, i * dilation :: down, j * dilation :: across]
            seen[:, :, :height, :width] += dcells[..., cell].transpose(0, 3, 1, 2)
        return dx[:, :, top : top + x.shape[2], left : left + x.shape[3]]

    return cells.reshape(*cells.shape[:4], -1).transpose(0, 2, 3, 1, 4), back


def _in_groups(function, groups, x, weight, bias, *options):
    biases = [None] * groups if bias is None else np.split(bias, groups)
    parts = zip(np.split(x, groups, 1), np.split(weight, groups), biases, strict=True)
    ys, backs = zip(*(function(*part, *options) for part in parts), strict=True)

    def backward(dy):
        found = [back(own) for back, own in zip(backs, np.split(dy, groups, 1), strict=True)]
        axes = {"x": 1, "weight": 0, "bias": 0}
        return {n: np.concatenate([own[n] for own in found], axis) for n, axis in axes.items()}

    return np.concatenate(ys, 1), backward


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    return _in_groups(_convolved, groups, x, weight, bias, stride, padding, dilation)


def _convolved(x, weight, bias, stride, padding, dilation):
    cells, back = _windows(x, weight.shape[2:], stride, padding, 0, dilation)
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


def max_pool2d(x, kernel, stride, padding, oblong=False):
    cells, back = _windows(x, _pair(kernel), stride, padding, -np.inf)
    tied = (cells == cells.max(-1, keepdims=True)).astype(x.dtype)
    return _pooled(cells.max(-1), back, tied / _total(tied))


def avg_pool2d(x, kernel, stride, padding, oblong=False):
    cells, back = _windows(x, _pair(kernel), stride, padding, 0)
    area = cells.shape[-1]
    return _pooled(_total(cells / area)[..., 0], back, np.ones_like(cells) / area)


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


def attention(q, k, v, causal, mask=None, enable_gqa=False, offset=0, window=None, softcap=None):
    group = q.shape[1] // k.shape[1]
    k, v = np.repeat(k, group, 1), np.repeat(v, group, 1)
    behind = offset + np.arange(q.shape[2])[:, None] - np.arange(k.shape[2])
    seen = abs(behind) < (window or math.inf)
    seen = (seen & (behind >= 0) if causal else seen) & (True if mask is None else mask)
    scale = 1 / math.sqrt(q.shape[3])
    scores, slope = _matmul(q, k.mT) * scale, 1
    if softcap:
        capped = np.tanh(scores / softcap)
        scores, slope = softcap * capped, 1 - capped * capped
    p = softmax(np.where(seen, scores, -1e30))[0] * seen
    y = _matmul(p, v)

    def shared(grad):
        return _total(grad.reshape(len(grad), -1, group, *grad.shape[2:]), 2, False)

    def backward(dy):
        dscores = p * (_matmul(dy, v.mT) - _total(dy * y)) * scale * slope
        grads = {"q": _matmul(dscores, k), "k": _matmul(dscores.mT, q), "v": _matmul(p.mT, dy)}
        return grads | {name: shared(grads[name]) for name in "kv"}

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


def cross_entropy(logits, targets, ignore_index=-100, label_smoothing=0.0, reduction="mean"):
    top = logits.max(-1, keepdims=True)
    log_sum = top + np.log(_total(np.exp(logits - top)))
    counted = (targets != ignore_index)[..., None]
    one_hot = (targets[..., None] == np.arange(logits.shape[-1])) & counted
    spread = label_smoothing / logits.shape[-1]
    wanted = (one_hot * (1 - label_smoothing) + counted * spread).astype(logits.dtype)
    losses = _total(np.where(wanted > 0, log_sum - logits, 0) * wanted, keepdims=False)
    gradient = softmax(logits)[0] * counted - wanted
    if reduction == "none":
        return losses, lambda dy: {"logits": dy[..., None] * gradient}
    divisor = int(counted.sum()) if reduction == "mean" else 1
    return _total(losses.ravel())[0] / divisor, lambda dy: {"logits": dy * gradient / divisor}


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


def silu(x):
    s = sigmoid(x)[0]
    return x * s, lambda dy: {"x": dy * (s + x * s * (1 - s))}


def leaky_relu(x, negative_slope):
    y = np.maximum(x, 0) + negative_slope * np.minimum(x, 0)
    return y, lambda dy: {"x": np.where(x >= 0, dy, negative_slope * dy)}


def elu(x, alpha):
    y = np.where(x > 0, x, alpha * (np.exp(np.minimum(x, 0)) - 1))
    return y, lambda dy: {"x": dy * np.where(x > 0, 1, y + alpha)}


def selu(x):
    y, back = elu(x, 1.6732632423543772)
    factor = 1.0507009873554805
    return factor * y, lambda dy: back(factor * dy)


def softplus(x, beta, threshold):
    z = beta * x
    smooth = (np.maximum(z, 0) + np.log(1 + np.exp(-abs(z)))) / beta
    is_linear = z > threshold
    return np.where(is_linear, x, smooth), lambda dy: {
        "x": np.where(is_linear, dy, dy * sigmoid(z)[0])
    }


def _gated(activation, x):
    gate, value = np.split(x, 2, -1)
    opened, back = activation(gate)
    return opened * value, lambda dy: {
        "x": np.concatenate([back(dy * value)["x"], dy * opened], -1)
    }


def swiglu(x):
    return _gated(silu, x)


def geglu(x):
    return _gated(gelu, x)


def _log_softmax(x):
    peak = x.max(-1, keepdims=True)
    y = x - (peak + np.log(_total(np.exp(x - peak))))
    return y, lambda dy: {"x": dy - np.exp(y) * _total(dy)}


def log_softmax(x, dim):
    return _along(dim, _log_softmax, x)


def group_norm(x, num_groups, weight=None, bias=None, eps=1e-5, affine=True):
    weight, bias = (own[:, None, None] for own in _or_neutral(x, 1, weight, bias))
    rows, _, _, back = _standardized(x.reshape(len(x), num_groups, -1), eps)
    x_hat = rows.reshape(x.shape)

    def backward(dy):
        return {
            "x": back((dy * weight).reshape(rows.shape)).reshape(x.shape),
            "weight": _total_of_rows(np.moveaxis(dy * x_hat, 1, -1)),
            "bias": _total_of_rows(np.moveaxis(dy, 1, -1)),
        }

    return x_hat * weight + bias, backward


def _spread_out(x, weight, bias, stride, padding, extra, dilation):
    """Each pixel adds its multiple of the kernel to the output."""
    sides = zip(x.shape[2:], weight.shape[2:], _pair(padding), _pair(extra), strict=True)
    size = [(n - 1) * stride + (taps - 1) * dilation + 1 - 2 * p + e for n, taps, p, e in sides]
    blank = np.zeros((len(x), weight.shape[1], *size), x.dtype)
    cells, scatter = _windows(blank, weight.shape[2:], stride, padding, 0, dilation)
    parts, dense = linear(x.transpose(0, 2, 3, 1), weight.reshape(len(weight), -1).T)
    # With a dilation, the extra rows may hold windows that no pixel belongs to.
    used = np.s_[:, : x.shape[2], : x.shape[3]]
    cells = np.zeros(cells.shape, x.dtype)
    cells[used] = parts.reshape(cells[used].shape)

    def backward(dy):
        dcells = _windows(dy, weight.shape[2:], stride, padding, 0, dilation)[0][used]
        grads = dense(dcells.reshape(parts.shape))
        return {
            "x": grads["x"].transpose(0, 3, 1, 2),
            "weight": grads["weight"].T.reshape(weight.shape),
            "bias": _total_of_rows(dy.transpose(0, 2, 3, 1)),
        }

    return scatter(cells) + (0 if bias is None else bias[:, None, None]), backward


def conv_transpose2d(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    options = stride, padding, output_padding, dilation
    return _in_groups(_spread_out, groups, x, weight, bias, *options)


def _as_one_row(function, x, weight, *others):
    y, back = function(x[:, :, None], weight[:, :, None], *others)

    def backward(dy):
        grads = back(dy[:, :, None])
        return grads | {name: grads[name][:, :, 0] for name in ("x", "weight")}

    return y[:, :, 0], backward


def conv1d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    return _as_one_row(conv2d, x, weight, bias, stride, (0, padding), dilation, groups)


def conv_transpose1d(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    options = stride, (0, padding), (0, output_padding), groups, dilation
    return _as_one_row(conv_transpose2d, x, weight, bias, *options)


def _stretched(x, axis, factor, mode, align_corners):
    """Along one axis: each new pixel is a mix of the old ones on either side of it."""
    rows = np.moveaxis(x, axis, 0)
    last, new = len(rows) - 1, np.arange(len(rows) * factor, dtype=x.dtype)
    if mode == "nearest":
        place = new // factor
    elif align_corners:
        place = new * last / max(len(new) - 1, 1)
    else:
        place = np.maximum((new + 0.5) / factor - 0.5, 0)
    before = place.astype(int)
    after, share = np.minimum(before + 1, last), (place - np.floor(place))[:, None, None, None]

    def back(dy):
        drows, dx = np.moveaxis(dy, axis, 0), np.zeros_like(rows)
        np.add.at(dx, before, drows * (1 - share))
        np.add.at(dx, after, drows * share)
        return np.moveaxis(dx, 0, axis)

    return np.moveaxis(rows[before] + share * (rows[after] - rows[before]), 0, axis), back


def upsample(x, scale_factor, mode, align_corners):
    taller, back_down = _stretched(x, 2, scale_factor, mode, align_corners)
    y, back_across = _stretched(taller, 3, scale_factor, mode, align_corners)
    return y, lambda dy: {"x": back_down(back_across(dy))}


def rope(x, base, offset, pairing="halves"):
    length, depth = x.shape[-2:]
    pair = np.arange(depth // 2)
    one, other = (pair, pair + depth // 2) if pairing == "halves" else (2 * pair, 2 * pair + 1)
    position = np.arange(length, dtype=x.dtype)[:, None] + offset
    angle = position / base ** (pair.astype(x.dtype) * 2 / depth)

    def turned(values, by):
        result = np.zeros_like(values)
        result[..., one] = values[..., one] * np.cos(by) - values[..., other] * np.sin(by)
        result[..., other] = values[..., one] * np.sin(by) + values[..., other] * np.cos(by)
        return result

    return turned(x, angle), lambda dy: {"x": turned(dy, -angle)}


def _unrolled(cell, x, weight_ih, weight_hh, bias_ih, bias_hh, h0, c0=None):
    """`cell(from_x, from_h, h, c)` gives the new h and c, and a way back to all four of those."""
    zeros = np.zeros((len(x), weight_hh.shape[1]), x.dtype)
    h, c = (zeros if own is None else own for own in (h0, c0))
    outputs, backs = [], []
    for t in range(x.shape[1]):
        from_x, x_back = linear(x[:, t], weight_ih, bias_ih)
        from_h, h_back = linear(h, weight_hh, bias_hh)
        h, c, cell_back = cell(from_x, from_h, h, c)
        outputs.append(h)
        backs.append((x_back, h_back, cell_back))

    def backward(dy):
        dx, dh, dc, grads = np.zeros_like(x), zeros, zeros, {}
        for t, (x_back, h_back, cell_back) in reversed(list(enumerate(backs))):
            dfrom_x, dfrom_h, direct, dc = cell_back(dy[:, t] + dh, dc)
            parts = {"ih": x_back(dfrom_x), "hh": h_back(dfrom_h)}
            dx[:, t], dh = parts["ih"]["x"], parts["hh"]["x"] + direct
            for side, kind in itertools.product(parts, ("weight", "bias")):
                grads[f"{kind}_{side}"] = grads.get(f"{kind}_{side}", 0) + parts[side][kind]
        return {"x": dx, **grads, "h0": dh} | ({} if c0 is None else {"c0": dc})

    return np.stack(outputs, 1), backward


def rnn(x, weight_ih, weight_hh, bias_ih, bias_hh, h0=None, nonlinearity="tanh"):
    def cell(from_x, from_h, h, c):
        new, back = (tanh if nonlinearity == "tanh" else relu)(from_x + from_h)
        return new, c, lambda dh, dc: (back(dh)["x"], back(dh)["x"], 0, dc)

    return _unrolled(cell, x, weight_ih, weight_hh, bias_ih, bias_hh, h0)


def gru(x, weight_ih, weight_hh, bias_ih, bias_hh, h0=None):
    def cell(from_x, from_h, h, c):
        (x_r, x_z, x_n), (h_r, h_z, h_n) = np.split(from_x, 3, 1), np.split(from_h, 3, 1)
        r, z = sigmoid(x_r + h_r)[0], sigmoid(x_z + h_z)[0]
        n = np.tanh(x_n + r * h_n)

        def back(dh, dc):
            dn = dh * (1 - z) * (1 - n * n)
            dr, dz = dn * h_n * r * (1 - r), dh * (h - n) * z * (1 - z)
            return np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r]), dh * z, dc

        return n + z * (h - n), c, back

    return _unrolled(cell, x, weight_ih, weight_hh, bias_ih, bias_hh, h0)


def lstm(x, weight_ih, weight_hh, bias_ih, bias_hh, h0=None, c0=None):
    def cell(from_x, from_h, h, c):
        i, f, g, o = np.split(from_x + from_h, 4, 1)
        i, f, g, o = sigmoid(i)[0], sigmoid(f)[0], np.tanh(g), sigmoid(o)[0]
        kept = f * c + i * g
        shown = np.tanh(kept)

        def back(dh, dc):
            dkept = dc + dh * o * (1 - shown * shown)
            di, df = dkept * g * i * (1 - i), dkept * c * f * (1 - f)
            dgates = np.hstack([di, df, dkept * i * (1 - g * g), dh * shown * o * (1 - o)])
            return dgates, dgates, 0, dkept * f

        return o * shown, kept, back

    return _unrolled(cell, x, weight_ih, weight_hh, bias_ih, bias_hh, h0, c0)


def _stepper(params, weight_decay, update):
    """`update(g, state)` gives a parameter's step, and changes that parameter's state."""
    states = [collections.defaultdict(int) for _ in params]

    def step(grads):
        for param, grad, state in zip(params, grads, states, strict=True):
            param -= update(grad + weight_decay * param, state)
        return {"params": params}

    return step


def rmsprop(params, lr, alpha=0.99, eps=1e-8, weight_decay=0.0, momentum=0.0, centered=False):
    alpha = params[0].dtype.type(alpha)

    def update(g, s):
        s["square"] = alpha * s["square"] + (1 - alpha) * g * g
        s["mean"] = alpha * s["mean"] + (1 - alpha) * g
        variance = s["square"] - s["mean"] * s["mean"] if centered else s["square"]
        s["velocity"] = momentum * s["velocity"] + lr * g / (np.sqrt(variance) + eps)
        return s["velocity"]

    return _stepper(params, weight_decay, update)


def adagrad(params, lr, lr_decay=0.0, weight_decay=0.0, initial_accumulator_value=0.0, eps=1e-10):
    def update(g, s):
        rate = lr / (1 + s["steps"] * lr_decay)
        s["sum"], s["steps"] = s["sum"] + g * g, s["steps"] + 1
        return rate * g / (np.sqrt(initial_accumulator_value + s["sum"]) + eps)

    return _stepper(params, weight_decay, update)


def adadelta(params, lr, rho=0.9, eps=1e-6, weight_decay=0.0):
    rho = params[0].dtype.type(rho)

    def update(g, s):
        s["square"] = rho * s["square"] + (1 - rho) * g * g
        delta = g * np.sqrt((s["moves"] + eps) / (s["square"] + eps))
        s["moves"] = rho * s["moves"] + (1 - rho) * delta * delta
        return lr * delta

    return _stepper(params, weight_decay, update)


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
        state = update([grads[name] for name in trained])
        moments = {key: dict(zip(trained, state[key], strict=True)) for key in "mv" if key in state}
        return {"loss": value, "grads": grads, "params": params, **moments}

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
