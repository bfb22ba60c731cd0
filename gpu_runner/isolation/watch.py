"""Pages of shared memory on which judging processes say what they are doing."""

import mmap
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LAYOUT = struct.Struct("d64s")


class Watch:
    """A step and its deadline. A pipe would wake the supervisor while a call is being timed."""

    def __init__(self) -> None:
        self._page = mmap.mmap(-1, _LAYOUT.size)

    @contextmanager
    def doing(self, step: str, timeout_s: float | None = None) -> Iterator[None]:
        """An exception leaves the step standing, so that the supervisor knows whom to blame."""
        self.begin(step, timeout_s)
        yield
        self.clear()

    def begin(self, step: str, timeout_s: float | None) -> None:
        self._page[:] = _LAYOUT.pack(time.monotonic() + timeout_s if timeout_s else 0, step.encode())

    def wait_until_done(self) -> None:
        while self.step and not self.overdue:
            time.sleep(0.002)

    def clear(self) -> None:
        self._page[:] = bytes(_LAYOUT.size)

    @property
    def step(self) -> str:
        return str(_LAYOUT.unpack(self._page)[1].rstrip(b"\0").decode())

    @property
    def overdue(self) -> bool:
        return bool(0 < _LAYOUT.unpack(self._page)[0] < time.monotonic())
