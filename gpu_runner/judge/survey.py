"""Finds an operator's signature and appetite on the meta device, before anything is allocated."""

import contextlib
import math
import numbers
from collections import Counter
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from gpu_runner.contracts import ITEM_BYTES, AdmissionStatus, Buffer, OperatorSpec, Pieces, Role, Signature
from gpu_runner.failures import Refusal
from gpu_runner.judge.classes import DTYPES, Widened, default_dtype, own_class
from gpu_runner.judge.operators import Case, Operator, buffer_name, describe_error
from gpu_runner.judge.tracing import Metered, Operations, too_large

_META, _CPU = torch.device("meta"), torch.device("cpu")
_MARGIN = 1.2  # for the allocator and the libraries' own workspaces


@dataclass(frozen=True)
class Survey:
    signature: Signature
    operations: list[str]
    flops: int
    fits_whole: bool
    splits: list[Pieces]  # ways to compute references in pieces that the shapes allow, and that fit


def survey(spec: OperatorSpec, budget_bytes: int) -> Survey:
    try:
        return _survey(Operator(spec, _META), budget_bytes)
    except (RuntimeError, NotImplementedError, TypeError, ValueError):
        pass  # it looks at values, as .item() does, or it is broken: only real tensors can tell
    with Metered(limit_bytes=min(budget_bytes, psutil.virtual_memory().available // 2)):
        with contextlib.suppress(RuntimeError, NotImplementedError, TypeError, ValueError):
            return _survey(Operator(spec, _META, build_on=_CPU), budget_bytes)
        return _survey(Operator(spec, _CPU), budget_bytes)


def no_float64(cause: str) -> Refusal:
    return Refusal(
        AdmissionStatus.UNSUPPORTED,
        f"forward runs, but not in float64, which the reference needs: {cause}. Every tensor that it reads "
        "must be an input, or an attribute, parameter or buffer of the model: not a global, nor in a list",
    )


def _survey(operator: Operator, budget_bytes: int) -> Survey:
    case = operator.inputs() | {buffer_name(path): weight for path, weight in operator.weights.items()}
    with Metered() as as_written, Operations() as operations:
        outputs = operator.call({name: tensor.clone() for name, tensor in case.items()})
    signature = _signature(operator, case, outputs)
    read = sum(buffer.size_bytes for buffer in signature.buffers if buffer.role is not Role.OUTPUT)
    written = signature.of(Role.OUTPUT)
    # The kernel's buffers, the baselines' and two cases; then the float64 answer and an fp32 one.
    held = 4 * read + sum(buffer.size_bytes + 12 * buffer.numel for buffer in written)

    def need(peak_bytes: int) -> float:
        return _MARGIN * (held + max(peak_bytes, as_written.peak_bytes))

    with FlopCounterMode(display=False) as counter:
        try:
            whole = _float64_peak(operator, signature, case)[0]
        except RuntimeError as error:
            if operator.device == _META:
                raise
            raise no_float64(describe_error(error)) from None
    splits = []
    if whole > budget_bytes / 4 or need(whole) > budget_bytes:
        for pieces, peak in _splits(
            operator, signature, case, min(budget_bytes / 4, budget_bytes / _MARGIN - held)
        ):
            splits += [pieces] if need(peak) <= budget_bytes else []
    if need(whole) > budget_bytes and not splits:
        raise too_large(need(whole), budget_bytes)
    return Survey(signature, operations.names, counter.get_total_flops(), need(whole) <= budget_bytes, splits)


def _float64_peak(operator: Operator, signature: Signature, case: Case) -> tuple[int, list[Tensor]]:
    with Metered() as meter:
        wide = {name: t.double() if t.is_floating_point() else t.clone() for name, t in case.items()}
        with default_dtype(torch.float64), Widened(DTYPES[own_class(signature)], torch.float64):
            outputs = operator.call(wide)
    return meter.peak_bytes, outputs


def _splits(
    operator: Operator, signature: Signature, case: Case, aim_bytes: float
) -> list[tuple[Pieces, int]]:
    shapes = [buffer.shape for buffer in signature.of(Role.OUTPUT)]
    batch = shapes[0][:1]
    if not batch or any(shape[:1] != batch for shape in shapes):
        return []
    batched = [buffer.name for buffer in signature.of(Role.INPUT) if buffer.shape[:1] == batch]
    found = []
    for names in [batched, batched[:1]][: len(batched)]:
        rows, peak = batch[0], math.inf
        with contextlib.suppress(RuntimeError, ValueError, IndexError):
            while rows > 1 and peak > aim_bytes:
                rows = -(-rows // 2)
                peak, outputs = _float64_peak(operator, signature, case | {n: case[n][:rows] for n in names})
                if [list(output.shape) for output in outputs] != [[rows, *shape[1:]] for shape in shapes]:
                    raise ValueError
            found += [(Pieces(inputs=names, rows=rows), int(peak))] if rows < batch[0] else []
    return found


def _signature(operator: Operator, case: Case, outputs: list[Tensor]) -> Signature:
    inputs = [name for name in operator.arguments if name not in operator.constants]
    buffers = [_buffer(name, Role.INPUT, case[name]) for name in inputs]
    buffers += [
        _buffer(buffer_name(path), Role.WEIGHT, weight, path) for path, weight in operator.weights.items()
    ]
    buffers += [_buffer(f"out{at}" if outputs[1:] else "out", Role.OUTPUT, t) for at, t in enumerate(outputs)]
    if twice := [name for name, count in Counter(buffer.name for buffer in buffers).items() if count > 1]:
        raise Refusal(
            AdmissionStatus.UNSUPPORTED, f"two buffers would be named {twice[0]}; rename one of them"
        )
    scalars: dict[str, int | float] = {}
    for name, value in operator.constants.items():
        if isinstance(value, numbers.Real) and math.isfinite(value):
            scalars[name] = int(value) if isinstance(value, numbers.Integral) else float(value)
        elif any(isinstance(leaf, Tensor) for leaf in tree_leaves(value)):
            raise Refusal(
                AdmissionStatus.UNSUPPORTED, f"{name} holds tensors; pass each as an argument of its own"
            )
    return Signature(buffers=buffers, scalars=scalars, arguments=operator.arguments)


def _buffer(name: str, role: Role, tensor: Tensor, path: str = "") -> Buffer:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in ITEM_BYTES or dtype == "float64" or tensor.layout != torch.strided:
        raise Refusal(
            AdmissionStatus.UNSUPPORTED,
            f"{name} is {dtype if tensor.layout == torch.strided else 'sparse'}; "
            "buffers must be dense float32, float16, bfloat16, integers or bool",
        )
    return Buffer(name=name, role=role, dtype=dtype, shape=list(tensor.shape), path=path)
