import torch

rows, columns = 64, 256


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
