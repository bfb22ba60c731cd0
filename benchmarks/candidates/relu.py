"""A small operator, for the benchmarks that are about the runner rather than the kernel."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()


def get_inputs():
    return [torch.randn(64, 64)]


def get_init_inputs():
    return []
