"""Cold candidates judged per minute, beside the usual harness (extension_harness.py), on the GPU at hand.

    python benchmarks/evaluator.py [--json] [--only alone|together|memory|tuning] [--target cpu]

Only the memory part can run on the cpu target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import psutil
from extension_harness import extension_source
from judging import CANDIDATES, LIBRARY, Admitted, Line, busy_kernel, operator, report

from gpu_runner.contracts import Target
from gpu_runner.plan import parse_plan, resolve
from gpu_runner.runner import Runner

_IN_A_ROW = 5  # so that the work which a runner does between two candidates is counted too
_serial = count()


def cold(name: str) -> str:
    """The candidate, changed so that no cache has seen it."""
    return (CANDIDATES / f"{name}.cu").read_text() + f"constexpr int SERIAL = {next(_serial)};\n"


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = perf_counter()
    work(*arguments)
    return perf_counter() - began


def usual_harness(admitted: Admitted, sources: list[str]) -> None:
    signature, device = admitted.admission.signature, admitted.runner.environment.device
    assert signature
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:

        def judge(source: str) -> None:
            folder = Path(tempfile.mkdtemp(dir=root))
            resolved = resolve(parse_plan(source), signature, device, {})
            (folder / "extension.cu").write_text(extension_source(source, resolved, signature))
            file = LIBRARY / "operators" / f"{admitted.spec.name}.py"
            command = [
                sys.executable,
                str(Path(__file__).with_name("extension_harness.py")),
                str(file),
                str(folder),
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

        list(pool.map(judge, sources))


def rates(ours_s: float, usual_s: float) -> Line:
    return {"per_minute": 60 / ours_s, "baseline_per_minute": 60 / usual_s, "ratio": usual_s / ours_s}


def alone(runner: Runner) -> Iterator[Line]:
    operators = [Admitted(runner, operator(name)) for name in ("softmax", "layernorm", "conv2d")]
    screens_s = [
        [seconds(each.passing, [cold(each.spec.name)]) for _ in range(_IN_A_ROW)] for each in operators
    ]
    usual_s = []
    for admitted, ours_s in zip(operators, screens_s, strict=True):
        usual_s.append(seconds(usual_harness, admitted, [cold(admitted.spec.name)]))
        figures = {"screen_s": statistics.mean(ours_s), "baseline_s": usual_s[-1]}
        yield {"part": "alone", "operator": admitted.spec.name, **figures, **rates(*figures.values())}
    all_s = [time_s for times in screens_s for time_s in times]
    summary = rates(statistics.mean(all_s), statistics.mean(usual_s))
    yield {"part": "alone", "operator": "all", "median_screen_s": statistics.median(all_s), **summary}


def together(runner: Runner, candidates: int = 32) -> Iterator[Line]:
    admitted = Admitted(runner, operator("softmax"))
    ours_s = seconds(admitted.passing, [cold("softmax") for _ in range(candidates)])
    yield {"part": "together", "candidates": candidates, "screens_s": ours_s}  # the baseline takes minutes
    usual_s = seconds(usual_harness, admitted, [cold("softmax") for _ in range(candidates)])
    yield {"part": "together", "candidates": candidates, **rates(ours_s / candidates, usual_s / candidates)}


def memory(runner: Runner, candidates: int = 500, batch: int = 25) -> Iterator[Line]:
    """The memory of the runner and its fork server; every other process lasts for one candidate.

    Pages of files are left out: the system may drop those at any time, which would hide a leak.
    """
    admitted, process = Admitted(runner, operator("relu", CANDIDATES)), psutil.Process()
    resident_mib = []
    for done in range(batch, candidates + 1, batch):
        admitted.passing([busy_kernel(runner.target, links) for links in range(done - batch, done)])
        sizes = [each.memory_info() for each in (process, *process.children())]
        resident_mib.append(sum(size.rss - size.shared for size in sizes) / 2**20)
        if done % 100 == 0:  # all of them take minutes
            first_mib, last_mib = resident_mib[0], resident_mib[-1]
            figures = {"first_mib": first_mib, "last_mib": last_mib, "ratio": last_mib / first_mib}
            processes = len(process.children(recursive=True))
            yield {"part": "memory", "candidates": done, **figures, "processes": processes}


def tuning(runner: Runner, times: int = 12) -> Iterator[Line]:
    """How much the torch.compile baseline depends on its tuner's luck. A short kernel shows that best."""
    times_ms = []
    with (
        tempfile.TemporaryDirectory() as cache,
        patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
        Runner(runner.target) as cold_runner,  # a runner keeps the environment that it started in
    ):
        for _ in range(times):
            for choice in Path(cache).rglob("*.best_config"):
                choice.unlink()
            baselines = Admitted(cold_runner, operator("fused_mlp")).admission.baselines
            times_ms.append({timing.name: timing.time_ms for timing in baselines}["compile"])
    figures = {"least_ms": min(times_ms), "most_ms": max(times_ms), "ratio": max(times_ms) / min(times_ms)}
    yield {"part": "tuning", "admissions": times, **figures}


def main() -> None:
    parts: dict[str, Callable[[Runner], Iterator[Line]]] = {
        "alone": alone,
        "together": together,
        "memory": memory,
        "tuning": tuning,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--target", type=Target, default=Target.CUDA)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache, Runner(args.target) as runner:
        os.environ["GPU_RUNNER_CACHE"] = cache
        for name in args.only or parts:
            for line in parts[name](runner):
                report(line | {"device": runner.environment.device.name}, args.json)


if __name__ == "__main__":
    main()
