"""A package stays a drop-in for the ways in which operators are really written and called."""

import copy
import sys

import pytest
import torch
from torch.testing import assert_close

from tests.search.export.packages import CASES, load_package

X = torch.linspace(-1, 2, 10)
Y = (X * 3 + 1) * 10


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    package = load_package(tmp_path_factory.mktemp("site"), CASES / "habits.py", CASES / "habits.cpp")
    package.set_strict()
    return package


@pytest.fixture
def model(package):
    return package.ModelNew(*package.get_init_inputs())


@pytest.mark.parametrize("compiled", [False, True])
def test_a_default_may_be_given_or_left_out(model, compiled):
    call = torch.compile(model, fullgraph=True, backend="eager") if compiled else model
    for result in (call(X), call(X, 2), call(X, 2, None), call(X, mask=None, sign=1)):
        assert_close(result, Y)


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((X, 2, X), {}, "mask is not None"),
        ((X,), {"sign": -1}, "sign is not 1"),
        ((X, 2, None, 1), {}, "other arguments"),
        ((X, 2), {"scale": 2}, "other arguments"),
        ((X,), {"unknown": 2}, "other arguments"),
        ((), {}, "other arguments"),
    ],
)
def test_any_other_call_is_left_to_the_original(package, model, args, kwargs, cause):
    with pytest.raises(package.FallbackError, match=cause):
        model(*args, **kwargs)


@pytest.mark.parametrize(("at", "maker"), [(0, "Config"), (1, "Shift"), (2, "scaled_by")])
def test_an_object_given_to_the_constructor_counts_by_what_it_holds(package, model, at, maker):
    assert_close(copy.deepcopy(model)(X), Y)
    arguments = package.get_init_inputs()
    arguments[at] = getattr(package.original_0, maker)(7)
    with pytest.raises(package.FallbackError, match="built with other arguments"):
        package.ModelNew(*arguments)(X)


def test_what_the_operator_cached_while_it_was_examined_is_forgotten(package, model):
    assert_close(package.original_0.Model.forward(model, X), Y)


def test_the_operators_seed_does_not_reach_the_users_random_numbers(package, monkeypatch):
    monkeypatch.delitem(sys.modules, package.original_0.__name__)
    monkeypatch.setattr(package, "original_0", package.original_0)
    torch.manual_seed(1)
    package.originals.examine(package.MANIFEST.shapes[0])
    assert torch.initial_seed() == 1
