"""Compiles a kernel to a shared library, with a compiler that can see only its own files."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from gpu_runner.cache import cached_folder
from gpu_runner.failures import RunnerError
from gpu_runner.isolation.tools import Confinement, ToolRun, run_tool
from gpu_runner.limits import MAX_BINARY_BYTES, Limits
from gpu_runner.plan import Resolved, translation_unit
from gpu_runner.targets.compiler import Facts, raise_on_failure, refuse
from gpu_runner.targets.cpu import inspection

_HERE = Path(__file__).parent
_FLAGS = (
    *(
        "-std=c++17",
        "-O3",
        "-march=native",
        "-fopenmp",
        "-fno-math-errno",
        "-fno-exceptions",
        "-U_FORTIFY_SOURCE",
    ),
    *("-w", "-fmax-errors=8", "-fdiagnostics-color=never", "-pipe", "-fPIC", "-shared"),
    "-nostartfiles",  # they bring a constructor and a variable, which would hide the kernel's own
)


class Compiler:
    def __init__(self) -> None:
        if not (gxx := shutil.which("g++")):
            raise RunnerError("the cpu target needs g++: install it, as with `apt install g++`")
        self._gxx = gxx
        self._env = {"PATH": os.environ.get("PATH", os.defpath), "TMPDIR": ".", "LC_ALL": "C"}
        # The preprocessor's account of itself names its version, the CPU's features and its header folders.
        account = self._ask("-march=native", "-E", "-v", "-xc++", os.devnull)
        self.identity = repr((_FLAGS, account))
        headers = account.partition("<...> search starts here:")[2].partition("End of search list")[0].split()
        programs = [self._ask(f"-print-prog-name={name}").strip() for name in ("cc1plus", "as", "ld")]
        libraries = [
            self._ask(f"-print-file-name={name}").strip() for name in ("libc.so.6", "libgomp.so", "libgcc.a")
        ]
        self.library_folders = [str(Path(library).resolve().parent) for library in libraries] + [
            "/etc/ld.so.cache"
        ]
        tools = [shutil.which(program) or program for program in (gxx, *programs)]
        self._readable = [*headers, *tools, str(Path(programs[0]).parent), *self.library_folders]

    def compile(self, source: str, resolved: Resolved, binary: Path, limits: Limits) -> Facts:
        folder = binary.parent
        (folder / "kernel.cpp").write_text(source, encoding="utf-8")  # g++ quotes its lines in errors
        (folder / "unit.cpp").write_text(
            translation_unit(source, resolved) + _signature_checks(resolved), "utf-8"
        )
        confinement = Confinement(
            int(limits.compile_memory_gib * 2**30), MAX_BINARY_BYTES, self._readable, [".", os.devnull]
        )
        command = [self._gxx, *_FLAGS, "unit.cpp", "-o", binary.name]
        run = run_tool(command, folder, limits.compile_timeout_s, confinement, self._env)
        _refuse_plan_mismatch(run, resolved)
        if "undefined reference to `__dso_handle'" in run.output:  # it would register a destructor
            raise inspection.refuse_state("a global or static object, such as a std::vector,")
        raise_on_failure(run, limits)
        for scratch in ("kernel.cpp", "unit.cpp"):
            (folder / scratch).unlink()
        inspection.check_library(binary, resolved)
        return Facts()

    def host_program(self) -> Path:
        """The small program that loads a kernel and calls it, built once."""
        source = _HERE / "host.cpp"

        def fill(folder: Path) -> None:
            command = [self._gxx, "-O1", "-fopenmp", str(source), "-o", "host", "-Wl,--no-as-needed", "-ldl"]
            run = run_tool(command, folder, 120, Confinement(), self._env)
            if run.exit_code:
                raise RunnerError(f"g++ cannot build the cpu target's host program: {run.output[-1000:]}")

        return (
            cached_folder(hashlib.sha256(source.read_bytes() + self.identity.encode()).hexdigest(), fill)
            / "host"
        )

    def _ask(self, *arguments: str) -> str:
        done = subprocess.run(
            [self._gxx, *arguments], capture_output=True, text=True, env=self._env, check=False
        )
        return done.stdout + done.stderr


def _signature_checks(resolved: Resolved) -> str:
    """C++ that fails, on line N of "plan", when the Nth launch does not match its function."""
    lines = [
        "template <class... P> constexpr int kernelweb_pointers(void (*)(P*...)) { return sizeof...(P); }",
        '#line 1 "plan"',
        *(
            f"static_assert(kernelweb_pointers({each.kernel}) == {len(each.args)});"
            for each in resolved.launches
        ),
    ]
    return "\n" + "\n".join(lines) + "\n"


def _refuse_plan_mismatch(run: ToolRun, resolved: Resolved) -> None:
    first_error = re.search(r"^(\S+?):(\d+):\d+: (?:fatal )?error: (.*)", run.output, re.MULTILINE)
    if first_error and first_error[1] == "plan" and "end of input" not in first_error[3]:
        launch = resolved.launches[min(int(first_error[2]), len(resolved.launches)) - 1]
        raise refuse(
            f'the plan needs extern "C" void {launch.kernel}(…) with one pointer for each of its '
            f"{len(launch.args)} arguments, and the code has none. Sizes are constexpr, not passed"
        )
