"""A scalar input, a weight under a numbered path, a Dropout, a hidden argument and two outputs."""

import torch
from torch import nn

rows = 64
columns = 128


class Shift(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(columns))

    def forward(self, x):
        return x + self.bias


class Model(nn.Module):
    def __init__(self, columns, offset=1.0):
        super().__init__()
        self.steps = nn.Sequential(nn.Dropout(0.5), Shift(columns))
        self.offset = offset

    def forward(self, x, scale):
        y = self.steps(x * scale) + self.offset
        return y, y.sum(dim=0)


def get_inputs():
    return [torch.randn(rows, columns), 0.5]


def get_init_inputs():
    return [columns]
