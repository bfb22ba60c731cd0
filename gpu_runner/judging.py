"""Takes an admitted operator's kernels from source to verdict, and blames each failure on the right party."""

import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

from gpu_runner.build import Build, Builder
from gpu_runner.contracts import (
    Admission,
    Environment,
    Flag,
    KernelTask,
    OperatorSpec,
    Profile,
    Sanitizer,
    Stage,
    Target,
    Trial,
    Verdict,
    VerdictStatus,
)
from gpu_runner.failures import KernelFailure, RunnerError
from gpu_runner.isolation.client import Lost, Processes
from gpu_runner.limits import Limits
from gpu_runner.plan import PlanError, kernel_hash, parse_plan, resolve, variants
from gpu_runner.steps import INCUMBENT_STEP, variant_of
from gpu_runner.targets.cuda.profiler import profile
from gpu_runner.targets.cuda.sanitizer import sanitize
from gpu_runner.verdicts import flagged, with_sanitizer

_MOST_LOST_VARIANTS = 3
_FAULTY = (VerdictStatus.WRONG, VerdictStatus.CRASHED, VerdictStatus.TIMEOUT)
_UNCONFINED = (
    "this host has no Landlock or no seccomp to confine a cpu kernel, so it runs only the bank's; "
    "set GPU_RUNNER_ALLOW_UNCONFINED=1 to run any"
)


@dataclass
class Candidate:
    """A kernel whose variants are being compiled."""

    task: KernelTask
    builds: list[tuple[dict[str, int], Future[Build]]] = field(default_factory=list)
    refusal: Verdict | None = None

    def compiled(self) -> tuple[list[Build], list[Trial]]:
        builds, failures = [], []
        for params, future in self.builds:
            try:
                builds.append(future.result())
            except (PlanError, KernelFailure) as error:
                status = error.status if isinstance(error, KernelFailure) else VerdictStatus.INVALID
                failures.append(Trial(params=params, status=status, message=str(error)))
        return builds, failures


