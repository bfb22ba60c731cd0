"""What ships with KernelWeb, as data: built-in operators, the bank's kernels and recorded runs."""

import hashlib
from functools import cache
from pathlib import Path

from gpu_runner.text import read_source

FOLDER = Path(__file__).parent


@cache
def builtin_sources() -> dict[str, str]:
    return {path.stem: read_source(path) for path in sorted((FOLDER / "operators").glob("[!_]*.py"))}


def source_hash(source: str) -> str:
    return hashlib.sha256(source.strip().encode()).hexdigest()
