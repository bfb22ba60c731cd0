"""`gpu-runner doctor`: checks what a runner needs of its host, and says how to mend what is missing."""

import argparse
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from importlib import import_module
from pathlib import Path

from gpu_runner import driver
from gpu_runner.cache import cache_root
from gpu_runner.contracts import Target
from gpu_runner.failures import RunnerError
from gpu_runner.isolation import confine
from gpu_runner.messages import celery_app
from gpu_runner.runner import Runner
from gpu_runner.targets import compiler_for
from gpu_runner.targets.cuda import toolkit

_CUDA = (13, 0)
_EXTRA = 'In the checkout, with nvcc on the PATH: pip install ".[cuda]" (or "./deploy/runner[cuda]").'


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"  # what is in use works, but something else would not
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Health
    message: str
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        type=Target,
        choices=list(Target),
        help="the one that must work (default: cuda with a GPU)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def main(args: argparse.Namespace) -> int:
    def findings() -> Iterator[Finding]:
        yield from check_host(args.target)
        if url := os.environ.get("KERNELWEB_REDIS_URL"):
            yield check_broker(url)
        else:
            remedy = "Set KERNELWEB_REDIS_URL, which `gpu-runner worker` reads too."
            yield Finding("broker", Health.WARNING, "none is named", remedy)

    return report(findings(), as_json=args.json)


def report(findings: Iterable[Finding], *, as_json: bool) -> int:
    """Prints each as it comes, and returns the exit status."""
    failed = False
    for finding in findings:
        failed |= finding.status is Health.FAILED
        remedy = f"\n{'':22}{finding.remedy}" if finding.remedy else ""
        text = f"{finding.status:9}{finding.check:13}{finding.message}{remedy}"
        print(json.dumps(asdict(finding)) if as_json else text, flush=True)
    return int(failed)


def check_host(target: Target | None) -> Iterator[Finding]:
    """What only the other target needs is a warning."""
    cuda = [_driver(), _nvrtc(), _pycuda()]
    target = target or (Target.CUDA if _has_gpu() else Target.CPU)
    needs = {Target.CUDA: cuda, Target.CPU: [_cpu_compiler()]}
    for each, findings in needs.items():
        for finding in findings:
            spared = finding.status is Health.FAILED and each is not target
            note = f"{finding.message}; only the {each} target needs it"
            yield replace(finding, status=Health.WARNING, message=note) if spared else finding
    yield _confinement()
    if target is Target.CUDA:
        yield _tool("sanitizer", "compute-sanitizer", "confirmed kernels are flagged as not sanitized")
        yield _tool("profiler", "ncu", "there are no profiles")
    yield (builds := _builds())
    if all(finding.status is Health.OK for finding in (*needs[target], builds)):
        yield _runner(target)


def check_broker(url: str) -> Finding:
    place = re.sub(r"//.*@|\?.*", lambda found: "//" if "@" in found[0] else "", url)
    try:
        with celery_app(url).connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # a URL that cannot be parsed raises what it likes, and may quote a password
        cause = "the URL cannot be read" if isinstance(error, ValueError) else error
        remedy = "Start Redis, and check the host, port and password in KERNELWEB_REDIS_URL."
        return Finding("broker", Health.FAILED, f"{place}: {cause}", remedy)
    return Finding("broker", Health.OK, f"Redis answers at {place}")


def _has_gpu() -> bool:
    """Even one that cannot be used, since that is what has to be mended."""
    try:
        return Path("/dev/nvidiactl").exists() or bool(driver.first_gpu())
    except RunnerError:
        return False


def _driver() -> Finding:
    remedy = "Install NVIDIA's driver 580 or later, check `nvidia-smi`, and look at CUDA_VISIBLE_DEVICES."
    try:
        gpu = driver.first_gpu()
    except RunnerError as error:
        return Finding("driver", Health.FAILED, str(error), remedy)
    message = f"{gpu.name}, with a driver for CUDA {'.'.join(map(str, gpu.driver_cuda))}"
    if gpu.driver_cuda < _CUDA:
        return Finding("driver", Health.FAILED, f"{message}, which is too old", remedy)
    return Finding("driver", Health.OK, message)


def _nvrtc() -> Finding:
    try:
        toolkit.include_folders()
        return Finding("NVRTC", Health.OK, str(toolkit.nvrtc_library()))
    except RunnerError as error:
        return Finding("NVRTC", Health.FAILED, str(error).partition(":")[0], _EXTRA)


def _pycuda() -> Finding:
    try:
        for name in ("pycuda.driver", "cuda.bindings.driver"):
            import_module(name)
    except (ImportError, OSError) as error:
        return Finding("PyCUDA", Health.FAILED, str(error), _EXTRA)
    return Finding("PyCUDA", Health.OK, import_module("pycuda").VERSION_TEXT)


def _cpu_compiler() -> Finding:
    try:
        compiler_for(Target.CPU)
    except RunnerError as error:
        return Finding("g++", Health.FAILED, str(error).partition(":")[0], "Install it: apt install g++")
    return Finding("g++", Health.OK, "it is on the PATH")


def _confinement() -> Finding:
    parts = {"Landlock": confine.landlock_version() > 0, "seccomp": confine.has_seccomp()}
    if not (missing := [name for name, present in parts.items() if not present]):
        return Finding("confinement", Health.OK, f"Landlock {confine.landlock_version()} and seccomp")
    message = f"there is no {' and no '.join(missing)}, so the cpu target runs only the bank's kernels"
    remedy = "Use Linux 5.13 or later with landlock in /sys/kernel/security/lsm, and Docker 23 or later."
    return Finding("confinement", Health.WARNING, message, remedy)


def _builds() -> Finding:
    try:
        return Finding("builds", Health.OK, f"they are kept in {cache_root()}")
    except RunnerError as error:
        cause, _, remedy = str(error).rpartition(". ")
        return Finding("builds", Health.FAILED, cause, f"{remedy}.")


def _tool(check: str, name: str, loss: str) -> Finding:
    if path := toolkit.find_tool(name):
        return Finding(check, Health.OK, path)
    remedy = "Install the CUDA 13 toolkit, and point CUDA_HOME at it."
    return Finding(check, Health.WARNING, f"{name} was not found, so {loss}", remedy)


def _runner(target: Target) -> Finding:
    try:
        with Runner(target) as runner:
            environment = runner.environment
    except RunnerError as error:
        build = "a CUDA 13 build of " if target is Target.CUDA else ""
        return Finding("runner", Health.FAILED, str(error), f"Install {build}torch 2.11 or later.")
    return Finding(
        "runner", Health.OK, f"{target} starts, on {environment.device.name}, torch {environment.torch}"
    )
