"""Compiles a kernel to a cubin with NVRTC."""

import hashlib
import re
from pathlib import Path

from gpu_runner.contracts import Resources
from gpu_runner.isolation import confine
from gpu_runner.isolation.tools import BARE_PYTHON, Confinement, run_tool
from gpu_runner.limits import MAX_BINARY_BYTES, Limits
from gpu_runner.plan import Resolved, translation_unit
from gpu_runner.targets.compiler import Facts, raise_on_failure
from gpu_runner.targets.cuda import inspection, toolkit

_HERE = Path(__file__).parent
_STAND_INS = _HERE / "include"
_OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--generate-line-info",
    "--no-cache",  # NVRTC's own cache would start the driver
    "--disable-warnings",
    "--ptxas-options=-v",
    "--pre-include=kernelweb_basics.h",
)
_REPORT = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes spill stores.*\n"
    r".*?Used (\d+) registers(?:.*?(\d+) bytes smem)?"
)


class Compiler:
    def __init__(self) -> None:
        self._library = toolkit.nvrtc_library()
        self._options = [*_OPTIONS, *(f"-I{folder}" for folder in (_STAND_INS, *toolkit.include_folders()))]
        stand_ins = b"".join(path.read_bytes() for path in sorted(_STAND_INS.rglob("*")) if path.is_file())
        self.identity = repr(
            (self._library.stat().st_size, self._options, hashlib.sha256(stand_ins).hexdigest())
        )

    def compile(self, source: str, resolved: Resolved, binary: Path, limits: Limits) -> Facts:
        folder = binary.parent
        (folder / "unit.cu").write_text(translation_unit(source, resolved), encoding="utf-8")
        script = [*BARE_PYTHON, str(_HERE / "nvrtc_script.py"), str(Path(confine.__file__).parent)]
        run = run_tool(
            [*script, str(self._library), f"--gpu-architecture={resolved.arch}", *self._options],
            folder,
            limits.compile_timeout_s,
            Confinement(int(limits.compile_memory_gib * 2**30), MAX_BINARY_BYTES, has_children=False),
            env={},
        )
        raise_on_failure(run, limits)
        ptx = inspection.without_comments((folder / "unit.ptx").read_text(errors="replace"))
        for scratch in ("unit.cu", "unit.ptx"):
            (folder / scratch).unlink()
        inspection.check_launches(ptx, resolved)
        inspection.refuse_hidden_state(ptx)
        return Facts(
            resources=_resources(run.output, resolved),
            polling_kernels=inspection.polling_kernels(ptx),
            uses_mbarriers="mbarrier.arrive" in ptx,
        )


def _resources(log: str, resolved: Resolved) -> list[Resources]:
    launches = sorted(resolved.launches, key=lambda launch: launch.shared_bytes)  # so the largest is kept
    dynamic_bytes = {launch.kernel: launch.shared_bytes for launch in launches}
    return [
        Resources(
            kernel=name,
            registers=int(registers),
            spill_bytes=int(spills),
            shared_bytes=int(shared or 0) + dynamic_bytes[name],
        )
        for name, spills, registers, shared in _REPORT.findall(log)
        if name in dynamic_bytes
    ]
