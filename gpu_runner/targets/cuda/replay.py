"""Makes a kernel's launches once, without torch, for NVIDIA's tools to watch.

Its argument is a Replay file, and sample inputs lie in the current folder. Each buffer is an allocation of
its own, so that the sanitizer knows its exact bounds.
"""

import os
import sys
from pathlib import Path

import pycuda.driver as pycuda

from gpu_runner.contracts import Buffer
from gpu_runner.targets.cuda.launcher import Launcher, enter_primary_context
from gpu_runner.targets.cuda.watched import FINISHED, Replay


def _fill(pointer: int, buffer: Buffer) -> None:
    sample = Path(f"{buffer.name}.bin")
    if not sample.exists() or not buffer.size_bytes:
        return
    data = sample.read_bytes()
    pycuda.memcpy_htod(pointer, data)
    filled = len(data)
    while filled < buffer.size_bytes:
        pycuda.memcpy_dtod(pointer + filled, pointer, min(filled, buffer.size_bytes - filled))
        filled *= 2


def main() -> None:
    replay = Replay.model_validate_json(Path(sys.argv[1]).read_text())
    enter_primary_context()
    allocations = {buffer.name: pycuda.mem_alloc(buffer.size_bytes or 1) for buffer in replay.buffers}
    pointers = {name: int(allocation) for name, allocation in allocations.items()}
    for buffer in replay.buffers:
        _fill(pointers[buffer.name], buffer)
    launcher = Launcher(replay.cubin.read_bytes(), replay.resolved, pointers)
    launcher.launch()
    pycuda.Context.synchronize()
    print(FINISHED, flush=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(f"replay failed: {error}", flush=True)
        os._exit(1)  # PyCUDA's clean-up aborts in a dead context
    pycuda.Context.pop()
