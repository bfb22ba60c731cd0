"""The two stages of a verdict: a quick screen that also tunes, and a confirmation against every baseline."""

import statistics
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from gpu_runner.build import Build
from gpu_runner.comparison import compare, is_settled, is_undecided
from gpu_runner.contracts import Admission, Comparison, OperatorSpec, Stage, Trial, Verdict, VerdictStatus
from gpu_runner.failures import KernelFailure, RunnerError
from gpu_runner.judge.baselines import DEFAULT_EAGER, baselines
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.checks import Accuracy, Checker
from gpu_runner.judge.contenders import Contender, Kernel, Subject
from gpu_runner.judge.operators import Case
from gpu_runner.judge.solution import Solution
from gpu_runner.judge.timing import Effort, Samples, in_spells, summarise, time_in_turns
from gpu_runner.steps import INCUMBENT_STEP, kernel_step
from gpu_runner.verdicts import with_speed

KERNEL, INCUMBENT = "kernel", "incumbent"
_TUNING = Effort(least_turns=5, most_turns=9, budget_s=0.05)
_SCREEN = Effort(least_turns=9, most_turns=25, budget_s=0.1, random_checks=1)
_SAMPLE_BYTES = 2**20


def screen(bench: Bench, spec: OperatorSpec, admission: Admission, builds: Sequence[Build]) -> Verdict:
    """The verdict of the fastest build that passes, or else that of the first."""
    checker = Checker(bench, spec, admission)
    trials = [_try(bench, checker, builds, at) for at in range(len(builds))] if builds[1:] else []
    passing = sorted((trial.time_ms, at) for at, trial in enumerate(trials) if trial.time_ms)
    verdicts = []
    # Tuning values seldom change the arithmetic, so one more try is enough to tell.
    for at in [at for _, at in passing[:2]] or [0]:
        verdict = _screen(bench, checker, admission, builds[at], at)
        verdicts.append(verdict.model_copy(update={"params": builds[at].resolved.params}))
        if verdict.status is VerdictStatus.OK:
            break
        if trials:
            trials[at] = Trial(params=trials[at].params, status=verdict.status, message=verdict.message)
    chosen = verdicts[-1] if verdicts[-1].status is VerdictStatus.OK else verdicts[0]
    return chosen.model_copy(update={"trials": trials})


def confirm(
    bench: Bench,
    spec: OperatorSpec,
    admission: Admission,
    build: Build,
    incumbent: Build | None,
    samples_to: Path,
) -> Verdict:
    """Leaves sample inputs in `samples_to`, for the sanitizer and the profiler."""
    checker = Checker(bench, spec, admission)
    _save_samples(checker.timed_case(), samples_to)
    buffers = checker.new_buffers()  # shared, since where a buffer lies can move a time
    rivals = [Kernel(bench, INCUMBENT, INCUMBENT_STEP, buffers, incumbent)] if incumbent else []
    return _confirm(bench, checker, admission, Kernel(bench, KERNEL, kernel_step(), buffers, build), rivals)


def audit(bench: Bench, spec: OperatorSpec, admission: Admission, source: str, path: str) -> Verdict:
    checker = Checker(bench, spec, admission)
    return _confirm(
        bench, checker, admission, Solution(bench, KERNEL, checker, source, path, spec.overrides), []
    )


def _try(bench: Bench, checker: Checker, builds: Sequence[Build], at: int) -> Trial:
    params = builds[at].resolved.params
    try:
        with closing(Kernel(bench, KERNEL, kernel_step(at), checker.new_buffers(), builds[at])) as kernel:
            samples = time_in_turns(
                bench, [kernel], checker.timed_case, _TUNING, partial(checker.check_call, kernel)
            )
    except KernelFailure as failure:
        bench.watch.clear()
        return Trial(params=params, status=failure.status, message=failure.message)
    return Trial(params=params, status=VerdictStatus.OK, time_ms=statistics.median(samples[KERNEL]))


