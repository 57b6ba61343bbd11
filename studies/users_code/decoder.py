"""A decoder of 32 layers, in which studies/planted_outputs.py plants its faults."""

import torch
from torch import nn
from torch.nn import functional as F


def product(x, w):
    return x @ w.T


def norm(x):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def in_parts(x, w, width, dtype):
    total = 0
    for a, b in zip(x.split(width, -1), w.split(width, -1), strict=True):
        total = total + (a @ b.T).to(dtype)
    return total.to(x.dtype)


class Block(nn.Module):
    def __init__(self, n):
        super().__init__()
        shapes = {"qkv": (3 * n, n), "out": (n, n), "gate": (3 * n, n), "up": (3 * n, n), "down": (n, 3 * n)}
        for name, shape in shapes.items():
            setattr(self, name, nn.Parameter(torch.randn(shape) / shape[1] ** 0.5))

    def forward(self, x, number):
        q, k, v = product(norm(x), self.qkv).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + product(attend(q, k, v).transpose(1, 2).flatten(2), self.out)
        h = norm(x)
        return x + product(F.silu(product(h, self.gate)) * product(h, self.up), self.down)


class Decoder(nn.Module):
    def __init__(self, n=256):
        super().__init__()
        self.blocks = nn.ModuleList(Block(n) for _ in range(32))

    def forward(self, x):
        for number, block in enumerate(self.blocks):
            x = block(x, number)
        return norm(x)
