"""LayerNorm over the last three dimensions of a batch of feature maps."""

import torch
from torch import nn

batch_size = 16
features = 64
height = 256
width = 256

CPU_SIZES = {"features": 32, "height": 64, "width": 64}


class Model(nn.Module):
    def __init__(self, normalized_shape):
        super().__init__()
        self.ln = nn.LayerNorm(normalized_shape)

    def forward(self, x):
        return self.ln(x)


def get_inputs():
    return [torch.randn(batch_size, features, height, width)]


def get_init_inputs():
    return [(features, height, width)]
