import torch

rows, classes = 64, 10


class Model(torch.nn.Module):
    def forward(self, x, labels):
        return torch.nn.functional.cross_entropy(x, labels)


def get_inputs():
    return [torch.rand(rows, classes), torch.randint(0, classes, (rows,))]


def get_init_inputs():
    return []
