"""A seed, objects as arguments, defaults, cached tensors and a constructor that calls."""

import functools

import torch
from torch import nn

torch.manual_seed(42)

_ones = {}


@functools.cache
def zeros(size):
    return torch.zeros(size)


class Config:
    def __init__(self, gain):
        self.gain = gain
        self.root = self


class Shift(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return x + self.step


class Model(nn.Module):
    def __init__(self, config, shift, activation):
        super().__init__()
        self.gain, self.shift, self.activation = config.gain, shift, activation
        self.size = self.forward(torch.zeros(4)).numel()

    def forward(self, x, scale=2, mask=None, *, sign=1):
        y = self.activation(self.shift(x * self.gain)) * scale * sign
        y = y * _ones.setdefault(len(x), torch.ones(len(x))) + zeros(len(x))
        return y if mask is None else y * mask


def scaled_by(factor):
    return lambda x: x * factor


def get_inputs():
    return [torch.randn(10), 2]


def get_init_inputs():
    return [Config(3), Shift(1), scaled_by(5)]
