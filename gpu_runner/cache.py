"""The folder where builds are kept."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gpu_runner.failures import RunnerError

_KEEP_S = 14 * 24 * 3600


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpu-runner"
    root = Path(os.environ.get("GPU_RUNNER_CACHE") or default).resolve() / "builds"
    try:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise RunnerError(
            f"cannot keep builds in {root}: {error.strerror}. Set GPU_RUNNER_CACHE to a folder of this user's"
        ) from None
    return root


def cached_folder(key: str, fill: Callable[[Path], None]) -> Path:
    """The folder named `key`, filled if it is new. It appears whole or not at all, so there are no locks."""
    folder = cache_root() / key
    if folder.exists():
        os.utime(folder)
        return folder
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    try:
        fill(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # else another process built the same thing meanwhile
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


def prune() -> None:
    """Removes what has not been used for two weeks."""
    for entry in cache_root().iterdir():
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime > _KEEP_S:
                shutil.rmtree(entry)
