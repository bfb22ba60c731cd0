import torch

size = 48


class Model(torch.nn.Module):
    def forward(self, A, B):
        return A @ B


def get_inputs():
    B = torch.rand(size, size)
    return [torch.triu(torch.rand(size, size)), (B + B.T) / 2]


def get_init_inputs():
    return []
