"""Compiles ./unit.cu to ./binary and ./unit.ptx: `nvrtc_script.py CONFINE_FOLDER LIBRARY OPTION…`.

A script of its own, so that a compile can be killed and can see only its headers. It calls NVRTC through
ctypes because importing the bindings would take longer than most compiles.
"""

import ctypes
import importlib
import os
import sys


def main() -> int:
    confine_folder, library, *options = sys.argv[1:]
    sys.path.append(confine_folder)
    confine = importlib.import_module("confine")
    nvrtc = ctypes.CDLL(library)
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    ctypes.CDLL(f"{library.rpartition('/')[0]}/libnvrtc-builtins.so.{major.value}.{minor.value}")
    confine.restrict_files([option[2:] for option in options if option.startswith("-I")], ["."])

    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), os.read(os.open("unit.cu", 0), 2**24), b"unit.cu", 0, None, None
    )
    words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = int(nvrtc.nvrtcCompileProgram(program, len(options), words))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    sys.stdout.buffer.write(fetch("ProgramLog").rstrip(b"\0"))
    if status == 0:
        for name, what in (("binary", "CUBIN"), ("unit.ptx", "PTX")):
            with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
                file.write(fetch(what))
    return status


if __name__ == "__main__":
    sys.exit(main())
