"""A `ModelNew` file from elsewhere, as a subject of the same checks. It is Python, so it must be trusted."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gpu_runner.contracts import Role, VerdictStatus
from gpu_runner.failures import KernelFailure, Refusal
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.checks import Checker
from gpu_runner.judge.classes import Switches
from gpu_runner.judge.contenders import Subject
from gpu_runner.judge.operators import Case, describe_error, execute, weights_of
from gpu_runner.operator_source import OperatorError, settable
from gpu_runner.steps import kernel_step


class Solution(Subject):
    def __init__(
        self, bench: Bench, name: str, checker: Checker, source: str, path: str, overrides: Mapping[str, str]
    ) -> None:
        super().__init__(bench, name, kernel_step(), checker.new_buffers())
        self._path = path
        self._calls = 0
        self._result: Any = None
        with Switches.of(checker.precision).applied(), bench.watch.doing(kernel_step()):
            self._model = self._build(checker, source, overrides)
            self._switches = (
                Switches.current()
            )  # what the file sets holds for its calls, not for the references
        self._weights = self._match_weights(checker)
        self._arguments = checker.operator.ordered(self._buffers.tensors)
        # It may overwrite the inputs that the operator itself overwrites.
        copies = checker.timed_case()
        versions = {name: tensor._version for name, tensor in copies.items()}
        checker.operator.call(copies)
        self._read_only = [name for name, tensor in copies.items() if tensor._version == versions[name]]

    def run(self, case: Case) -> float:
        with torch.no_grad(), self._switches.applied():
            return super().run(case)

    def outputs(self, case: Case) -> list[Tensor]:
        return super().outputs({name: case[name] for name in self._read_only})

    def _build(self, checker: Checker, source: str, overrides: Mapping[str, str]) -> torch.nn.Module:
        try:
            known = settable(source)
            module = execute(
                source, {name: text for name, text in overrides.items() if name in known}, self._path
            )
            if not hasattr(module, "ModelNew"):
                raise OperatorError("the file does not define ModelNew")
            return checker.operator.construct(module.ModelNew)
        except (OperatorError, Refusal) as error:
            raise KernelFailure(
                VerdictStatus.INVALID, str(error).replace("the operator", "the file")
            ) from None
        except Exception as error:
            raise KernelFailure(VerdictStatus.COMPILE_ERROR, describe_error(error, self._path)) from None

    def _match_weights(self, checker: Checker) -> dict[str, Tensor]:
        """By name, or else in order, so that both sides always hold the same weights."""
        theirs, ours = weights_of(self._model), checker.signature.of(Role.WEIGHT)
        by_name = all(buffer.path in theirs for buffer in ours)
        tensors = [theirs[buffer.path] for buffer in ours] if by_name else list(theirs.values())
        if [list(tensor.shape) for tensor in tensors] != [buffer.shape for buffer in ours]:
            wanted = ", ".join(f"{buffer.path} {buffer.shape}" for buffer in ours[:8])
            raise KernelFailure(VerdictStatus.INVALID, f"ModelNew must hold the operator's weights: {wanted}")
        return {buffer.name: tensor for buffer, tensor in zip(ours, tensors, strict=True)}

    def _timeout_s(self) -> float:
        """A first call may compile."""
        self._calls += 1
        return self._bench.limits.stage_timeout_s if self._calls == 1 else super()._timeout_s()

    def _describe(self, error: Exception) -> str:
        return describe_error(error, self._path)

    def _load(self, case: Case) -> None:
        super()._load(case)
        for name, weight in self._weights.items():
            weight.copy_(case[name])

    def _call(self) -> None:
        self._result = self._model(*self._arguments)

    def _collect(self) -> None:
        """Takes the answer as it stands when the clock stops: work left on another stream is not in it."""
        results, self._result = [leaf for leaf in tree_leaves(self._result) if leaf is not None], None
        outputs = self._buffers.outputs()
        if list(map(_kind, results)) != list(map(_kind, outputs)):
            found, wanted = (", ".join(map(_kind, side)) for side in (results, outputs))
            raise KernelFailure(VerdictStatus.WRONG, f"ModelNew returns {found or 'nothing'}, not {wanted}")
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)


def _kind(value: object) -> str:
    """A subclass of Tensor could put its work off until it is read."""
    if type(value) is not Tensor:
        return f"a {type(value).__name__}"
    return f"{value.dtype} {list(value.shape)} on {value.device.type}"
