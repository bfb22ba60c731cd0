"""Scaled dot-product attention in fp16, with no mask."""

import torch
from torch import nn

batch_size = 4
heads = 32
sequence_length = 4096
head_dim = 128

CPU_SIZES = {"batch_size": 1, "heads": 2, "sequence_length": 256, "head_dim": 64}


class Model(nn.Module):
    def forward(self, Q, K, V):
        return nn.functional.scaled_dot_product_attention(Q, K, V)


def get_inputs():
    shape = (batch_size, heads, sequence_length, head_dim)
    return [torch.randn(shape, dtype=torch.float16) for _ in range(3)]


def get_init_inputs():
    return []
