"""compute-sanitizer's view of a kernel: bad accesses on the whole grid, and races in shared memory."""

import itertools
import math
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_runner.build import Build
from gpu_runner.contracts import Device, Sanitizer, Signature
from gpu_runner.limits import Limits
from gpu_runner.plan.resolve import ResolvedLaunch
from gpu_runner.targets.cuda.toolkit import find_tool
from gpu_runner.targets.cuda.watched import FINISHED, Replay, watch, why_unfinished

_OPTIONS = [
    "--print-limit",
    "3",
    "--report-api-errors",
    "no",
    "--show-backtrace",
    "no",
    "--target-processes",
    "all",
]
# Without padding, a read just past one buffer lands in the next, and passes.
_OWN_OPTIONS = {"memcheck": ["--padding", "4096"], "racecheck": []}
_FAULTS = {
    "memcheck": re.compile(
        r"^=+ (Invalid |Misaligned |Out-of-range |Illegal |Stack overflow).*", re.MULTILINE
    ),
    "racecheck": re.compile(r"^=+ Error: Race reported.*", re.MULTILINE),
}


def sanitize(build: Build, signature: Signature, device: Device, samples: Path, limits: Limits) -> Sanitizer:
    if not (tool := find_tool("compute-sanitizer")):
        return Sanitizer(status="unavailable", message="compute-sanitizer is not installed")
    replays = {"memcheck": Replay.of(build, signature)}
    if any(entry.shared_bytes for entry in build.resources):
        few = build.resolved.model_copy(
            update={"launches": [_cut(each, device) for each in build.resolved.launches]}
        )
        replays["racecheck"] = replays["memcheck"].model_copy(update={"resolved": few})
    with ThreadPoolExecutor() as pool:
        runs = {
            check: pool.submit(
                watch, [tool, "--tool", check, *_OPTIONS, *_OWN_OPTIONS[check]], replay, samples, limits
            )
            for check, replay in replays.items()
        }
    unfinished = {}
    for check, run in ((check, future.result()) for check, future in runs.items()):
        if fault := _FAULTS[check].search(run.output):
            return Sanitizer(
                status="errors", message=f"{check}: {_first_report(run.output[fault.start() :])}"
            )
        if FINISHED not in run.output or "not supported" in run.output:
            unfinished[check] = why_unfinished(run, limits)
    words = [
        f"{c} did not finish: {unfinished[c]}" if c in unfinished else f"{c} found nothing" for c in replays
    ]
    if not unfinished:
        return Sanitizer(status="clean", message="; ".join(words))
    return Sanitizer(
        status="partial" if len(unfinished) < len(replays) else "unavailable", message="; ".join(words)
    )


def _cut(launch: ResolvedLaunch, device: Device) -> ResolvedLaunch:
    """Racecheck is very slow, and its races lie within a block, so a large grid is cut to one corner."""
    if launch.cooperative or math.prod(launch.grid) <= 2 * device.sm_count:
        return launch
    x, y, z = launch.grid
    return launch.model_copy(update={"grid": (min(x, 16), min(y, 2), min(z, 2))})


def _first_report(log: str) -> str:
    lines = [line.lstrip("=").strip() for line in log.splitlines()[:6]]
    return re.sub(r"\+0x[0-9a-f]+", "", " ".join(itertools.takewhile(bool, lines)))[:600]
