"""Arguments that are neither tensors nor numbers, a plain tensor, .item(), .cuda() and a nested result."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
        self.step = torch.tensor(3.0).item()

    def forward(self, x, mode, mask):
        y = x * self.gain + (self.step if mode == "up" else -self.step)
        return {"y": y if mask is None else y * mask, "rest": [None, (x > 0).sum()]}


def get_inputs():
    return [torch.randn(10).cuda(), "up", None]


def get_init_inputs():
    return [torch.randn(10)]
