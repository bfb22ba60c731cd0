"""The memory that a kernel is handed: buffers between guard zones, poisoned before each call."""

import torch
from torch import Tensor

from gpu_runner.contracts import Buffer, Role, VerdictStatus
from gpu_runner.failures import KernelFailure
from gpu_runner.judge.operators import Case
from gpu_runner.targets.backend import Backend

ALIGNMENT, GUARD_BYTES = 256, 4096
# Repeated, each of these 16-bit patterns is a NaN in fp16, bf16 and fp32.
_POISON = 0x7FFB
_GUARDS = range(0x7F81, 0x7FBF)  # signalling NaNs, which differ by buffer: a copy or a sum changes them
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Arena:
    def __init__(self, backend: Backend, buffers: list[Buffer]) -> None:
        self._buffers = buffers
        self.offsets: dict[str, int] = {}
        edges = [0]
        for buffer in buffers:
            self.offsets[buffer.name] = edges[-1] + GUARD_BYTES
            edges.append(edges[-1] + -(-buffer.size_bytes // ALIGNMENT) * ALIGNMENT + 2 * GUARD_BYTES)
        edges[-1] += -edges[-1] % GUARD_BYTES  # the last guard takes the rest of its page
        self.memory = backend.allocate(edges[-1] or ALIGNMENT)
        data = self.memory.data
        self._bytes = {b.name: data[self.offsets[b.name] :][: b.size_bytes] for b in buffers}
        self.tensors = {
            b.name: self._bytes[b.name].view(getattr(torch, b.dtype)).view(b.shape) for b in buffers
        }
        self._guards: dict[str, Tensor] = {}
        for at, buffer in enumerate(buffers):
            _fill(data[edges[at] : edges[at + 1]], _GUARDS[at % len(_GUARDS)])
            start = self.offsets[buffer.name]
            self._guards[f"before the start of {buffer.name}"] = data[edges[at] : start]
            self._guards[f"past the end of {buffer.name}"] = data[start + buffer.size_bytes : edges[at + 1]]
        self._intact = self._read_guards()

    def load(self, case: Case) -> None:
        for buffer in self._buffers:
            if buffer.role in (Role.INPUT, Role.WEIGHT):
                self.tensors[buffer.name].copy_(case[buffer.name])
            else:
                _fill(self._bytes[buffer.name], _POISON)

    def outputs(self) -> list[Tensor]:
        return [self.tensors[buffer.name] for buffer in self._buffers if buffer.role is Role.OUTPUT]

    def check_guards(self) -> None:
        if torch.equal(self._read_guards(), self._intact):
            return
        before = self._intact.split([len(guard) for guard in self._guards.values()])
        where = next(
            w for (w, now), was in zip(self._guards.items(), before, strict=True) if not torch.equal(now, was)
        )
        raise KernelFailure(VerdictStatus.WRONG, f"the kernel wrote {where}")

    def check_inputs(self, case: Case) -> None:
        for name, tensor in case.items():
            word = _WORDS[tensor.element_size()]
            if not torch.equal(self.tensors[name].view(word), tensor.view(word)):
                raise KernelFailure(
                    VerdictStatus.WRONG, f"the kernel wrote to its input {name}, which is read-only"
                )

    def _read_guards(self) -> Tensor:
        return torch.cat([*self._guards.values(), self.memory.data[:0]])


def _fill(data: Tensor, pattern: int) -> None:
    whole = len(data) // 4 * 4
    data[:whole].view(torch.int32).fill_(pattern << 16 | pattern)
    for at in range(whole, len(data)):
        data[at : at + 1].fill_(pattern.to_bytes(2, "little")[at % 2])
