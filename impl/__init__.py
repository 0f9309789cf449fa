"""A neural network engine in NumPy, with every backward pass written by hand."""

from impl.errors import InputError
from impl.initializers import glorot, he
from impl.layers.activations import GELU, ReLU, Sigmoid, Softmax, Tanh
from impl.layers.attention import Attention, MultiHeadAttention
from impl.layers.base import Layer
from impl.layers.cache import KeyValueCache
from impl.layers.containers import Residual, Sequential
from impl.layers.conv import Conv2D
from impl.layers.dropout import Dropout
from impl.layers.embedding import Embedding
from impl.layers.linear import Linear
from impl.layers.norms import BatchNorm, LayerNorm, RMSNorm
from impl.layers.pooling import AvgPool, Flatten, MaxPool, MeanPool
from impl.layers.positions import LearnedPositions, SinusoidalPositions, sinusoidal_positions
from impl.losses import MAE, MSE, BCEWithLogits, CrossEntropy, Loss
from impl.lsuv import lsuv
from impl.metrics import Accuracy
from impl.models.classifiers import cnn, mlp
from impl.models.decoder import Decoder, DecoderConfig
from impl.models.encoder import Encoder
from impl.optimizers import SGD, Adam, AdamW, Optimizer, clip_grad_norm
from impl.parameter import Parameter
from impl.schedule import warmup_cosine
from impl.step import TrainStep
from impl.weights_bin import load_weights_bin, save_weights_bin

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
    "Sequential",
    "Sigmoid",
    "SinusoidalPositions",
    "Softmax",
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
