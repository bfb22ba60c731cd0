"""The product of two fp16 matrices."""

import torch
from torch import nn

M = 4096
K = 4096
N = 4096

CPU_SIZES = {"M": 128, "K": 128, "N": 128}


class Model(nn.Module):
    def forward(self, A, B):
        return torch.matmul(A, B)


def get_inputs():
    return [torch.randn(M, K, dtype=torch.float16), torch.randn(K, N, dtype=torch.float16)]


def get_init_inputs():
    return []
