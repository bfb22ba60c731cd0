"""A short digest of Nsight Compute's counters, for prompts and pages."""

import csv
import math
import re
from pathlib import Path

from gpu_runner.build import Build
from gpu_runner.contracts import KernelProfile, Profile, Signature
from gpu_runner.limits import Limits
from gpu_runner.targets.cuda.toolkit import find_tool
from gpu_runner.targets.cuda.watched import Replay, watch, why_unfinished

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
# Our name: Nsight's name, a factor from its base unit, and how the digest says it.
_METRICS = {
    "duration_us": ("gpu__time_duration.sum", 1e-3, "{:.4g} µs"),
    "dram_percent": (f"gpu__dram_throughput{_OF_PEAK}", 1, "DRAM {:.0f}%"),
    "l2_percent": (f"lts__throughput{_OF_PEAK}", 1, "L2 {:.0f}%"),
    "l1_percent": (f"l1tex__throughput{_OF_PEAK}", 1, "L1 and shared {:.0f}%"),
    "sm_percent": (f"sm__throughput{_OF_PEAK}", 1, "SM {:.0f}%"),
    "tensor_percent": (f"sm__pipe_tensor_cycles_active{_OF_PEAK}", 1, "tensor cores {:.0f}% of peak"),
    "occupancy_percent": ("sm__warps_active.avg.pct_of_peak_sustained_active", 1, "occupancy {:.0f}%"),
    "dram_read_mb": ("dram__bytes_read.sum", 1e-6, "{:.4g} MB read"),
    "dram_written_mb": ("dram__bytes_write.sum", 1e-6, "{:.4g} MB written"),
    "l2_hit_percent": ("lts__t_sector_hit_rate.pct", 1, "L2 hits {:.0f}%"),
    "bank_conflicts": ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", 1, "{:.3g} bank conflicts"),
    "shared_wavefronts": ("l1tex__data_pipe_lsu_wavefronts_mem_shared.sum", 1, "{:.3g} shared wavefronts"),
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_MOST_LAUNCHES = 8


def profile(build: Build, signature: Signature, samples: Path, limits: Limits) -> Profile:
    if not (tool := find_tool("ncu")):
        return Profile(available=False, digest="no profile: Nsight Compute (ncu) is not installed")
    options = [
        *("--clock-control", "none"),  # by default it would lock the GPU's clocks
        *("--csv", "--page", "raw", "--print-units", "base", "--launch-count", str(_MOST_LAUNCHES)),
        *("--section", "WarpStateStats", "--metrics", ",".join(name for name, _, _ in _METRICS.values())),
    ]
    run = watch([tool, *options], Replay.of(build, signature), samples, limits)
    if not (kernels := parse_report(run.output)):
        return Profile(
            available=False, digest=f"no profile: Nsight Compute failed: {why_unfinished(run, limits)}"
        )
    return Profile(available=True, digest="\n".join(map(_digest, kernels)), kernels=kernels)


def parse_report(output: str) -> list[KernelProfile]:
    kernels = []
    for row in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        values = {name: number for name, text in row.items() if (number := _number(text)) is not None}
        metrics = {
            ours: values[name] * factor for ours, (name, factor, _) in _METRICS.items() if name in values
        }
        stalls = {
            m[1]: value
            for name, value in values.items()
            if (m := _STALL.fullmatch(name)) and m[1] != "selected"
        }
        worst = sorted(stalls, key=stalls.__getitem__, reverse=True)[:3]
        shares = {reason: round(100 * stalls[reason] / (sum(stalls.values()) or 1), 1) for reason in worst}
        if metrics and row.get("Kernel Name"):  # the second row holds only units
            kernels.append(KernelProfile(kernel=row["Kernel Name"], metrics=metrics, stalls=shares))
    return kernels


def _number(text: object) -> float | None:
    try:
        number = float(str(text).replace(",", ""))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _digest(kernel: KernelProfile) -> str:
    figures = ", ".join(_METRICS[name][2].format(value) for name, value in kernel.metrics.items())
    stalls = ", ".join(f"{reason.replace('_', ' ')} {share:.0f}%" for reason, share in kernel.stalls.items())
    return f"{kernel.kernel}: {figures}; stalls: {stalls or 'not measured'}"
