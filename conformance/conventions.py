"""Choices on which right engines differ. backcheck.toml declares them; the first is PyTorch's."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Convention:
    meaning: str
    choices: tuple[Any, ...]
    default_of: str | None = None  # it sets this option's default, and may be any positive number

    @property
    def default(self) -> Any:
        return self.choices[0]


CONVENTIONS = {
    "dtype": Convention("the type of every float array", ("float32", "float64")),
    "weight_layout": Convention("the axes of a linear or attention weight", ("out_in", "in_out")),
    "image_layout": Convention("the axes of a batch of images", ("NCHW", "NHWC")),
    "kernel_layout": Convention("the axes of a convolution's weight", ("OIHW", "HWIO", "OHWI")),
    "biases": Convention("whether linear and conv2d have a bias", ("present", "absent")),
    "targets": Convention("how classes are given to cross-entropy", ("indices", "one_hot")),
    "mask": Convention("what True means in an attention mask", ("true_attends", "true_blocks")),
    "gelu_form": Convention("GELU exactly, or its tanh approximation", ("erf", "tanh")),
    "softmax_backward": Convention(
        "fused: softmax passes dy through, because cross-entropy differentiates both",
        ("jacobian", "fused"),
    ),
    "reduction": Convention(
        "how a loss joins its terms; batch_mean divides their sum by the batch size",
        ("mean", "sum", "batch_mean"),
    ),
    "mse_factor": Convention("the factor in front of the squared error", (1.0, 0.5)),
    "norm_eps": Convention(
        "the default eps of the norms", (1e-5, 1e-6, 1e-3, 1e-4, 1e-7, 1e-8), "eps"
    ),
    "norm_eps_placement": Convention(
        "sqrt(var + eps), or sqrt(var) + eps", ("inside_sqrt", "outside_sqrt")
    ),
    "running_variance": Convention("what batch norm keeps track of", ("unbiased", "biased")),
    "batch_norm_momentum": Convention("which statistic momentum is the weight of", ("new", "old")),
    "avg_pool_padding": Convention("whether padding counts in the mean", ("counted", "excluded")),
    "position_layout": Convention(
        "sines and cosines in turn, or all sines first", ("interleaved", "halves")
    ),
    "dropout_scaling": Convention(
        "divide by 1 - p in training, or multiply by it in eval", ("training", "eval")
    ),
    "sgd_momentum": Convention(
        "b = μb + g; b = μb + (1 - μ)g; or Nesterov's look-ahead", ("sum", "average", "nesterov")
    ),
    "adam_eps": Convention("the default eps of Adam", (1e-8, 1e-7, 1e-6, 1e-5, 1e-9), "eps"),
    "adam_eps_placement": Convention(
        "sqrt(v̂) + eps; sqrt(v) + eps, corrected afterwards; or sqrt(v̂ + eps)",
        ("after_correction", "before_correction", "inside_sqrt"),
    ),
    "inputs": Convention(
        "whether a function modifies its inputs in place", ("unchanged", "overwritten")
    ),
    "gradients": Convention(
        "accumulated: also check that a second backward adds to each parameter's gradient",
        ("overwritten", "accumulated"),
    ),
    "bad_input": Convention(
        "refused: also check that mismatched loss shapes and a batch norm over one value raise",
        ("unchecked", "refused"),
    ),
}
EVERYWHERE = ("dtype", "inputs")  # these apply to every operation

# The order in which an engine holds PyTorch's axes.
AXES = {"in_out": (1, 0), "NHWC": (0, 2, 3, 1), "HWIO": (2, 3, 1, 0), "OHWI": (0, 2, 3, 1)}


def laid_out(array: np.ndarray, layout: str | None, undo: bool = False) -> np.ndarray:
    """From PyTorch's layout to the engine's, or back."""
    if layout == "true_blocks":
        return ~array
    axes = AXES.get(layout or "", ())
    if len(axes) != array.ndim:
        return array
    return array.transpose(np.argsort(axes) if undo and axes else axes)


def toml_line(name: str, value: Any) -> str:
    return f'{name} = "{value}"' if isinstance(value, str) else f"{name} = {value!r}"
