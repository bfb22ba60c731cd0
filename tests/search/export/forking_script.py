"""Uses the affine package that is named, in this process and in a DataLoader's workers."""

import ctypes
import sys
from importlib import import_module

import torch
from torch.utils.data import DataLoader


@torch.no_grad()
def is_right(batch=None):
    package = import_module(sys.argv[1])
    model, x = package.ModelNew(128).eval(), torch.randn(64, 128)
    return torch.allclose(model(x, 0.5)[1], package.original_0.Model.forward(model, x, 0.5)[1], atol=1e-3)


def in_a_worker():
    [answer] = DataLoader([0], collate_fn=is_right, num_workers=1, timeout=60, multiprocessing_context="fork")
    return answer


def start_a_team():
    openmp = ctypes.CDLL("libgomp.so.1")
    dynamic = openmp.omp_get_dynamic()
    openmp.omp_set_dynamic(0)
    torch.ones(2**20).exp()
    openmp.omp_set_dynamic(dynamic)


start_a_team()
print("imported after the fork:", in_a_worker())
print("parent:", is_right())
print("imported before it:", in_a_worker())
