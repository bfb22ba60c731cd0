"""Describes a constructor's arguments as plain values, which can be compared and pickled."""

import inspect
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import torch

_MODULE_MACHINERY = set(vars(torch.nn.Module())) - {"_modules", "_parameters", "_buffers"}


def described(model_class: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """Equal for calls of the constructor that mean the same, however they are spelt."""
    bound = inspect.signature(model_class.__init__).bind(None, *args, **kwargs)
    bound.apply_defaults()
    return _plain(dict(bound.arguments), ())


def _plain(value: Any, within: tuple[int, ...]) -> object:
    if isinstance(value, torch.Tensor):  # its values reach the kernel as a weight
        return "tensor", tuple(value.shape), value.dtype
    if isinstance(value, int | float | str | None):
        return value
    if id(value) in within:
        return "cycle", within.index(id(value))
    within += (id(value),)
    if isinstance(value, list | tuple):
        return [_plain(item, within) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, within) for key, item in value.items()}
    if (parts := _parts(value)) is not None:
        return type(value).__qualname__, _plain(parts, within)
    # Each shape has a module of its own, so one class is a different object in each.
    return getattr(value, "__qualname__", None) or repr(value)


def _parts(value: Any) -> object:
    """What makes up a value that its name or its repr does not tell from others; else None."""
    if isinstance(value, FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, torch.nn.Module):
        return {name: each for name, each in vars(value).items() if name not in _MODULE_MACHINERY}
    if repr(value) == object.__repr__(value):  # which gives only its address
        return getattr(value, "__dict__", None)
    return None
