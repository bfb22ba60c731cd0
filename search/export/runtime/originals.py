"""The original operator, and what must be learnt from it because no buffer shows it."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import takewhile
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import TreeSpec, tree_flatten

from .descriptions import described
from .manifest import Shape


@dataclass(frozen=True)
class Original:
    module: ModuleType
    built_with: object  # the constructor's arguments, as `described`
    constants: dict[str, Any]  # forward's arguments that are not tensors, with the defaults of those left out
    positions: tuple[str, ...]  # the approved arguments, then those that may follow them
    defaults: dict[str, Any]  # forward's
    returns: TreeSpec  # the tuples, lists and dicts that hold the outputs
    is_tensor: list[bool]  # for each leaf of those; the others are None

    def build(self) -> torch.nn.Module:
        with torch.random.fork_rng(devices=[]), _Redirected("cpu"):
            return _build(self.module)


def examine(shape: Shape) -> Original:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        module = import_module(f"{__package__}.{shape.module}")
        with _Redirected("cpu"):
            built_with = described(module.Model, module.get_init_inputs(), {})
        try:
            arguments, result = _trial(module, "meta")
        except (
            RuntimeError,
            NotImplementedError,
            TypeError,
            ValueError,
        ):  # it looks at values, as .item() does
            arguments, result = _trial(module, "cpu")
    named = zip(shape.arguments, arguments, strict=True)
    constants = {name: value for name, value in named if not isinstance(value, torch.Tensor)}
    parameters = list(inspect.signature(module.Model.forward).parameters.values())[1:]
    optional = [each for each in parameters if _has_plain_default(each)]
    unused = [each for each in optional if each.name not in shape.arguments]
    following = takewhile(
        lambda each: each in unused and each.kind is not each.KEYWORD_ONLY, parameters[len(shape.arguments) :]
    )
    leaves, returns = tree_flatten(result)
    return Original(
        module=module,
        built_with=built_with,
        constants={each.name: each.default for each in unused} | constants | shape.scalars,
        positions=(*shape.arguments, *(each.name for each in following)),
        defaults={each.name: each.default for each in optional},
        returns=returns,
        is_tensor=[leaf is not None for leaf in leaves],
    )


def register_plain_tensors(model: torch.nn.Module) -> None:
    """Tensors that are plain attributes reach the kernel too, so they must move with the model."""
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, torch.Tensor):
                delattr(module, name)
                module.register_buffer(name, value, persistent=False)


def depends_on_mode(model: torch.nn.Module, base: type) -> bool:
    """Whether it behaves otherwise in training mode, as Dropout and BatchNorm do. `base` is its own class."""
    kinds: set[type] = {base, *(type(module) for module in model.modules() if module is not model)}
    return any(
        _reads_training(owner) for kind in kinds for owner in kind.__mro__ if owner is not torch.nn.Module
    )


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty and not isinstance(parameter.default, torch.Tensor)


def _build(module: ModuleType) -> torch.nn.Module:
    model: torch.nn.Module = module.Model(*module.get_init_inputs())
    register_plain_tensors(model)
    return model.eval()


def _trial(module: ModuleType, device: str) -> tuple[list[Any], Any]:
    with _forgetting(module), _Redirected(device), torch.device(device):
        model, arguments = _build(module), list(module.get_inputs())
        return arguments, model(*arguments)


@contextmanager
def _forgetting(module: ModuleType) -> Iterator[None]:
    """An operator may cache a tensor, such as a mask, and a later call must not get one from a trial."""
    names = dict(vars(module))
    tables = [(each, each.copy()) for name, each in names.items() if type(each) is dict and name[:2] != "__"]
    try:
        yield
    finally:
        vars(module).update(names)
        for table, before in tables:
            table.clear()
            table.update(before)
        for each in names.values():
            if getattr(each, "__module__", "") == module.__name__ and hasattr(each, "cache_clear"):
                each.cache_clear()


class _Redirected(TorchFunctionMode):
    """Keeps tensors that the operator's file puts on "cuda" on one device, as the judge did."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        if func is torch.Tensor.to:
            args = [self._device if isinstance(value, str | torch.device) else value for value in args]
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": self._device}
        return func(*args, **kwargs or {})


@cache
def _reads_training(owner: type) -> bool:
    functions = (inspect.unwrap(each) for each in vars(owner).values() if inspect.isfunction(each))
    return any("training" in function.__code__.co_names for function in functions)
