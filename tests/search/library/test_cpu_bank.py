"""The real judge on every cpu kernel of the bank."""

import pytest

from gpu_runner.contracts import Flag, Job, KernelTask, OperatorSpec, Target
from gpu_runner.plan import parse_plan, variants
from gpu_runner.runner import Runner
from search.library import FOLDER

# Sizes that every kernel takes, with rows that do not divide among threads or tiles.
SMALL = {
    "softmax": {"batch_size": 5, "dim": 1024},
    "layernorm": {"batch_size": 3, "features": 4, "height": 32, "width": 32},
    "matmul": {"M": 25, "K": 416, "N": 64},
    "conv2d": {"batch_size": 2, "out_channels": 12, "height": 30, "width": 41},
    "conv2d_relu_maxpool": {"batch_size": 2, "out_channels": 12, "height": 30, "width": 41},
}
CONV = {"batch_size": 1, "in_channels": 1, "out_channels": 19}
AWKWARD = [
    ("softmax/vector_exp", {"batch_size": 3, "dim": 1031}),
    ("softmax/vector_exp", {"batch_size": 1, "dim": 3}),
    ("layernorm/two_pass", {"batch_size": 1, "features": 7, "height": 13, "width": 17}),
    ("matmul/row_updates", {"M": 1, "K": 11, "N": 3}),
    ("matmul/packed_panels", {"M": 101, "K": 389, "N": 141}),
    ("conv2d/channel_vectors", CONV | {"height": 7, "width": 34}),
    ("conv2d_relu_maxpool/channel_vectors", CONV | {"height": 15, "width": 37}),
]


@pytest.fixture(scope="module")
def runner():
    with Runner(Target.CPU) as runner:
        yield runner


def faults(runner, operator, sizes, paths):
    source = (FOLDER / "operators" / f"{operator}.py").read_text()
    spec = OperatorSpec(
        name=operator, source=source, overrides={name: str(size) for name, size in sizes.items()}
    )
    admission = runner.admit(spec)
    assert admission.status == "ok", admission.message
    tasks = []
    for path in paths:
        default = variants(parse_plan(path.read_text()), admission.signature, runner.environment.device)[0]
        tasks.append(KernelTask(id=path.name, source=path.read_text(), params=default, trusted=True))
    result = runner.run(Job(id="bank", target=Target.CPU, operator=spec, admission=admission, kernels=tasks))
    assert len(result.verdicts) == len(paths) > 0, result.error
    return {
        verdict.kernel_id: (verdict.message, verdict.flags)
        for verdict in result.verdicts
        if verdict.status != "ok" or Flag.SWALLOWS_NAN in verdict.flags
    }


@pytest.mark.parametrize("operator", sorted({path.parent.name for path in FOLDER.glob("bank/*/*.cpp")}))
def test_every_kernel_meets_fp32_and_passes_nan_on(runner, operator):
    assert faults(runner, operator, SMALL[operator], sorted(FOLDER.glob(f"bank/{operator}/*.cpp"))) == {}


@pytest.mark.parametrize(("kernel", "sizes"), AWKWARD)
def test_each_operator_has_a_kernel_for_awkward_sizes(runner, kernel, sizes):
    assert faults(runner, kernel.partition("/")[0], sizes, [FOLDER / "bank" / f"{kernel}.cpp"]) == {}
