"""What only a CUDA package does. test_runtime.py holds what both targets share."""

from contextlib import suppress

import pytest
import torch
from torch.testing import assert_close

from gpu_runner.contracts import OperatorSpec, Target
from gpu_runner.operator_source import effective_overrides
from gpu_runner.plan import PlanError, parse_plan, resolve
from search.library import FOLDER
from tests.search.export.packages import CASES, device_of, load_package, tune

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=["affine.cu", "cooperative.cu", "cluster.cu", "tensor_map.cu"])
def package(request, tmp_path_factory):
    if request.param in ("cluster.cu", "tensor_map.cu") and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    package = load_package(tmp_path_factory.mktemp("site"), CASES / "affine.py", CASES / request.param)
    package.set_strict()
    return package


@pytest.fixture
def model(package):
    return package.ModelNew(128).eval().cuda().requires_grad_(False)


def check(outputs, model, x):
    y = x * 0.5 + model.steps[1].bias + 1
    assert_close(outputs, (y, y.sum(dim=0)), rtol=1e-4, atol=1e-4)


def check_graph(model):
    x = torch.randn(64, 128, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model(x, 0.5)
    for _ in range(3):
        x.normal_()
        graph.replay()
        check(outputs, model, x)


def test_it_gives_pytorchs_answer_on_tensors_at_new_addresses(model):
    for x in [torch.randn(64, 128, device="cuda") for _ in range(3)]:
        check(model(x, 0.5), model, x)


def test_a_cuda_graph_captures_it(model):
    model(torch.zeros(64, 128, device="cuda"), 0.5)
    check_graph(model)


def test_it_launches_on_the_current_stream(model):
    x, later = torch.zeros(64, 128, device="cuda"), torch.randn(64, 128, device="cuda")
    model(x, 0.5)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a launch on any other stream would still see zeros
        x.copy_(later)
        outputs = model(x, 0.5)
    torch.cuda.synchronize()
    check(outputs, model, later)


@pytest.mark.parametrize("package", ["cooperative.cu"], indirect=True)
def test_torch_compiles_own_cuda_graphs_replay_it(package, model, monkeypatch):
    program, calls = package.shapes.cuda.Program, []
    run = program.run
    monkeypatch.setattr(program, "run", lambda *args: (calls.append(args), run(*args)))
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(6):
        x = torch.randn(64, 128, device="cuda")
        check(compiled(x, 0.5), model, x)
    assert 0 < len(calls) < 6


@pytest.mark.parametrize("package", ["affine.cu"], indirect=True)
def test_tensors_on_the_cpu_use_pytorch(package, model):
    with pytest.raises(package.FallbackError, match="one cuda device"):
        model.cpu()(torch.randn(64, 128), 0.5)


def test_a_cuda_graph_captures_even_its_first_call(tmp_path):
    package = load_package(tmp_path, CASES / "affine.py", CASES / "affine.cu")
    package.set_strict()
    check_graph(package.ModelNew(128).eval().cuda().requires_grad_(False))


TRAITS = {
    "cooperative": lambda plan: any(launch.cooperative for launch in plan.launches),
    "large shared memory": lambda plan: any(launch.shared_bytes > 48 * 1024 for launch in plan.launches),
    "tensor map": lambda plan: bool(plan.tensor_maps),
}


def bank_kernel_with(trait):
    """The first that has the trait, and fits this GPU at its operator's small sizes."""
    device = device_of(Target.CUDA)
    for operator in sorted((FOLDER / "operators").glob("*.py"), reverse=True):
        sizes = effective_overrides(OperatorSpec(name="", source=operator.read_text()), Target.CPU)
        for kernel in sorted((FOLDER / "bank" / operator.stem).glob("*.cu")):
            with suppress(PlanError):
                tuned = tune(operator, kernel, device, sizes)
                if trait(resolve(parse_plan(kernel.read_text()), tuned.signature, device, tuned.params)):
                    return operator, kernel, [sizes]
    pytest.skip("no such bank kernel fits this GPU")


@pytest.mark.parametrize("trait", TRAITS)
def test_a_bank_kernel_gives_pytorchs_answer(tmp_path, trait):
    package = load_package(tmp_path, *bank_kernel_with(TRAITS[trait]))
    package.set_strict()
    model = package.ModelNew(*package.get_init_inputs()).eval().cuda().requires_grad_(False)
    inputs = [x.cuda() for x in package.get_inputs()]
    actual = model(*inputs).double()
    expected = package.original_0.Model.forward(model.double(), *[x.double() for x in inputs])
    assert (actual - expected).norm() < 3e-3 * expected.norm()  # the judge holds it to its class
