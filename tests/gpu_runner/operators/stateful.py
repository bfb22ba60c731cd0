import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(16), torch.nn.ReLU(True))
        self.gain = torch.nn.Parameter(torch.tensor(2.0))
        self.hidden = torch.randn(32, 16)

    def forward(self, x):
        self.hidden = self.hidden + self.net(x.mul_(self.gain))
        return self.hidden.T


def get_inputs():
    return [torch.rand(32, 16)]


def get_init_inputs():
    return []
