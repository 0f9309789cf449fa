"""Choices on which right engines differ. backcheck.toml declares them; the first is PyTorch's."""

import math
from dataclasses import dataclass
from typing import Any

from backcheck.oracle.precision import FUNCTION_ERROR

LARGEST_EPS = 0.1


@dataclass(frozen=True)
class Convention:
    meaning: str
    choices: tuple[Any, ...]  # of a number: the usual ones
    limits: tuple[float, float] | None = None  # of a number; beyond them a wrong engine could pass
    default_of: str | None = None  # the option whose default it sets
    loosens: bool = False  # with any other choice than the first, less is checked

    @property
    def default(self) -> Any:
        return self.choices[0]


def eps_default(meaning: str, *usual: float) -> Convention:
    return Convention(meaning, usual, limits=(0, LARGEST_EPS), default_of="eps")


# These apply to the operations that name them.
FORMULAS = {
    "weight_layout": Convention("the axes of a linear or attention weight", ("out_in", "in_out")),
    "image_layout": Convention("the axes of a batch of images", ("NCHW", "NHWC")),
    "kernel_layout": Convention("the axes of a convolution's weight", ("OIHW", "HWIO", "OHWI")),
    "biases": Convention(
        "whether linear layers and convolutions have a bias", ("present", "absent")
    ),
    "targets": Convention(
        "how classes are given to cross-entropy; probabilities adds soft targets to one-hot ones",
        ("indices", "one_hot", "probabilities"),
    ),
    "mask": Convention("what True means in an attention mask", ("true_attends", "true_blocks")),
    "gelu_form": Convention("GELU exactly, or its tanh approximation", ("erf", "tanh")),
    "gate_half": Convention("which half of x is the gate", ("first", "second")),
    "softmax_backward": Convention(
        "fused: softmax passes dy through, because cross-entropy differentiates both",
        ("jacobian", "fused"),
    ),
    "reduction": Convention(
        "how a loss joins its terms; batch_mean divides their sum by the batch size",
        ("mean", "sum", "batch_mean"),
    ),
    "mse_factor": Convention("the factor in front of the squared error", (1.0, 0.5), (1e-3, 1e3)),
    "norm_eps": eps_default("the default eps of the norms", 1e-5, 1e-6, 1e-3, 1e-4, 1e-7, 1e-8),
    "norm_eps_placement": Convention(
        "sqrt(var + eps), or sqrt(var) + eps", ("inside_sqrt", "outside_sqrt")
    ),
    "running_variance": Convention("what batch norm keeps track of", ("unbiased", "biased")),
    "batch_norm_momentum": Convention("which statistic momentum is the weight of", ("new", "old")),
    "avg_pool_padding": Convention("whether padding counts in the mean", ("counted", "excluded")),
    "position_layout": Convention(
        "sines and cosines in turn, or all sines first", ("interleaved", "halves")
    ),
    "rope_pairing": Convention(
        "RoPE turns feature i with i + d/2, or 2i with 2i + 1",
        ("halves", "interleaved"),
        default_of="pairing",
    ),
    "gru_reset": Convention(
        "the reset gate scales W·h + b, or h before the product", ("after", "before")
    ),
    "dropout_scaling": Convention(
        "divide by 1 - p in training, or multiply by it in eval", ("training", "eval")
    ),
    "sgd_momentum": Convention(
        "b = μb + g; b = μb + (1 - μ)g; or Nesterov's look-ahead", ("sum", "average", "nesterov")
    ),
    "adam_eps": eps_default("the default eps of Adam", 1e-8, 1e-7, 1e-6, 1e-5, 1e-9),
    "adam_eps_placement": Convention(
        "sqrt(v̂) + eps; sqrt(v) + eps, corrected afterwards; or sqrt(v̂ + eps)",
        ("after_correction", "before_correction", "inside_sqrt"),
    ),
    "rmsprop_eps": eps_default("the default eps of RMSprop", 1e-8, 1e-7, 1e-6, 1e-5, 1e-10),
    "rmsprop_eps_placement": Convention(
        "sqrt(v) + eps, or sqrt(v + eps)", ("outside_sqrt", "inside_sqrt")
    ),
    "adagrad_eps": eps_default("the default eps of Adagrad", 1e-10, 1e-8, 1e-7, 1e-6),
    "adagrad_eps_placement": Convention(
        "sqrt(sum) + eps, or sqrt(sum + eps)", ("outside_sqrt", "inside_sqrt")
    ),
    "adadelta_eps": eps_default("the default eps of Adadelta", 1e-6, 1e-7, 1e-8, 1e-5),
    "loss_dy": Convention("any: backward of a loss takes another dy than 1", ("one", "any")),
    "eval_backward": Convention(
        "whether there is a backward in eval mode", ("present", "absent"), loosens=True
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

# These apply to every operation.
PRECISION = {
    "dtype": Convention(
        "the type of every float array", ("float32", "float64", "bfloat16", "float16")
    ),
    "intermediates": Convention(
        "the type of the values inside", ("same", "float32", "float16", "bfloat16"), loosens=True
    ),
    "products": Convention(
        "tf32: matrix products round their operands", ("exact", "tf32"), loosens=True
    ),
    "function_error": Convention(
        "the relative error of exp, tanh and the like", (FUNCTION_ERROR,), (0, 0.01), loosens=True
    ),
    "budget_factor": Convention(
        "how much more than usual the algorithm rounds", (1.0,), (0.1, 1000), loosens=True
    ),
}
CONTRACT = {
    "max_input": Convention(
        "the largest value that it is meant for", (math.inf,), (1, math.inf), loosens=True
    ),
    "max_size": Convention(
        "the longest axis that it is meant for", (math.inf,), (32, math.inf), loosens=True
    ),
    "ranks": Convention("2d: it takes only a matrix of rows", ("any", "2d"), loosens=True),
    "strides": Convention(
        "whether it takes arrays that are not contiguous", ("any", "contiguous"), loosens=True
    ),
    "inputs": Convention(
        "whether it modifies its inputs in place", ("unchanged", "overwritten"), loosens=True
    ),
    "results": Convention(
        "reused: a call may overwrite what the last one returned", ("fresh", "reused"), loosens=True
    ),
    "buffers": Convention(
        "any: a program's kernels fill their outputs, whatever was in them", ("zeroed", "any")
    ),
}
EVERYWHERE = PRECISION | CONTRACT
CONVENTIONS = FORMULAS | EVERYWHERE


def toml_line(name: str, value: Any) -> str:
    return f'{name} = "{value}"' if isinstance(value, str) else f"{name} = {value:g}"
