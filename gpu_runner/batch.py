"""`gpu-runner batch`: does the jobs that `kernelweb jobs export` wrote, on a host that reaches no broker."""

import argparse
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from gpu_runner.contracts import Job, JobResult, Target
from gpu_runner.messages import JOB_SUFFIX, RESULT_SUFFIX, read_file, write_file
from gpu_runner.runner import Runner, RunnerError
from gpu_runner.worker import Judge

Outcome = tuple[str, str]  # a status and its message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of job files")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR2", help="the folder for the results")
    parser.add_argument(
        "--time-limit", type=float, default=math.inf, metavar="S", help="start no job after this many seconds"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def main(args: argparse.Namespace) -> int:
    if not args.folder.is_dir():
        return _wrong_call(args, f"there is no folder {args.folder}")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        return _wrong_call(args, f"cannot create {args.out}: {error.strerror}")
    statuses = []
    with ExitStack() as stack:
        runner_for = cache(lambda target: stack.enter_context(Runner(target)))
        for path, (status, message) in do_jobs(args.folder, args.out, runner_for, args.time_limit):
            statuses.append(status)
            _say(args, status, f"{path.name}: {message}")
    if not statuses:
        _say(args, "ok", f"There are no jobs in {args.folder}.")
    return int(any(status != "ok" for status in statuses))


def do_jobs(
    folder: Path, out: Path, runner_for: Callable[[Target], Judge], time_limit_s: float = math.inf
) -> Iterator[tuple[Path, Outcome]]:
    """A job whose result is in `out` is not done again, so a batch that was cut short goes on."""
    deadline = time.monotonic() + time_limit_s
    for path in sorted(folder.glob(f"[!.]*{JOB_SUFFIX}")):
        answer = out / (path.name.removesuffix(JOB_SUFFIX) + RESULT_SUFFIX)
        if answer.exists():
            yield path, ("ok", "done already")
        elif time.monotonic() > deadline:
            yield path, ("skipped", "the time limit has passed, so it stays out for the next trip")
        else:
            yield path, _do(path, answer, runner_for)


def _do(path: Path, answer: Path, runner_for: Callable[[Target], Judge]) -> Outcome:
    """A job that is not for this host gets no result, so it stays out and loses no attempt."""
    try:
        job = read_file(path, Job)
    except (OSError, ValueError) as error:
        return "invalid", str(error)
    try:
        runner = runner_for(job.target)
        here = runner.environment
    except RunnerError as error:
        return "runner_error", str(error)
    needed = job.admission.environment if job.admission else None
    if needed and needed.key != here.key:
        hosts = [f"{e.device.name} with torch {e.torch} and judge {e.judge}" for e in (needed, here)]
        return "skipped", f"it was admitted on {hosts[0]}, and this host has {hosts[1]}"
    result = runner.run(job)
    try:
        write_file(answer, result)
    except OSError as error:
        return "runner_error", f"cannot write {answer}: {error.strerror}"
    return ("runner_error", result.error) if result.error else ("ok", _summary(job, result))


def _summary(job: Job, result: JobResult) -> str:
    parts = [f"admission {result.admission.status}"] if result.admission else []
    counts = Counter((verdict.stage, verdict.status) for verdict in result.verdicts)
    parts += [f"{times} {stage} {status}" for (stage, status), times in counts.items()]
    return f"{job.operator.name}: {', '.join(parts)}, in {result.elapsed_s:.1f} s"


def _say(args: argparse.Namespace, status: str, message: str) -> None:
    line = json.dumps({"status": status, "message": message}) if args.json else f"{status}: {message}"
    print(line, flush=True)


def _wrong_call(args: argparse.Namespace, message: str) -> int:
    print(f"gpu-runner: {message}", file=sys.stderr)
    if args.json:
        _say(args, "invalid", message)
    return 2
