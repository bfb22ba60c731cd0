"""Starts a command with limits on its memory, files and life: `confine.py SPEC COMMAND…`.

It runs under `python -I -S`, which starts in milliseconds, so it imports only the standard library.
"""

import ctypes
import json
import os
import resource
import signal
import stat
import struct
import sys

_libc = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_PARENT_DEATH_SIGNAL, _GET_SECCOMP, _SET_NO_NEW_PRIVILEGES = 1, 21, 38
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIRECTORY, _TRUNCATE = 1, 2, 4, 8, 1 << 14


def landlock_version() -> int:
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, 0, 1))) if sys.platform == "linux" else 0


def has_seccomp() -> bool:
    return sys.platform == "linux" and int(_libc.prctl(_GET_SECCOMP, 0, 0, 0, 0)) >= 0


def die_with_parent(parent: int, signal_number: int = signal.SIGKILL) -> None:
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, int(signal_number), 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def restrict_files(readable: list[str], writable: list[str]) -> None:
    """Hides every other file from this process and its children, where the kernel has Landlock."""
    if not (version := landlock_version()):
        return
    everything = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("Q", everything), 8, 0))
    for paths, rights in ((readable, _EXECUTE | _READ_FILE | _READ_DIRECTORY), (writable, everything)):
        for path in filter(os.path.exists, paths):
            handle = os.open(path, os.O_PATH)
            is_folder = stat.S_ISDIR(os.fstat(handle).st_mode)
            allowed = rights if is_folder else rights & (_EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE)
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0))
            os.close(handle)
    _checked(_libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock refused")
    return result


def _stay_as_supervisor(parent: int) -> None:
    """Returns in a child. This process stays, to take the command's own children along if the runner dies."""
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))
    die_with_parent(parent, signal.SIGTERM)
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(code if code >= 0 else 128 - code)


def main() -> None:
    spec = json.loads(sys.argv[1])
    if spec["has_children"]:
        _stay_as_supervisor(spec["parent"])
    else:
        die_with_parent(spec["parent"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for limit, value in (
        (resource.RLIMIT_AS, spec["memory_bytes"]),
        (resource.RLIMIT_FSIZE, spec["file_bytes"]),
    ):
        if value:
            resource.setrlimit(limit, (value, value))
    if spec["readable"]:
        restrict_files(spec["readable"], spec["writable"])
    # Python adds a locale to the environment that it was given.
    environment = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
    os.execve(sys.argv[2], sys.argv[2:], environment)


if __name__ == "__main__":
    main()
