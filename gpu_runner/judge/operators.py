"""Runs an operator file: builds its model and inputs on a device, and calls it on tensors that we choose."""

import copy
import inspect
import linecache
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gpu_runner.contracts import AdmissionStatus, OperatorSpec
from gpu_runner.failures import Refusal
from gpu_runner.operator_source import override_tree
from gpu_runner.text import normalise

Case = dict[str, Tensor]  # the inputs and weights of one call, by buffer name
_FILE = "operator.py"


class Operator:
    """A loaded operator file whose overrides are all in `spec`."""

    def __init__(
        self, spec: OperatorSpec, device: torch.device, build_on: torch.device | None = None
    ) -> None:
        self.device = device
        self._build_on = build_on or device
        seed_everything(0)  # the same scalars and initial weights in every process
        with placed_on(self._build_on):
            self._module = execute(spec.source, spec.overrides, _FILE)
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(getattr(self._module, name, None)):
                raise Refusal(AdmissionStatus.INVALID, f"the operator does not define {name}")
        self.model = self.construct(self._module.Model)
        self.weights = weights_of(self.model)
        values = self._inputs()
        self.arguments = _argument_names(self.model, values)
        self.constants = {
            n: v for n, v in zip(self.arguments, values, strict=True) if not isinstance(v, Tensor)
        }

    def construct(self, model_class: Callable[..., nn.Module]) -> nn.Module:
        model = self._on_device(lambda: model_class(*self._module.get_init_inputs()))
        if not isinstance(model, nn.Module):
            raise Refusal(AdmissionStatus.INVALID, "Model must be a torch.nn.Module")
        for module in model.modules():  # so that plain tensor attributes move, and are varied, as buffers are
            for name, value in list(vars(module).items()):
                if isinstance(value, Tensor):
                    delattr(module, name)
                    module.register_buffer(name, value.detach(), persistent=False)
        return model.to(self.device).eval().requires_grad_(False)

    def inputs(self) -> Case:
        pairs = zip(self.arguments, self._inputs(), strict=True)
        return {
            name: value.detach().to(self.device).contiguous()
            for name, value in pairs
            if isinstance(value, Tensor)
        }

    def pin(self, scalars: Mapping[str, int | float]) -> None:
        """A scalar that `get_inputs` draws can differ by process and device; kernels have the signature's."""
        self.constants |= {name: value for name, value in scalars.items() if self.constants[name] != value}

    def ordered(self, case: Case) -> list[Any]:
        """`forward`'s arguments."""
        return [self.constants[name] if name in self.constants else case[name] for name in self.arguments]

    def call(self, case: Case) -> list[Tensor]:
        """Runs a copy of the model that holds the case's weights. It may write to the case's tensors."""
        memo: dict[int, Any] = {}
        for path, weight in self.weights.items():
            tensor = case[buffer_name(path)]
            memo[id(weight)] = nn.Parameter(tensor, False) if isinstance(weight, nn.Parameter) else tensor
        with torch.no_grad(), placed_on(self.device):
            model = copy.deepcopy(self.model, memo)
            with _holding(self.model, memo):
                return flatten_outputs(model(*self.ordered(case)))

    def _inputs(self) -> list[Any]:
        values = self._on_device(self._module.get_inputs)
        if not isinstance(values, list | tuple):
            raise Refusal(AdmissionStatus.INVALID, "get_inputs must return a list of forward's arguments")
        return list(values)

    def _on_device(self, build: Callable[[], Any]) -> Any:
        try:
            with torch.no_grad(), placed_on(self._build_on):
                return build()
        except (TypeError, RuntimeError) as error:
            if self._build_on.type != "cuda" or isinstance(error, torch.OutOfMemoryError):
                raise
        with torch.no_grad(), placed_on(torch.device("cpu")):  # it mixes in numpy, or tensors from a file
            return build()


def execute(source: str, overrides: Mapping[str, str], filename: str) -> ModuleType:
    module = ModuleType(f"kernelweb_loaded_{len(sys.modules)}")
    module.__file__ = filename
    sys.modules[module.__name__] = module
    linecache.cache[filename] = (len(source), None, normalise(source).splitlines(keepends=True), filename)
    exec(compile(override_tree(source, overrides), filename, "exec", dont_inherit=True), vars(module))
    return module


def describe_error(error: BaseException, filename: str = _FILE) -> str:
    """The error with the line of the user's file that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
    place = f" in {frames[-1].name}, line {frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {str(error).strip()[:600]}"


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    named = [*model.named_parameters(), *model.named_buffers()]
    return {path: tensor for path, tensor in named if not path.endswith("num_batches_tracked")}


def buffer_name(path: str) -> str:
    return ("p_" if path[0].isdigit() else "") + re.sub(r"\W", "_", path)


def flatten_outputs(result: Any) -> list[Tensor]:
    outputs = [leaf for leaf in tree_leaves(result) if leaf is not None]
    if not outputs or not all(isinstance(output, Tensor) for output in outputs):
        raise Refusal(AdmissionStatus.UNSUPPORTED, "forward must return a tensor, or several tensors")
    return outputs


def seed_everything(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class _Redirected(TorchFunctionMode):
    """Sends tensors that the file puts on "cuda" to the device that is being judged."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is Tensor.cuda:
            return args[0].to(self._device)
        if func is Tensor.to:
            args = [self._redirect(value) for value in args]
        return func(
            *args, **{k: self._redirect(v) if k == "device" else v for k, v in (kwargs or {}).items()}
        )

    def _redirect(self, value: Any) -> Any:
        return self._device if isinstance(value, str | torch.device) else value


@contextmanager
def placed_on(device: torch.device) -> Iterator[None]:
    with _Redirected(device), device:
        yield


@contextmanager
def _holding(model: nn.Module, copies: Mapping[int, Any]) -> Iterator[None]:
    """Lends a model its copy's weights, since a lambda in the copy still refers to the original."""
    tables: list[dict[str, Any]] = [t for each in model.modules() for t in (each._parameters, each._buffers)]
    originals = [dict(table) for table in tables]
    for table in tables:
        table.update({name: copies.get(id(weight), weight) for name, weight in table.items()})
    try:
        yield
    finally:
        for table, original in zip(tables, originals, strict=True):
            table.update(original)


def _argument_names(model: nn.Module, values: list[Any]) -> list[str]:
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*values)
    except TypeError as error:
        raise Refusal(
            AdmissionStatus.INVALID, f"get_inputs does not match forward's arguments: {error}"
        ) from None
    names = []
    for name, value in bound.arguments.items():
        is_variadic = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}{at}" for at in range(len(value))] if is_variadic else [name]
    return names
