"""A two-layer perceptron in fp16: Linear, ReLU, Linear, then LayerNorm."""

import torch
from torch import nn

batch_size = 65536
features = 128
hidden = 512

CPU_SIZES = {"batch_size": 128}


class Model(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.fc1 = nn.Linear(features, hidden, dtype=torch.float16)
        self.fc2 = nn.Linear(hidden, features, dtype=torch.float16)
        self.ln = nn.LayerNorm(features, dtype=torch.float16)

    def forward(self, x):
        return self.ln(self.fc2(torch.relu(self.fc1(x))))


def get_inputs():
    return [torch.randn(batch_size, features, dtype=torch.float16)]


def get_init_inputs():
    return [features, hidden]
