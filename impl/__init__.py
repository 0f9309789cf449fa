"""A neural network engine in NumPy, with every backward pass written by hand."""

from backcheck.common.errors import InputError
from backcheck.impl.initializers import glorot, he
from backcheck.impl.layers.activations import GELU, ReLU, Sigmoid, SiLU, Softmax, SwiGLU, Tanh
from backcheck.impl.layers.attention import Attention
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.layers.containers import Residual, Sequential
from backcheck.impl.layers.conv import Conv2D
from backcheck.impl.layers.dropout import Dropout
from backcheck.impl.layers.embedding import Embedding
from backcheck.impl.layers.linear import Linear
from backcheck.impl.layers.multi_head import MultiHeadAttention
from backcheck.impl.layers.norms import BatchNorm, LayerNorm, RMSNorm
from backcheck.impl.layers.pooling import AvgPool, Flatten, MaxPool, MeanPool
from backcheck.impl.layers.positions import (
    LearnedPositions,
    SinusoidalPositions,
    sinusoidal_positions,
)
from backcheck.impl.layers.rope import RoPE
from backcheck.impl.losses import MAE, MSE, BCEWithLogits, CrossEntropy, Loss
from backcheck.impl.lsuv import lsuv
from backcheck.impl.metrics import Accuracy
from backcheck.impl.models.classifiers import cnn, mlp
from backcheck.impl.models.decoder import Decoder, DecoderConfig
from backcheck.impl.models.encoder import Encoder
from backcheck.impl.optimizers import SGD, Adam, AdamW, Optimizer, clip_grad_norm
from backcheck.impl.parameter import Parameter
from backcheck.impl.schedule import warmup_cosine
from backcheck.impl.step import TrainStep
from backcheck.impl.weights_bin import load_weights_bin, save_weights_bin

__all__ = [
    "GELU",
    "MAE",
    "MSE",
    "SGD",
    "Accuracy",
    "Adam",
    "AdamW",
    "Attention",
    "AvgPool",
    "BCEWithLogits",
    "BatchNorm",
    "Conv2D",
    "CrossEntropy",
    "Decoder",
    "DecoderConfig",
    "Dropout",
    "Embedding",
    "Encoder",
    "Flatten",
    "InputError",
    "KeyValueCache",
    "Layer",
    "LayerNorm",
    "LearnedPositions",
    "Linear",
    "Loss",
    "MaxPool",
    "MeanPool",
    "MultiHeadAttention",
    "Optimizer",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Residual",
    "RoPE",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SinusoidalPositions",
    "Softmax",
    "SwiGLU",
    "Tanh",
    "TrainStep",
    "clip_grad_norm",
    "cnn",
    "glorot",
    "he",
    "load_weights_bin",
    "lsuv",
    "mlp",
    "save_weights_bin",
    "sinusoidal_positions",
    "warmup_cosine",
]
