"""The bank's CUDA kernels compile for their chips anywhere, and are right and race-free on a GPU."""

import re
from functools import cache

import pytest

from gpu_runner.compiling import compile_all, nominal_device
from gpu_runner.contracts import Job, KernelTask, OperatorSpec, Precision, Stage, Target
from gpu_runner.plan import PlanError, parse_plan, resolve, variants
from gpu_runner.runner import Runner
from search.library import FOLDER, builtin_sources
from tests.gpu_runner.kit import Judge

OPERATORS = sorted(builtin_sources())
KERNELS = sorted((FOLDER / "bank").glob("*/*.cu"))
L40S_SHARED_BYTES = 99 * 1024
CONVOLUTIONS = {
    "tiny": {"batch_size": 1, "in_channels": 1, "out_channels": 2, "height": 15, "width": 19},
    "odd": {"batch_size": 3, "in_channels": 5, "out_channels": 37, "height": 83, "width": 101},
    "small": {"batch_size": 3, "height": 35, "width": 140},
}
PRODUCTS = {
    "tiny": {"M": 5, "K": 3, "N": 7},
    "odd": {"M": 131, "K": 301, "N": 259},
    "small": {"M": 256, "K": 320, "N": 256},
}
# Every kernel of an operator takes its small sizes, or else its round ones.
SIZES = {
    "softmax": {
        "tiny": {"batch_size": 2, "dim": 3},
        "odd": {"batch_size": 7, "dim": 40009},
        "small": {"batch_size": 5, "dim": 50004},
    },
    "layernorm": {
        "tiny": {"batch_size": 1, "features": 1, "height": 1, "width": 5},
        "odd": {"batch_size": 11, "features": 7, "height": 33, "width": 31},
        "small": {"batch_size": 3, "features": 4, "height": 33, "width": 61},
        "round": {"batch_size": 3, "features": 3, "height": 128, "width": 256},
    },
    "matmul": PRODUCTS,
    "matmul_fp16": PRODUCTS,
    "conv2d": CONVOLUTIONS,
    "conv2d_relu_maxpool": CONVOLUTIONS,
    "attention": {
        "tiny": {"batch_size": 1, "heads": 1, "sequence_length": 5, "head_dim": 3},
        "odd": {"batch_size": 1, "heads": 3, "sequence_length": 131, "head_dim": 37},
        "small": {"batch_size": 1, "heads": 2, "sequence_length": 256, "head_dim": 128},
    },
    "fused_mlp": {
        "tiny": {"batch_size": 3, "features": 5, "hidden": 7},
        "odd": {"batch_size": 131, "features": 37, "hidden": 75},
        "small": {"batch_size": 256, "features": 128, "hidden": 512},
    },
}


def label(path):
    return f"{path.parent.name}/{path.stem}"


def spec(operator, size=None):
    overrides = {name: repr(value) for name, value in SIZES[operator].get(size, {}).items()}
    return OperatorSpec(name=operator, source=builtin_sources()[operator], overrides=overrides)


def modest_sizes(path):
    return [size for size in SIZES[path.parent.name] if size != "tiny"]


def kernels(operator):
    return [path for path in KERNELS if path.parent.name == operator]


def plan(path):
    return parse_plan(path.read_text())


def default_tuning(path, signature, device):
    """None if the kernel does not fit."""
    try:
        return variants(plan(path), signature, device)[0]
    except PlanError:
        return None


def judged(judge, path, sizes, stage):
    """The verdict in the kernel's own class, at the first of `sizes` that it takes; None if it takes none."""
    source = path.read_text()
    precision = Precision(re.search(r"^// precision: (\w+)", source, re.MULTILINE)[1])
    runner = judge.runner
    for size in sizes:
        operator = spec(path.parent.name, size)
        params = default_tuning(path, runner.signature(operator, Target.CUDA), runner.environment.device)
        if params is None:
            continue
        admission = judge.admit(operator, precision)
        assert admission.status == "ok", admission.message
        task = KernelTask(source=source, params=params)
        job = Job(id="test", target=Target.CUDA, operator=operator, stage=stage, kernels=[task])
        [verdict] = runner.verdicts(job, admission)
        return verdict
    return None


@pytest.fixture(scope="module")
def signature():
    with Runner(Target.CPU) as runner:
        yield cache(lambda operator, size=None: runner.signature(spec(operator, size), Target.CUDA))


@pytest.fixture(scope="module")
def judge():
    with Runner(Target.CUDA) as runner:
        yield Judge(runner)


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_kernel_for_one_chip_compiles_for_it(operator, signature):
    targeted = [(path, arch) for path in kernels(operator) for arch in plan(path).arch]
    assert targeted
    for path, arch in targeted:
        [report] = compile_all([path.read_text()], signature(operator), nominal_device(arch))
        assert report.status == "ok", f"{path.name}: {report.message}"


@pytest.mark.parametrize("arch", ["sm_80", "sm_89"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_portable_kernels_compile_within_the_shared_memory_of_an_l40s(operator, arch, signature):
    portable = [path for path in kernels(operator) if not plan(path).arch]
    assert portable
    reports = compile_all([path.read_text() for path in portable], signature(operator), nominal_device(arch))
    for path, report in zip(portable, reports, strict=True):
        assert report.status == "ok", f"{path.name}: {report.message}"
        assert max(each.shared_bytes for each in report.resources) <= L40S_SHARED_BYTES, path.name


@pytest.mark.parametrize("path", [path for path in KERNELS if not plan(path).arch], ids=label)
def test_no_tuning_of_a_portable_kernel_needs_more_shared_memory_than_an_l40s_has(path, signature):
    """Or its figure from a larger card would rest on that card's room."""
    sizes, device = signature(path.parent.name), nominal_device("sm_90a")
    for params in variants(plan(path), sizes, device):
        launches = resolve(plan(path), sizes, device, params).launches
        assert max(launch.shared_bytes for launch in launches) <= L40S_SHARED_BYTES, params


@pytest.mark.parametrize("size", ["tiny", "odd"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_portable_kernel_takes_awkward_sizes(operator, size, signature):
    device = nominal_device("sm_89")
    assert any(
        default_tuning(path, signature(operator, size), device) is not None for path in kernels(operator)
    )


@pytest.mark.parametrize("path", KERNELS, ids=label)
def test_every_kernel_takes_other_sizes_than_the_operators_own(path, signature):
    signatures = [signature(path.parent.name, size) for size in modest_sizes(path)]
    assert any(default_tuning(path, each, nominal_device("sm_90a")) is not None for each in signatures)


@pytest.mark.gpu
@pytest.mark.parametrize("path", KERNELS, ids=label)
def test_a_kernel_is_confirmed_and_passes_the_sanitizer_at_odd_or_small_sizes(path, judge):
    verdict = judged(judge, path, modest_sizes(path), Stage.CONFIRM)
    if verdict is None and plan(path).arch:
        pytest.skip("the kernel is for another chip")
    assert verdict.status == "ok", verdict.message
    assert verdict.sanitizer.status == "clean", verdict.sanitizer.message
    assert "swallows_nan" not in verdict.flags


@pytest.mark.gpu
@pytest.mark.parametrize("path", [path for path in KERNELS if path.stem.endswith("any_size")], ids=label)
def test_an_any_size_kernel_is_right_at_tiny_sizes(path, judge):
    verdict = judged(judge, path, ["tiny"], Stage.SCREEN)
    assert verdict.status == "ok", verdict.message
