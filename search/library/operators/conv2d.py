"""AlexNet's first layer: an 11×11 convolution of RGB images, with stride 4 and padding 2."""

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
        return self.conv1(x)


def get_inputs():
    return [torch.randn(batch_size, in_channels, height, width)]


def get_init_inputs():
    return [in_channels, out_channels]
