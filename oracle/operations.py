"""One function for each operation of the catalogue, under the same name.

Arguments carry the adapter's names. Keyword-only arguments are conventions, under their names in
backcheck.toml, with PyTorch's choice as the default.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(x, weight, bias)


def relu(x: Tensor) -> Tensor:
    return F.relu(x)


def tanh(x: Tensor) -> Tensor:
    return torch.tanh(x)


def sigmoid(x: Tensor) -> Tensor:
    return torch.sigmoid(x)


def gelu(x: Tensor, *, gelu_form: str = "erf") -> Tensor:
    return F.gelu(x, approximate="tanh" if gelu_form == "tanh" else "none")


def gelu_tanh(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def softmax(x: Tensor, *, softmax_backward: str = "jacobian") -> Tensor:
    y = F.softmax(x, dim=-1)
    if softmax_backward == "fused":  # the loss has done the work, so dy passes through
        return y.detach() + (x - x.detach())
    return y


def layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    *,
    norm_eps_placement: str = "inside_sqrt",
) -> Tensor:
    if norm_eps_placement == "outside_sqrt":
        std, mean = torch.std_mean(x, dim=-1, correction=0, keepdim=True)
        return (x - mean) / (std + eps) * weight + bias
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, eps)


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    norm_eps_placement: str = "inside_sqrt",
    running_variance: str = "unbiased",
) -> Tensor:
    """Updates the running statistics in place, as PyTorch does."""
    y = F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    channels_last = x.movedim(1, -1)
    rows = channels_last.flatten(end_dim=-2)  # [values per channel, C]
    if running_variance == "biased" and training and running_var is not None:
        running_var.data -= momentum * rows.detach().var(0) / len(rows)
    if norm_eps_placement == "outside_sqrt":
        var, mean = torch.var_mean(rows, 0, correction=0)
        if not training and running_mean is not None and running_var is not None:
            var, mean = running_var, running_mean
        y = ((channels_last - mean) / (var.sqrt() + eps) * weight + bias).movedim(-1, 1)
    return y


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0
) -> Tensor:
    return F.conv2d(x, weight, bias, stride, padding)


def max_pool2d(x: Tensor, kernel: int, stride: int | None = None, padding: int = 0) -> Tensor:
    return F.max_pool2d(x, kernel, stride or kernel, padding)


def avg_pool2d(
    x: Tensor,
    kernel: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    avg_pool_padding: str = "counted",
) -> Tensor:
    counted = avg_pool_padding == "counted"
    return F.avg_pool2d(x, kernel, stride or kernel, padding, count_include_pad=counted)


def flatten(x: Tensor, *, image_layout: str = "NCHW") -> Tensor:
    return (x.movedim(1, -1) if image_layout == "NHWC" and x.ndim == 4 else x).flatten(1)


def mean_pool(x: Tensor) -> Tensor:
    return x.mean(dim=1)


def residual(x: Tensor, branch: Tensor) -> Tensor:
    return x + branch


def embedding(ids: Tensor, weight: Tensor) -> Tensor:
    return F.embedding(ids, weight)


def learned_positions(x: Tensor, weight: Tensor) -> Tensor:
    return x + F.embedding(torch.arange(x.shape[1]), weight)


def sinusoidal_positions(
    length: int, width: int, dtype: torch.dtype, *, position_layout: str = "interleaved"
) -> Tensor:
    frequency = torch.exp(torch.arange(0, width, 2, dtype=dtype) * (-math.log(10000) / width))
    angle = torch.arange(length, dtype=dtype)[:, None] * frequency
    pairs = torch.stack(
        [angle.sin(), angle.cos()], dim=2 if position_layout == "interleaved" else 1
    )
    return pairs.flatten(1)[:, :width]


def add_positions(x: Tensor, *, position_layout: str = "interleaved") -> Tensor:
    length, width = x.shape[-2:]
    return x + sinusoidal_positions(length, width, x.dtype, position_layout=position_layout)


def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, mask: Tensor | None = None
) -> Tensor:
    if causal and mask is not None:  # PyTorch takes one or the other
        mask, causal = mask.tril(), False
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernels hide their sums from the noise runs
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=causal)


def multi_head_attention(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    wo: Tensor,
    heads: int = 1,
    causal: bool = False,
    bq: Tensor | None = None,
    bk: Tensor | None = None,
    bv: Tensor | None = None,
    bo: Tensor | None = None,
    attend: Callable[..., Tensor] = attention,
) -> Tensor:
    q, k, v = (
        F.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)  # [B, H, T, d]
        for weight, bias in ((wq, bq), (wk, bk), (wv, bv))
    )
    attended = attend(q=q, k=k, v=v, causal=causal, mask=None)
    return F.linear(attended.transpose(1, 2).flatten(2), wo, bo)


def cached_attention(
    x: Tensor, wq: Tensor, wk: Tensor, wv: Tensor, wo: Tensor, heads: int
) -> Tensor:
    """A key/value cache changes the order of the work, and not its result."""
    return multi_head_attention(x, wq, wk, wv, wo, heads, causal=True)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    return losses.sum() / (len(losses) if reduction == "batch_mean" else 1)


def cross_entropy(
    logits: Tensor, targets: Tensor, ignore_index: int = -100, *, reduction: str = "mean"
) -> Tensor:
    rows, targets = logits.flatten(end_dim=-2), targets.flatten()
    losses = F.cross_entropy(rows, targets, ignore_index=ignore_index, reduction="none")
    return reduced(losses[targets != ignore_index], reduction)


def mse(
    prediction: Tensor, target: Tensor, *, reduction: str = "mean", mse_factor: float = 1.0
) -> Tensor:
    return mse_factor * reduced(F.mse_loss(prediction, target, reduction="none"), reduction)


def mae(prediction: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return reduced(F.l1_loss(prediction, target, reduction="none"), reduction)


def bce_with_logits(logits: Tensor, targets: Tensor, *, reduction: str = "mean") -> Tensor:
    return reduced(F.binary_cross_entropy_with_logits(logits, targets, reduction="none"), reduction)


def clip_grad_norm(grads: list[Tensor], max_norm: float, *, clip_eps: float = 1e-6) -> list[Tensor]:
    holders = [torch.zeros_like(grad) for grad in grads]
    for holder, grad in zip(holders, grads, strict=True):
        holder.grad = grad.clone()
    norm = torch.cat([grad.flatten() for grad in grads]).square().sum().sqrt()
    # PyTorch adds 1e-6 to the norm that it is given.
    torch.nn.utils.clip_grads_with_norm_(holders, max_norm, norm + (clip_eps - 1e-6))
    return [holder.grad for holder in holders if holder.grad is not None]


def warmup_cosine(peak: float, warmup: int, total: int, floor: float, dtype: torch.dtype) -> Tensor:
    """The learning rate at steps 0 to total - 1."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=peak)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total - warmup, floor)
    rates = [peak * (step + 1) / warmup for step in range(warmup)]
    for _ in range(total - warmup):
        rates.append(float(decay.get_last_lr()[0]))
        optimizer.step()
        decay.step()
    return torch.tensor(rates, dtype=dtype)


def next_token_probabilities(
    logits: Tensor, temperature: float = 1.0, top_k: int | None = None, top_p: float | None = None
) -> Tensor:
    ranked, order = (logits / temperature).sort(dim=-1, descending=True)
    if top_k is not None:
        ranked[..., top_k:] = -math.inf
    if top_p is not None:
        probabilities = ranked.softmax(-1)
        ranked[probabilities.cumsum(-1) - probabilities >= top_p] = -math.inf
    return torch.zeros_like(logits).scatter(-1, order, ranked.softmax(-1))
