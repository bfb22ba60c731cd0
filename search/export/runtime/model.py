"""The drop-in replacement for the original `Model`."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from . import shapes
from .fallback import fall_back
from .ops import run_kernel
from .shapes import ALL_SHAPES, ARGUMENTS, MANIFEST

if TYPE_CHECKING:
    Model = torch.nn.Module
else:
    Model = shapes.original(0).Model


class ModelNew(Model):
    """The original model, with its arguments and its `state_dict`. It runs the kernel on approved shapes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A stride or an epsilon shows in no tensor's shape, so the model must be built as the judged one was.
        built = _described(args, kwargs)
        self._kernel_shapes = tuple(index for index in ALL_SHAPES if _approved(index) == built)
        self._kernel_needs_eval = any(_reads_training(type(module)) for module in self.modules())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        cause = self._kernel_obstacle(args, kwargs)
        if not cause:
            inputs, scalars = shapes.split([*args, *[kwargs[name] for name in ARGUMENTS[len(args) :]]])
            weights = MANIFEST.shapes[self._kernel_shapes[0]].weights
            tensors = inputs + [_attribute(self, weight.path) for weight in weights]
            index, cause = shapes.choose(self._kernel_shapes, tensors, scalars)
            if not cause:
                return run_kernel(index, tensors)
        fall_back(cause)
        return super().forward(*args, **kwargs)

    def _kernel_obstacle(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        if not self._kernel_shapes:
            return "the model was built with other arguments than those approved"
        if len(args) > len(ARGUMENTS) or sorted(kwargs) != sorted(ARGUMENTS[len(args) :]):
            return "forward was called with other arguments than those approved"
        if self._kernel_needs_eval and any(module.training for module in self.modules()):
            return "the model is in training mode; call .eval() on it"
        return ""


def _attribute(module: Any, path: str) -> Any:
    for name in path.split("."):
        module = getattr(module, name)
    return module


@cache
def _approved(index: int) -> object:
    with torch.random.fork_rng(devices=[]):
        return _described(shapes.original(index).get_init_inputs(), {})


def _described(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """Equal for calls of the constructor that mean the same, however they are spelt."""
    bound = inspect.signature(Model.__init__).bind(None, *args, **kwargs)
    bound.apply_defaults()
    return _plain(dict(bound.arguments))


def _plain(value: Any) -> object:
    if isinstance(value, torch.Tensor):  # its values reach the kernel as a weight
        return "tensor", tuple(value.shape), value.dtype
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, int | float | str | None):
        return value
    # Each shape has a module of its own, so one class or function is a different object in each.
    return getattr(value, "__qualname__", None) or repr(value)


@cache
def _reads_training(kind: type) -> bool:
    """Whether the class behaves otherwise in training mode, as Dropout and BatchNorm do."""
    owners = [owner for owner in kind.__mro__ if owner not in (ModelNew, torch.nn.Module)]
    functions = (
        inspect.unwrap(each) for owner in owners for each in vars(owner).values() if inspect.isfunction(each)
    )
    return any("training" in function.__code__.co_names for function in functions)