def _screen(bench: Bench, checker: Checker, admission: Admission, build: Build, at: int) -> Verdict:
    try:
        with closing(Kernel(bench, KERNEL, kernel_step(at), checker.new_buffers(), build)) as kernel:
            verdict = _accuracy_verdict(checker, kernel, checker.check_families(kernel, whole_limits=False))
            if verdict.status is not VerdictStatus.OK:
                return verdict
            flags = checker.nan_flags(kernel)
            samples = time_in_turns(
                bench, [kernel], checker.timed_case, _SCREEN, partial(checker.check_call, kernel)
            )
    except KernelFailure as failure:
        bench.watch.clear()
        return Verdict(status=failure.status, message=failure.message)
    verdict = verdict.model_copy(update={"flags": flags, "timings": summarise(samples)})
    return with_speed(verdict, admission, admission.baselines, admission.eager_ms)


def _confirm(
    bench: Bench, checker: Checker, admission: Admission, subject: Subject, rivals: Sequence[Contender]
) -> Verdict:
    verdict = _accuracy_verdict(checker, subject, checker.check_families(subject, whole_limits=True))
    if verdict.status is not VerdictStatus.OK:
        return verdict
    flags = checker.nan_flags(subject) + checker.repeat_flags(subject)
    own, case = checker.reference.own_class, checker.timed_case()
    pytorch, notes = baselines(bench, checker.operator, own, checker.precision, admission.operations, case)
    del case
    if {timing.name for timing in admission.baselines} - {baseline.name for baseline in pytorch} and notes:
        raise RunnerError(notes[0])  # a baseline that admission had must not quietly drop out
    in_class = [baseline.name for baseline in pytorch if baseline.name != DEFAULT_EAGER]

    def deciding(samples: Samples) -> list[Comparison]:
        fastest = min(in_class, key=lambda name: statistics.median(samples[name]))
        return [
            compare(name, samples[KERNEL], samples[name]) for name in (fastest, *(r.name for r in rivals))
        ]

    effort = Effort(least_turns=20, most_turns=400, budget_s=bench.limits.confirm_s, random_checks=3)
    contenders, check = [subject, *rivals, *pytorch], partial(checker.check_call, subject)

    def is_enough(samples: Samples) -> bool:
        return all(map(is_settled, deciding(samples)))

    samples = in_spells(
        partial(time_in_turns, bench, contenders, checker.timed_case, effort, check, is_enough),
        lambda samples: any(map(is_undecided, deciding(samples))),
        effort.budget_s,
    )
    timings = {timing.name: timing for timing in summarise(samples)}
    eager = timings.pop(DEFAULT_EAGER, timings["eager"])
    comparisons = [compare(name, samples[KERNEL], samples[name]) for name in timings if name != KERNEL]
    update = {
        "stage": Stage.CONFIRM,
        "flags": flags,
        "timings": list(timings.values()),
        "comparisons": comparisons,
    }
    return with_speed(
        verdict.model_copy(update=update), admission, [timings[n] for n in in_class], eager.time_ms
    )


def _accuracy_verdict(checker: Checker, subject: Subject, accuracy: Accuracy) -> Verdict:
    met = checker.precision in accuracy.classes_met
    others = f" It does meet {', '.join(accuracy.classes_met)}." if accuracy.classes_met else ""
    return Verdict(
        status=VerdictStatus.OK if met else VerdictStatus.WRONG,
        message="" if met else f"wrong for {checker.precision}: {accuracy.complaint}{others}",
        classes_met=accuracy.classes_met,
        errors=accuracy.errors,
        resources=subject.resources,
    )


def _save_samples(case: Case, folder: Path) -> None:
    """Integers may be indices, so they are saved whole. The start of a float buffer is enough to repeat."""
    for name, tensor in case.items():
        data = tensor.reshape(-1).view(torch.uint8)
        (data[:_SAMPLE_BYTES] if tensor.is_floating_point() else data).cpu().numpy().tofile(
            folder / f"{name}.bin"
        )
