"""The drop-in replacement for the original `Model`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_unflatten

from .fallback import fall_back
from .ops import launch
from .originals import depends_on_mode, described, register_plain_tensors
from .shapes import ALL_SHAPES, ARGUMENTS, INPUTS, MANIFEST, ORIGINALS, choose

if TYPE_CHECKING:
    Model = torch.nn.Module
else:
    Model = ORIGINALS[0].module.Model

_RETURNS_A_TENSOR = ORIGINALS[0].returns.is_leaf()


class ModelNew(Model):
    """The original model, with its arguments and its `state_dict`. It runs the kernel on approved shapes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        register_plain_tensors(self)
        # A stride or an epsilon shows in no tensor's shape, so the model must be built as the judged one was.
        built_with = described(Model, args, kwargs)
        self._kernel_shapes = tuple(
            index for index in ALL_SHAPES if ORIGINALS[index].built_with == built_with
        )
        self._kernel_needs_eval = depends_on_mode(self, Model)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        cause = self._kernel_obstacle(args, kwargs)
        if not cause:
            given = {**dict(zip(ARGUMENTS, args, strict=False)), **kwargs}
            weights = MANIFEST.shapes[self._kernel_shapes[0]].weights
            tensors = [given[name] for name in INPUTS] + [_attribute(self, each.path) for each in weights]
            index, cause = choose(self._kernel_shapes, tensors, given)
            if not cause:
                return _as_returned(index, launch(index, tensors))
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


def _as_returned(index: int, outputs: list[torch.Tensor]) -> Any:
    if _RETURNS_A_TENSOR:
        return outputs[0]
    original, remaining = ORIGINALS[index], iter(outputs)
    return tree_unflatten(
        [next(remaining) if tensor else None for tensor in original.is_tensor], original.returns
    )
