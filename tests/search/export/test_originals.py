"""A package stays a drop-in for operators whose calls and results are not just tensors."""

import pytest
import torch
from torch.testing import assert_close

from tests.search.export.packages import CASES, load_package

X, GAIN = torch.linspace(-1, 2, 10), torch.linspace(1, 5, 10)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    package = load_package(tmp_path_factory.mktemp("site"), CASES / "nested.py", CASES / "nested.cpp")
    package.set_strict()
    return package


@pytest.mark.parametrize("compiled", [False, True])
def test_the_result_has_the_originals_structure(package, compiled):
    model = package.ModelNew(GAIN)  # in training mode, on which nothing here depends
    result = (torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model)(X, "up", None)
    assert_close(result, package.original_0.Model(GAIN)(X, "up", None))
    assert isinstance(result["rest"], list)


@pytest.mark.parametrize(
    ("arguments", "cause"), [(("down", None), "mode is not 'up'"), (("up", X), "mask is not")]
)
def test_an_argument_of_any_type_must_be_the_approved_one(package, arguments, cause):
    with pytest.raises(package.FallbackError, match=cause):
        package.ModelNew(GAIN)(X, *arguments)


def test_a_plain_tensor_moves_with_the_model_and_stays_out_of_its_state_dict(package):
    model = package.ModelNew(GAIN).to("meta")
    assert model.gain.is_meta
    assert not model.state_dict()


def test_the_operator_takes_only_tensors_and_numbers_and_returns_flat_outputs(package, monkeypatch):
    assert_close(package.forward(X, [GAIN]), (X * GAIN + 3, (X > 0).sum()))
    monkeypatch.setattr(package.fallback, "_strict", False)
    with pytest.warns(package.FallbackWarning):
        assert_close(package.forward(X[:4], [GAIN[:4]]), (X[:4] * GAIN[:4] + 3, (X[:4] > 0).sum()))
