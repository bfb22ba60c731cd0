"""Softmax over each row of a wide matrix."""

import torch
from torch import nn

batch_size = 4096
dim = 65536

CPU_SIZES = {"batch_size": 256, "dim": 8192}


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.randn(batch_size, dim)]


def get_init_inputs():
    return []
