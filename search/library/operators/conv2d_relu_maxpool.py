"""AlexNet's first block: an 11×11 convolution (stride 4, padding 2), ReLU and a 3×3 max-pool (stride 2)."""

import torch
from torch import nn

batch_size = 100
in_channels = 3
out_channels = 96
height = 224
width = 224

CPU_SIZES = {"batch_size": 2}


class Model(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, kernel_size=11, stride=4, padding=2)

    def forward(self, x):
        return nn.functional.max_pool2d(torch.relu(self.conv1(x)), kernel_size=3, stride=2)


def get_inputs():
    return [torch.randn(batch_size, in_channels, height, width)]


def get_init_inputs():
    return [in_channels, out_channels]
