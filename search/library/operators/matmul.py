"""The product of two fp32 matrices."""

import torch
from torch import nn

M = 4096
K = 4096
N = 4096

CPU_SIZES = {"M": 384, "K": 384, "N": 384}


class Model(nn.Module):
    def forward(self, A, B):
        return torch.matmul(A, B)


def get_inputs():
    return [torch.randn(M, K), torch.randn(K, N)]


def get_init_inputs():
    return []
