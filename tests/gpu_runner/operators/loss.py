import torch

size = 2**16


class Model(torch.nn.Module):
    def forward(self, x, target):
        return ((x - target) ** 2).mean()


def get_inputs():
    return [torch.rand(size), torch.rand(size)]


def get_init_inputs():
    return []
