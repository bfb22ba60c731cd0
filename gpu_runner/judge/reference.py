"""PyTorch's answers for a case: in float64, jittered, or in a precision class."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import torch
from torch import Tensor

from gpu_runner.contracts import Pieces, Precision, Signature
from gpu_runner.judge.classes import DTYPES, RoundedToTf32, Switches, Widened, default_dtype, own_class
from gpu_runner.judge.norms import is_whole
from gpu_runner.judge.operators import Case, Operator


class Reference:
    """Every answer comes from copies of the model and the case, so operators may work in place."""

    def __init__(self, operator: Operator, signature: Signature, pieces: Pieces | None) -> None:
        self._operator = operator
        self._pieces = pieces
        self.own_class = own_class(signature)

    def exact(self, case: Case) -> list[Tensor]:
        return self._widened(case, torch.float64, lambda tensor: tensor.to(torch.float64))

    def jittered(self, case: Case, amount: float) -> list[Tensor]:
        return self._widened(case, torch.float32, lambda tensor: _jitter(tensor.float(), amount))

    def in_class(self, case: Case, precision: Precision) -> list[Tensor]:
        if precision is self.own_class or precision is Precision.TF32:
            return self._run(case, Tensor.clone, lambda: [Switches.of(precision).applied()])
        dtype = DTYPES[precision]
        return self._run(
            case, lambda tensor: tensor.to(dtype), lambda: [Switches().applied(), default_dtype(dtype)]
        )

    def rounded_to_tf32(self, case: Case) -> list[Tensor]:
        rounding = RoundedToTf32()  # type: ignore[no-untyped-call]
        return self._run(case, Tensor.clone, lambda: [Switches().applied(), rounding])

    def _widened(self, case: Case, dtype: torch.dtype, convert: Callable[[Tensor], Tensor]) -> list[Tensor]:
        own = DTYPES[self.own_class]
        return self._run(
            case, convert, lambda: [Switches().applied(), default_dtype(dtype), Widened(own, dtype)]
        )

    def _run(
        self,
        case: Case,
        convert: Callable[[Tensor], Tensor],
        settings: Callable[[], list[AbstractContextManager[object]]],
    ) -> list[Tensor]:
        def call(part: Case) -> list[Tensor]:
            copies = {name: convert(t) if t.is_floating_point() else t.clone() for name, t in part.items()}
            with ExitStack() as stack:
                for setting in settings():
                    stack.enter_context(setting)
                return self._operator.call(copies)

        if not self._pieces:
            return [output.contiguous() for output in call(case)]
        names, rows = self._pieces.inputs, self._pieces.rows
        batch = len(case[names[0]])
        outputs: list[Tensor] = []
        for start in range(0, batch, rows):
            parts = call(case | {name: case[name][start : start + rows] for name in names})
            outputs = outputs or [part.new_empty(batch, *part.shape[1:]) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[start : start + rows] = part
        return outputs


def _jitter(tensor: Tensor, amount: float) -> Tensor:
    noise = torch.empty_like(tensor).normal_(0, amount)
    if is_whole(tensor.reshape(-1)[:64]) and is_whole(tensor):  # the first test spares most a second pass
        noise.abs_()  # moved away from zero, a label that is stored as a float still truncates to itself
    jittered = noise.mul_(tensor).nan_to_num_(0, 0, 0).add_(tensor)
    # Staying within the tensor's own range keeps a probability a probability, and a mask's ones exact.
    return jittered.clamp_(*tensor.aminmax()) if tensor.numel() > 1 else jittered
