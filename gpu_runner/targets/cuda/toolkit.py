"""Finds NVIDIA's libraries, headers and tools, in Python's wheels or in a CUDA toolkit."""

import os
import shutil
import sys
from pathlib import Path

from gpu_runner.failures import RunnerError

_ADVICE = "install the project's nvrtc extra, or point CUDA_HOME at a CUDA 13 toolkit"


def _roots() -> list[Path]:
    wheels = [Path(entry) / "nvidia" / "cu13" for entry in sys.path if entry]
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    return [root.resolve() for root in (*wheels, *map(Path, filter(None, homes))) if root.is_dir()]


def nvrtc_library() -> Path:
    for root in _roots():
        for folder in ("lib", "lib64"):
            if (library := root / folder / "libnvrtc.so.13").exists():
                return library.resolve()
    raise RunnerError(f"NVRTC 13 was not found: {_ADVICE}")


def include_folders() -> list[Path]:
    for root in _roots():
        include = (root / "include").resolve()
        if all((include / part).exists() for part in ("cuda_fp16.h", "crt/mma.h", "cccl/cub")):
            return [include, include / "cccl"]
    raise RunnerError(f"CUDA's headers were not found: {_ADVICE}")


def find_tool(name: str) -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(root / "bin") for root in _roots())]
    return shutil.which(name, path=os.pathsep.join(folders))
