"""An exported package's behaviour, the same on both targets."""

import copy
import dataclasses
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from tests.search.export.packages import CASES, load_package

SIZES = ({}, {"rows": "7"}, {"rows": "5", "columns": "32"})


@pytest.fixture(scope="module", params=["affine.cpp", pytest.param("affine.cu", marks=pytest.mark.gpu)])
def built(request, tmp_path_factory):
    return load_package(tmp_path_factory.mktemp("site"), CASES / "affine.py", CASES / request.param, SIZES)


@pytest.fixture
def package(built, monkeypatch):
    """Strict, with no gradients, and as if it had never warned."""
    monkeypatch.setattr(built.fallback, "_warned", set())
    built.set_strict()
    torch.compiler.reset()
    with torch.no_grad():
        yield built


@pytest.fixture
def device(package):
    return package.MANIFEST.target


@pytest.fixture
def launches(package, device, monkeypatch):
    program, seen = getattr(package.shapes, device).Program, []
    run = program.run
    monkeypatch.setattr(program, "run", lambda *args: (seen.append(args), run(*args)))
    return seen


@pytest.fixture
def original(package, device):
    return package.original_0.Model(128).eval().to(device)


@pytest.fixture
def model(package, original, device):
    model = package.ModelNew(128).eval().to(device)
    model.load_state_dict(original.state_dict())
    return model


@pytest.fixture
def x(device):
    return torch.randn(64, 128, device=device, generator=torch.Generator(device).manual_seed(1))


