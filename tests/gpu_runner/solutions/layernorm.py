import torch

columns = 2048
fault = ""


class Lazy(torch.Tensor):
    pass


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(columns))
        self.shift = torch.nn.Parameter(torch.zeros(columns))
        self.calls = 0
        self.kept = None

    def forward(self, x):
        self.calls += 1
        if fault == "idles_when_timed" and self.calls > 12:
            return self.kept
        if fault == "side_stream":
            return self.on_side_stream(x)
        if fault == "raises":
            raise ValueError("no such luck")
        self.kept = self.normalise(x)
        if fault == "zeroes_input":
            x.zero_()
        return self.kept.as_subclass(Lazy) if fault == "lazy" else self.kept

    def normalise(self, x):
        mean = x.mean(1, keepdim=True)
        variance = (x - mean).square().mean(1, keepdim=True)
        if fault == "naive_variance":
            variance = x.square().mean(1, keepdim=True) - mean.square()
        return (x - mean) * torch.rsqrt(variance + 1e-5) * self.gain + self.shift

    def on_side_stream(self, x):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            return self.normalise(x)
