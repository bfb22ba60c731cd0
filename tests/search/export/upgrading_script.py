"""Uses a pickled model and a compiled call, both of which an earlier version of the package may have left."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kw_affine
import torch
from torch.testing import assert_close

kw_affine.set_strict()
torch.set_grad_enabled(False)
saved = Path(sys.argv[1])
if not saved.exists():
    torch.save(kw_affine.ModelNew(128).eval(), saved)
model, x = torch.load(saved, weights_only=False), torch.randn(64, 128)
expected = kw_affine.original_0.Model.forward(model, x, 0.5)
compiled = torch.compile(lambda x, bias: kw_affine.forward(x, 0.5, [bias]), fullgraph=True)
with ThreadPoolExecutor(1) as pool:  # as a server would
    served = pool.submit(compiled, x, model.steps[1].bias.detach()).result()
for result in (model(x, 0.5), served):
    assert_close(result, expected, rtol=1e-4, atol=1e-4)
