"""Kernels for the scripted runner, which reads their verdicts from their code."""

from pathlib import Path

_TEMPLATE = (Path(__file__).parent / "scripted.cpp").read_text()


def kernel(time_ms=1.0, status="ok", confirm="", tag=0):
    """`confirm` is its status at the second stage, if that differs. `tag` only changes its hash."""
    script = f"time_ms={time_ms} status={status} confirm={confirm or status} tag={tag}"
    return _TEMPLATE.replace("SCRIPT", script)


def fenced(source):
    return f"Here is the kernel.\n\n```cpp\n{source}```\n"
