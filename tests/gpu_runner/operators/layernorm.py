import torch

rows, columns = 8, 2048


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ln = torch.nn.LayerNorm(columns)

    def forward(self, x):
        return self.ln(x)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
