"""What a user of an exported softmax does, run where only the package and torch can be imported."""

import importlib.util
import sys

import torch
from kw_softmax import FallbackError, ModelNew, set_strict

for name in ("kernelweb", "search", "gpu_runner"):
    assert importlib.util.find_spec(name) is None, name
device = sys.argv[1]
set_strict()
model = ModelNew().to(device)
for shape in [(6, 1024), (3, 4096)]:
    x = torch.randn(shape, device=device)
    torch.testing.assert_close(model(x), torch.softmax(x, dim=1), rtol=1e-5, atol=0)
try:
    model(torch.randn(2, 1024, device=device))
except FallbackError as error:
    print(error)
assert not {"django", "pydantic", "pycuda"} & set(sys.modules)
