import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return (x.float() * 3 + 1).half()


def get_inputs():
    return [torch.randn(1001, dtype=torch.float16)]


def get_init_inputs():
    return []
