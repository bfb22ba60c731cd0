"""The drop-in replacement for the original `Model`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_unflatten

from .descriptions import described
from .fallback import fall_back
from .ops import launch
from .originals import depends_on_mode, register_plain_tensors
from .shapes import ALL_SHAPES, ARGUMENTS, INPUTS, MANIFEST, ORIGINALS, choose

if TYPE_CHECKING:
    Model = torch.nn.Module
else:
    Model = ORIGINALS[0].module.Model

_RETURNS_A_TENSOR = ORIGINALS[0].returns.is_leaf()
_POSITIONS = ORIGINALS[0].positions
_NAMES = (*_POSITIONS, *ORIGINALS[0].defaults)
_DEFAULTS = {name: value for name, value in ORIGINALS[0].defaults.items() if name in ARGUMENTS}


class ModelNew(Model):
    """The original model, with its arguments and its `state_dict`. It runs the kernel on approved shapes."""

    _kernel_constructed = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A stride or an epsilon shows in no tensor's shape, so the model must be built as the judged one was.
        built_with = described(Model, args, kwargs)
        super().__init__(*args, **kwargs)
        register_plain_tensors(self)
        self._kernel_built_with = built_with
        self._kernel_needs_eval = depends_on_mode(self, Model)
        self._match_kernel()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickle may be from a version of the package that had other shapes."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._match_kernel()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self._kernel_constructed:  # the constructor calls it, as to learn a size
            return super().forward(*args, **kwargs)
        given = {**_DEFAULTS, **dict(zip(_POSITIONS, args, strict=False)), **kwargs}
        cause = self._kernel_obstacle(args, kwargs, given)
        if not cause:
            weights = MANIFEST.shapes[self._kernel_shapes[0]].weights
            tensors = [given[name] for name in INPUTS] + [_attribute(self, each.path) for each in weights]
            index, cause = choose(self._kernel_shapes, tensors, given)
            if not cause:
                return _as_returned(index, launch(index, tensors))
        fall_back(cause)
        return super().forward(*args, **kwargs)

    def _match_kernel(self) -> None:
        built_with = getattr(self, "_kernel_built_with", None)
        self._kernel_shapes = tuple(at for at in ALL_SHAPES if ORIGINALS[at].built_with == built_with)
        self._kernel_constructed = True

    def _kernel_obstacle(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], given: Mapping[str, Any]
    ) -> str:
        if not self._kernel_shapes:
            return "the model was built with other arguments than those approved"
        if (
            len(args) > len(_POSITIONS)
            or any(name not in _NAMES or name in _POSITIONS[: len(args)] for name in kwargs)
            or any(name not in given for name in ARGUMENTS)
        ):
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
