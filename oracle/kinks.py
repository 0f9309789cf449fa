"""Where rounding alone can send an engine down another branch than PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.architectures import Node

KINKED = ("relu", "max_pool2d")


def distance_to_kink(node: Node, x: Tensor) -> float:
    """How far the nearest value of the layer's input is from changing a branch.

    Exact zeros and exact ties are no matter of rounding, and do not count.
    """
    if node.op == "relu":
        gaps = x.detach().abs()
    elif node.op == "max_pool2d" and node.options["kernel"] > 1:
        kernel, padding = node.options["kernel"], node.options.get("padding", 0)
        planes = F.pad(x.detach().flatten(0, 1)[:, None], [padding] * 4, value=-math.inf)
        windows = F.unfold(planes, kernel, stride=node.options.get("stride") or kernel)
        best, second = windows.topk(2, dim=1).values.unbind(1)
        gaps = best - second
    else:
        return math.inf
    return torch.where(gaps > 0, gaps, math.inf).min().item()
