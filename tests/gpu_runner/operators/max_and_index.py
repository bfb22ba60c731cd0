import torch


class Model(torch.nn.Module):
    def forward(self, x, mask, scale):
        return (x * scale).masked_fill(mask, -1e30).max(dim=1)


def get_inputs():
    return [torch.rand(64, 100), torch.rand(64, 100) > torch.rand(64, 100), 0.5]


def get_init_inputs():
    return []
