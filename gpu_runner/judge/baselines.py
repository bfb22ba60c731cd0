"""The ways in which PyTorch can run an operator in a precision class. A speed-up is against the fastest."""

import contextlib
import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gpu_runner.contracts import Precision
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.classes import DTYPES, PYTORCH_DEFAULTS, Switches, default_dtype
from gpu_runner.judge.compile_tuning import tune_with
from gpu_runner.judge.contenders import Contender
from gpu_runner.judge.operators import Case, Operator, buffer_name, describe_error, placed_on, weights_of

DEFAULT_EAGER = "eager_default"  # what a user has today; it is not in the class, so it is no baseline


class _Copy:
    """The model and inputs that all baselines share, refilled before each call as a kernel's buffers are."""

    def __init__(self, operator: Operator, case: Case) -> None:
        self.model = copy.deepcopy(operator.model).to(operator.device)  # moving packs an RNN's weights
        weights = {buffer_name(path): weight for path, weight in weights_of(self.model).items()}
        self._tensors = {
            name: tensor.clone() for name, tensor in case.items() if name not in weights
        } | weights
        self.arguments = operator.ordered(self._tensors)
        self._device = operator.device
        self._names_cuda = self._device.type == "cpu" and not self._runs_as_written()

    def placed(self) -> contextlib.AbstractContextManager[object]:
        """Redirecting tensors slows every call on the host, so it is done only if `forward` needs it."""
        if self._device.type != "cpu":
            return self._device
        return placed_on(self._device) if self._names_cuda else contextlib.nullcontext()

    def _runs_as_written(self) -> bool:
        try:
            with torch.no_grad():
                self.model(*self.arguments)
        except (AssertionError, RuntimeError):
            return False
        return True

    def load(self, case: Case) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(case[name])


class Baseline(Contender):
    def __init__(
        self,
        bench: Bench,
        name: str,
        shared: _Copy,
        forward: Callable[..., Any],
        switches: Switches,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(bench, name)
        self._shared = shared
        self._forward = forward
        self._switches = switches
        self._dtype = dtype
        # Each thread keeps the first cuDNN plan that it finds for a shape, tuned or not.
        self._thread = ThreadPoolExecutor(1) if switches.cudnn_tuned else None

    def run(self, case: Case) -> float:
        return self._thread.submit(self._run, case).result() if self._thread else self._run(case)

    def _run(self, case: Case) -> float:
        self._bench.backend.enter_thread()
        with torch.no_grad(), self._shared.placed(), self._switches.applied(), default_dtype(self._dtype):
            return super().run(case)

    def _load(self, case: Case) -> None:
        self._shared.load(case)

    def _call(self) -> None:
        self._forward(*self._shared.arguments)


def baselines(
    bench: Bench, operator: Operator, own: Precision, precision: Precision, operations: list[str], case: Case
) -> tuple[list[Baseline], list[str]]:
    """The baselines that work, warmed up, and a note on each that does not. Plain eager must work."""
    shared = _Copy(operator, case)
    on_gpu = bench.backend.device.type == "cuda"
    tuned = on_gpu and any("conv" in name for name in operations)
    forms: dict[str, tuple[Callable[..., Any], torch.dtype]] = {"": (shared.model, torch.float32)}
    if DTYPES[precision] != DTYPES[own]:  # fp32 meets every class, and may well beat paying for the casts
        forms = {"": (_with_casts(shared.model, DTYPES[precision]), DTYPES[precision]), "_fp32": forms[""]}
    plain, fast = Switches.of(precision), Switches.of(precision, tuned)
    if on_gpu and bench.limits.torch_compile:
        tune_with(bench.backend)
    wanted = []
    for suffix, (forward, dtype) in forms.items():
        wanted.append(Baseline(bench, f"eager{suffix}", shared, forward, plain, dtype))
        if tuned:
            wanted.append(Baseline(bench, f"eager_tuned{suffix}", shared, forward, fast, dtype))
        if bench.limits.torch_compile:
            wanted.append(
                Baseline(
                    bench, f"compile{suffix}", shared, torch.compile(forward, dynamic=False), fast, dtype
                )
            )
    uses_cudnn = tuned or (on_gpu and not {"lstm", "gru", "rnn_tanh", "rnn_relu"}.isdisjoint(operations))
    if own is Precision.FP32 and (precision is not own or uses_cudnn):
        wanted.append(Baseline(bench, DEFAULT_EAGER, shared, shared.model, PYTORCH_DEFAULTS))
    working, notes = [], []
    for baseline in wanted:
        try:
            baseline.run(case)
            working.append(baseline)
        except Exception as error:
            if baseline.name == "eager":
                raise
            notes.append(
                f"the {baseline.name} baseline failed, and is left out: {describe_error(error)[:300]}"
            )
    return working, notes


def _with_casts(model: nn.Module, dtype: torch.dtype) -> Callable[..., Any]:
    """A kernel is handed fp32 buffers, so PyTorch too pays for casting to the class and back."""
    weights = weights_of(model)

    def cast(to: torch.dtype, tree: Any) -> Any:
        return tree_map_only(
            Tensor, lambda tensor: tensor.to(to) if tensor.is_floating_point() else tensor, tree
        )

    def forward(*arguments: Any) -> Any:
        return cast(
            torch.float32, torch.func.functional_call(model, cast(dtype, weights), cast(dtype, arguments))
        )

    return forward
