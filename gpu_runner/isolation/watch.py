"""A page of memory on which a judging process tells its supervisor what it is doing, and until when."""

import mmap
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LAYOUT = struct.Struct("d64s")


class Watch:
    """Shared memory rather than a pipe, so that nobody is woken while a call is being timed."""

    def __init__(self) -> None:
        self._page = mmap.mmap(-1, _LAYOUT.size)

    @contextmanager
    def doing(self, step: str, timeout_s: float | None = None) -> Iterator[None]:
        """An exception leaves the step standing, so that the supervisor knows whom to blame."""
        deadline = time.monotonic() + timeout_s if timeout_s else 0
        self._page[:] = _LAYOUT.pack(deadline, step.encode())
        yield
        self.clear()

    def clear(self) -> None:
        self._page[:] = bytes(_LAYOUT.size)

    @property
    def step(self) -> str:
        return str(_LAYOUT.unpack(self._page)[1].rstrip(b"\0").decode())

    @property
    def overdue(self) -> bool:
        return bool(0 < _LAYOUT.unpack(self._page)[0] < time.monotonic())
