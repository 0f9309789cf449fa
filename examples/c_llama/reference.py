"""A tiny Llama in PyTorch, as the reference for llama.c."""

import torch
import torch.nn.functional as F
from torch import nn

import backcheck

VOCAB, WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS = 50, 32, 48, 2, 4, 2
HEAD = WIDTH // HEADS


def rope(x):
    """Turns feature i of each head with feature i + HEAD / 2. x is [B, heads, T, HEAD]."""
    angle = torch.arange(x.shape[2])[:, None] * 10000 ** (-torch.arange(0, HEAD, 2) / HEAD)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1)


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.wq, self.wo = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.wk, self.wv = linear(WIDTH, KV_HEADS * HEAD), linear(WIDTH, KV_HEADS * HEAD)

    def forward(self, x):
        q, k, v = (
            w(x).unflatten(-1, (-1, HEAD)).transpose(1, 2) for w in (self.wq, self.wk, self.wv)
        )
        y = F.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True, enable_gqa=True)
        return self.wo(y.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(WIDTH, 1e-5), Attention()
        self.mlp_norm, self.mlp = nn.RMSNorm(WIDTH, 1e-5), FeedForward()

    def forward(self, x):
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, WIDTH)
        self.layers = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm, self.head = nn.RMSNorm(WIDTH, 1e-5), linear(WIDTH, VOCAB)

    def forward(self, ids):
        return self.head(self.norm(self.layers(self.embedding(ids))))


def example(T=9):
    return (torch.randint(VOCAB, (1, T)),)


llama = backcheck.reference(example, backward=False)(Llama())