@dataclass(frozen=True)
class Judging:
    processes: Processes
    compilers: Executor
    limits: Limits
    environment: Environment
    spec: OperatorSpec
    admission: Admission

    def prepare(self, task: KernelTask) -> Candidate:
        """Starts compiling."""
        signature, device = self.admission.signature, self.environment.device
        assert signature
        if not (self.environment.confined or task.trusted or self.limits.allow_unconfined):
            return Candidate(task, refusal=Verdict(status=VerdictStatus.RUNNER_ERROR, message=_UNCONFINED))
        try:
            plan = parse_plan(task.source)
            choices = variants(plan, signature, device) if task.params is None else [task.params]
        except PlanError as error:
            return Candidate(task, refusal=Verdict(status=VerdictStatus.INVALID, message=str(error)))

        def build(params: dict[str, int]) -> Build:
            return Builder(self.limits).build(task.source, resolve(plan, signature, device, params), device)

        return Candidate(task, [(params, self.compilers.submit(build, params)) for params in choices])

    def screen(self, candidate: Candidate) -> Verdict:
        return self._signed(
            candidate.task, Stage.SCREEN, lambda: candidate.refusal or self._screen(candidate)
        )

    def confirm(self, candidate: Candidate, incumbent: KernelTask | None, with_profile: bool) -> Verdict:
        """A kernel that still has several variants is screened first, to choose one."""
        if candidate.builds[1:]:
            screened = self.screen(candidate)
            if screened.status is not VerdictStatus.OK:
                return screened
            frozen = self.prepare(candidate.task.model_copy(update={"params": screened.params}))
            verdict = self.confirm(frozen, incumbent, with_profile)
            spent_s = screened.elapsed_s + verdict.elapsed_s
            verdict = verdict.model_copy(update={"trials": screened.trials, "elapsed_s": spent_s})
            return flagged(verdict, *(flag for flag in screened.flags if flag is Flag.VARIANT_FAILED))
        return self._signed(
            candidate.task,
            Stage.CONFIRM,
            lambda: candidate.refusal or self._confirm(candidate, incumbent, with_profile),
        )

    def audit(self, source: str, path: str) -> Verdict:
        def judge() -> Verdict:
            verdict: Verdict = self.processes.run("stages.audit", self.spec, self.admission, source, path)
            unsanitized = Sanitizer(status="unavailable", message="an audit does not run the sanitizer")
            return verdict.model_copy(update={"sanitizer": unsanitized})

        return self._signed(KernelTask(source=source), Stage.CONFIRM, judge)

    def _screen(self, candidate: Candidate) -> Verdict:
        builds, failures = candidate.compiled()
        for _ in range(_MOST_LOST_VARIANTS):
            if not builds:
                break
            try:
                verdict: Verdict = self.processes.run("stages.screen", self.spec, self.admission, builds)
            except Lost as lost:
                if (at := variant_of(lost.step)) is None:
                    raise
                failure = self._blame(lost)
                params = builds.pop(at).resolved.params
                failures.append(Trial(params=params, status=failure.status, message=failure.message))
                continue
            build = next(build for build in builds if build.resolved.params == verdict.params)
            return self._described(verdict.model_copy(update={"trials": verdict.trials + failures}), build)
        # A variant that ran says more than one that did not compile.
        first = min(
            failures, key=lambda trial: trial.status not in (VerdictStatus.CRASHED, VerdictStatus.TIMEOUT)
        )
        trials = failures if candidate.builds[1:] else []
        return Verdict(status=first.status, message=first.message, params=first.params, trials=trials)

    def _confirm(self, candidate: Candidate, incumbent: KernelTask | None, with_profile: bool) -> Verdict:
        builds, failures = candidate.compiled()
        if failures:
            return Verdict(status=failures[0].status, message=failures[0].message, params=failures[0].params)
        rivals = self.prepare(incumbent).compiled()[0] if incumbent else []
        with tempfile.TemporaryDirectory(prefix="gpu-runner-") as folder:
            arguments = self.spec, self.admission, builds[0], rivals[0] if rivals else None, Path(folder)
            try:
                verdict: Verdict = self.processes.run("stages.confirm", *arguments)
            except Lost as lost:
                if lost.step != INCUMBENT_STEP:
                    raise
                return self._confirm(candidate, None, with_profile)
            verdict = self._described(
                verdict.model_copy(update={"params": builds[0].resolved.params}), builds[0]
            )
            if verdict.status is not VerdictStatus.OK:
                return verdict
            return self._inspected(verdict, builds[0], Path(folder), with_profile)

    def _inspected(self, verdict: Verdict, build: Build, samples: Path, with_profile: bool) -> Verdict:
        signature, device = self.admission.signature, self.environment.device
        assert signature
        if device.target is Target.CPU:
            sanitizer = Sanitizer(
                status="unavailable", message="the cpu target has guard zones, but no sanitizer"
            )
            digest = Profile(available=False, digest="no profile: the cpu target has no profiler")
            return verdict.model_copy(
                update={"sanitizer": sanitizer, "profile": digest if with_profile else None}
            )
        sanitizer = sanitize(build, signature, device, samples, self.limits)
        verdict = with_sanitizer(verdict, sanitizer, build.facts.uses_mbarriers)
        if with_profile and verdict.status is VerdictStatus.OK:
            return verdict.model_copy(update={"profile": profile(build, signature, samples, self.limits)})
        return verdict

    def _described(self, verdict: Verdict, build: Build) -> Verdict:
        """Adds what is known of a kernel without running it."""
        launches, polling = build.resolved.launches, build.facts.polling_kernels
        facts = {
            Flag.SPINS_ON_BLOCKS: any(
                launch.kernel in polling and not launch.cooperative for launch in launches
            ),
            Flag.TENSOR_MAPS: bool(build.resolved.tensor_maps),
            Flag.UNCONFINED: not self.environment.confined,
            Flag.VARIANT_FAILED: verdict.status is VerdictStatus.OK
            and any(trial.status in _FAULTY for trial in verdict.trials),
        }
        verdict = verdict.model_copy(update={"resources": verdict.resources or build.resources})
        return flagged(verdict, *(flag for flag, holds in facts.items() if holds))

    def _blame(self, lost: Lost) -> KernelFailure:
        if variant_of(lost.step) is None:
            return KernelFailure(VerdictStatus.RUNNER_ERROR, f"the judge failed: {lost.cause}")
        if lost.timed_out:
            limit = f"{self.limits.call_timeout_s:g} s"
            return KernelFailure(
                VerdictStatus.TIMEOUT, f"a call took longer than {limit}: an endless loop, or a deadlock"
            )
        return KernelFailure(VerdictStatus.CRASHED, f"the kernel crashed: {lost.cause}")

    def _signed(self, task: KernelTask, stage: Stage, judge: Callable[[], Verdict]) -> Verdict:
        began = perf_counter()
        try:
            verdict = judge()
        except (Lost, KernelFailure) as error:
            failure = self._blame(error) if isinstance(error, Lost) else error
            verdict = Verdict(status=failure.status, message=failure.message, params=task.params)
        except (RunnerError, OSError) as error:
            verdict = Verdict(status=VerdictStatus.RUNNER_ERROR, message=str(error))
        identity = {"kernel_id": task.id, "kernel_hash": kernel_hash(task.source), "stage": stage}
        return verdict.model_copy(
            update=identity | {"device": self.environment.device.name, "elapsed_s": perf_counter() - began}
        )