def same(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_it_loads_the_originals_state_dict_and_runs_the_kernel(model, original, x, launches):
    for _ in range(3):  # later calls get used memory, so the workspace must be cleared
        same(model(x, 0.5), original(x, 0.5))
    same(model(x, scale=0.5), original(x, 0.5))
    assert len(launches) == 4
    assert list(model.state_dict()) == list(original.state_dict())


def test_it_dispatches_on_each_approved_shape(package, model, original, x, device, launches):
    same(model(x[:7], 0.5), original(x[:7], 0.5))
    narrow, small = package.ModelNew(columns=32, offset=1).eval().to(device), torch.ones(5, 32, device=device)
    same(narrow(small, 0.5)[1], 5 * (narrow.steps[1].bias + 1.5))
    assert len({id(program) for program, *_ in launches}) == 2


def test_a_changed_weight_reaches_the_kernel(model, x):
    before = model(x, 0.5)[0]
    model.steps[1].bias += 2
    same(model(x, 0.5)[0], before + 2)


def test_a_view_at_an_odd_address_is_aligned_for_the_kernel(model, original, x, launches):
    odd = torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    same(model(odd, 0.5), original(x, 0.5))
    assert all(address % 256 == 0 for address in launches[0][1].values())


OTHER_CALLS = {
    "shapes": lambda x: (x[:9], 0.5),
    "dtype of x": lambda x: (x.double(), 0.5),
    "strides of x": lambda x: (x.t().contiguous().t(), 0.5),
    "scale is not 0.5": lambda x: (x, 0.25),
}


@pytest.mark.parametrize("cause", OTHER_CALLS)
def test_another_call_raises_in_strict_mode_and_else_warns_once(package, model, original, x, launches, cause):
    arguments = OTHER_CALLS[cause](x)
    with pytest.raises(package.FallbackError, match=cause):
        model(*arguments)
    package.set_strict(False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            same(model(*arguments), original(*arguments))
    assert [each.category for each in caught] == [package.FallbackWarning]
    assert cause in str(caught[0].message)
    assert not launches


def test_gradients_come_from_pytorch(package, model, x):
    package.set_strict(False)
    with torch.enable_grad(), pytest.warns(package.FallbackWarning, match="gradients are wanted"):
        model(x, 0.5)[1].sum().backward()
    same(model.steps[1].bias.grad, torch.full_like(x[0], 64))
    with pytest.warns(package.FallbackWarning, match="forward gradients"):
        _, tangents = torch.func.jvp(lambda x: model(x, 0.5)[0], (x,), (torch.ones_like(x),))
    same(tangents, torch.full_like(x, 0.5))


def test_gradients_come_from_pytorch_through_vmap_too(package, model, x):
    package.set_strict(False)
    model.requires_grad_(False)
    mapped, batch = torch.vmap(lambda x: model(x, 0.5)[0]), torch.stack([x, -x])
    halves = torch.full_like(batch, 0.5)
    with torch.enable_grad(), pytest.warns(package.FallbackWarning, match="gradients are wanted"):
        same(torch.func.grad(lambda batch: mapped(batch).sum())(batch), halves)
        same(torch.func.jvp(mapped, (batch,), (torch.ones_like(batch),))[1], halves)
        same(torch.autograd.grad(mapped(batch.requires_grad_()).sum(), batch)[0], halves)


def test_a_saved_graph_gives_gradients_or_raises_in_strict_mode(package, model, x):
    saved = torch.export.export(model, (x, 0.5)).module()
    with torch.enable_grad():
        with pytest.raises(package.FallbackError, match="gradients are wanted"):
            saved(x.requires_grad_(), 0.5)
        package.set_strict(False)
        with pytest.warns(package.FallbackWarning):
            saved(x, 0.5)[0].sum().backward()
    same(x.grad, torch.full_like(x, 0.5))


def test_what_no_tensor_shows_is_not_given_to_the_kernel(package, model, x, device):
    with pytest.raises(package.FallbackError, match="built with other arguments"):
        package.ModelNew(128, offset=2.0).eval().to(device)(x, 0.5)
    with pytest.raises(package.FallbackError, match="autocast"), torch.autocast(device):
        model(x, 0.5)
    with pytest.raises(package.FallbackError, match="not all on one"):
        copy.deepcopy(model).to("meta")(x.to("meta"), 0.5)
    with pytest.raises(package.FallbackError, match="training mode"):
        model.train()(x, 0.5)


def test_another_chip_uses_pytorch(package, model, x, monkeypatch):
    chip = dataclasses.replace(package.MANIFEST.chip, name="Chip 9000")
    monkeypatch.setattr(package.shapes, "MANIFEST", dataclasses.replace(package.MANIFEST, chip=chip))
    monkeypatch.setattr(package.shapes, "_failures", {})
    package.shapes.program.cache_clear()
    with pytest.raises(package.FallbackError, match="approved for Chip 9000"):
        model(x, 0.5)


def test_the_operator_runs_the_kernel_or_falls_back(package, original, x, launches):
    weights = [original.steps[1].bias]
    forward = getattr(torch.ops, package.__name__).forward
    same(forward(x, 0.5, weights), original(x, 0.5))
    package.set_strict(False)
    with pytest.warns(package.FallbackWarning), torch.enable_grad():
        y, totals = forward(x[:9], 2.0, weights)
        totals.sum().backward()
    same(y, original(x[:9], 2.0)[0])
    same(weights[0].grad, torch.full_like(x[0], 9))
    assert len(launches) == 1


def test_the_kernels_operator_passes_opcheck_and_refuses_other_tensors(package, original, x):
    bias = original.steps[1].bias.detach()
    torch.library.opcheck(package.ops.launch, (0, [x, bias]), rtol=1e-4, atol=1e-4)
    with pytest.raises(RuntimeError, match="shapes differ"):
        package.ops.launch(0, [x[:1], bias])


def test_torch_compile_takes_it_in_one_graph(model, original, x, launches):
    compiled = torch.compile(lambda x: model(x + 1, 0.5)[0] * 2, fullgraph=True)
    for _ in range(2):
        same(compiled(x), original(x + 1, 0.5)[0] * 2)
    assert len(launches) == 2


@pytest.mark.parametrize("door", ["model", "operator"])
def test_torch_compile_dispatches_and_falls_back_as_shapes_change(
    package, model, original, x, launches, door
):
    package.set_strict(False)
    package.ops._model.cache_clear()
    call = model if door == "model" else lambda x, scale: package.forward(x, scale, [model.steps[1].bias])
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    with pytest.warns(package.FallbackWarning, match="shapes") as caught:
        for rows in (64, 9, 7, 11):
            same(tuple(compiled(x[:rows].clone(), 0.5)), original(x[:rows], 0.5))
    assert [each.category for each in caught].count(package.FallbackWarning) == 1
    assert len(launches) == 2


def test_strict_mode_raises_under_torch_compile(package, model, x):
    with pytest.raises(package.FallbackError, match="shapes"):
        torch.compile(model, backend="eager")(x[:9], 0.5)


def test_torch_export_keeps_the_kernel(package, model, original, x):
    program = torch.export.export(model, (x, 0.5))
    assert package.ops.launch in [node.target for node in program.graph.nodes]
    same(program.module()(x, 0.5), original(x, 0.5))


def test_vmap_launches_once_an_item(model, original, x, launches):
    batch = torch.stack([x, -x, 2 * x])
    same(torch.vmap(lambda x: model(x, 0.5))(batch), torch.vmap(lambda x: original(x, 0.5))(batch))
    assert len(launches) == 3


def test_new_threads_can_call_it_side_by_side(model, original, x):
    inputs = [x + shift for shift in range(8)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(torch.inference_mode()(lambda x: model(x, 0.5)), inputs))
    same(outputs, [original(x, 0.5) for x in inputs])


def test_it_survives_pickling(model, original, x):
    same(pickle.loads(pickle.dumps(model))(x, 0.5), original(x, 0.5))


def test_it_leaves_torchs_thread_count_as_it_was(model, original, x):
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        same(model(x, 0.5), original(x, 0.5))
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
