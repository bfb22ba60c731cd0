"""Builds packages straight from files, with no run and no approval."""

import itertools
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch

from gpu_runner.contracts import Device, OperatorSpec, Target
from gpu_runner.judge.survey import survey
from gpu_runner.plan import parse_plan, variants
from gpu_runner.runner import Runner
from search.export.contents import Tuned, package_files

CASES = Path(__file__).parent / "cases"
_numbers = itertools.count()


@cache
def device_of(target):
    if target is Target.CPU:
        with Runner(target) as runner:
            return runner.environment.device
    card = torch.cuda.get_device_properties(0)  # a runner would take seconds of GPU time to say the same
    return Device(
        target=target,
        name=card.name,
        arch=f"sm_{card.major}{card.minor}",
        sm_count=card.multi_processor_count,
        shared_bytes_per_block=card.shared_memory_per_block_optin,
    )


def tune(operator, kernel, device, overrides):
    """With the kernel's default tuning values."""
    signature = _signature(operator, tuple(overrides.items()))
    return Tuned(overrides, signature, variants(parse_plan(kernel.read_text()), signature, device)[0])


@cache
def _signature(operator, overrides):
    return survey(
        OperatorSpec(name="", source=operator.read_text(), overrides=dict(overrides)), 2**32
    ).signature


def write_package(folder, operator, kernel, device, sizes=({},), name=""):
    """Returns the package's name: by default a new one, since operators cannot be registered twice."""
    name = name or f"kw_case_{next(_numbers)}"
    tunings = [tune(operator, kernel, device, overrides) for overrides in sizes]
    for path, content in package_files(
        name, operator.read_text(), kernel.read_text(), device, tunings
    ).items():
        (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / name / path).write_bytes(content)
    return name


def load_package(folder, operator, kernel, sizes=({},)):
    device = device_of(Target.CUDA if kernel.suffix == ".cu" else Target.CPU)
    name = write_package(folder, operator, kernel, device, sizes)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return import_module(name)
