"""A runner: one device, one job at a time. Its own process never imports torch."""

import importlib.util
import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from gpu_runner import cache
from gpu_runner.contracts import (
    CONFIRMATION_TRIES,
    Admission,
    AdmissionStatus,
    Environment,
    Job,
    JobResult,
    OperatorSpec,
    Precision,
    Signature,
    Stage,
    Target,
    Verdict,
)
from gpu_runner.failures import Refusal, RunnerError
from gpu_runner.families import Family
from gpu_runner.isolation.client import Lost, Processes
from gpu_runner.judging import Judging
from gpu_runner.limits import Limits
from gpu_runner.operator_source import OperatorError, effective_overrides, override_tree
from gpu_runner.targets import compiler_for

__all__ = ["Runner", "RunnerError", "default_target"]
logger = logging.getLogger(__name__)


def default_target() -> Target:
    has_gpu = any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))
    return Target.CUDA if has_gpu and importlib.util.find_spec("pycuda") else Target.CPU


class Runner:
    """Threads may share it; they take turns."""

    def __init__(self, target: Target, limits: Limits | None = None) -> None:
        self.target = Target(target)
        self.limits = limits or Limits.from_environment()
        self._processes = Processes(self.target, self.limits)
        self._compilers = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "compile")
        self._turn = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends its processes at once, even in the middle of a job."""
        self._compilers.shutdown(wait=False, cancel_futures=True)
        self._processes.close()

    @cached_property
    def environment(self) -> Environment:
        """Raises RunnerError if the target cannot work on this host."""
        if self.target is Target.CUDA and not importlib.util.find_spec("pycuda"):
            raise RunnerError(
                "the cuda target needs an NVIDIA GPU and PyCUDA: install the project's cuda extra"
            )
        with self._turn:
            try:
                self._processes.start()
                compiler_for(self.target)
                cache.prune()
                environment: Environment = self._processes.run("admission.environment")
            except (Lost, OSError) as error:
                raise RunnerError(f"the {self.target} target does not start: {error}") from None
        return environment

    def admit(self, spec: OperatorSpec, precision: Precision | None = None) -> Admission:
        overrides = spec.overrides
        with self._turn:
            environment = self.environment
            try:
                overrides = effective_overrides(spec, self.target)
                override_tree(spec.source, overrides)
                admission = self._admit(spec.model_copy(update={"overrides": overrides}), precision)
            except OperatorError as error:
                admission = Admission(status=AdmissionStatus.INVALID, message=str(error))
            except Refusal as refusal:
                admission = Admission(status=refusal.status, message=refusal.message)
        return admission.model_copy(
            update={"operator": spec.name, "overrides": overrides, "environment": environment}
        )

    def signature(self, spec: OperatorSpec, target: Target) -> Signature:
        """The signature at `target`'s sizes, however large they are. Raises Refusal."""
        try:
            spec = spec.model_copy(update={"overrides": effective_overrides(spec, target)})
            with self._turn:
                signature: Signature = self._processes.run("admission.signature", spec)
        except (OperatorError, Lost) as error:
            raise Refusal(AdmissionStatus.INVALID, str(error)) from None
        return signature

    def verdicts(self, job: Job, admission: Admission) -> Iterator[Verdict]:
        """The job's verdicts as they are reached."""
        with self._turn:
            judging = self._judging(job.operator, admission)
            candidates = [judging.prepare(task) for task in job.kernels]
            if self.target is Target.CPU:  # compilers would take the cores that are being timed
                wait([future for candidate in candidates for _, future in candidate.builds])
            if job.stage is Stage.CONFIRM:
                yield from (
                    judging.confirm(candidate, job.incumbent, job.profile) for candidate in candidates
                )
                return
            passed = []
            for candidate in candidates:
                yield (verdict := judging.screen(candidate))
                if verdict.time_ms:
                    passed.append(
                        (verdict.time_ms, candidate.task.model_copy(update={"params": verdict.params}))
                    )
            confirmed = 0
            for _, task in sorted(passed, key=lambda pair: pair[0])[: CONFIRMATION_TRIES * job.confirm_best]:
                yield (verdict := judging.confirm(judging.prepare(task), job.incumbent, job.profile))
                confirmed += bool(verdict.time_ms)
                if confirmed == job.confirm_best:
                    return

    def audit(self, spec: OperatorSpec, admission: Admission, source: str, path: str) -> Verdict:
        with self._turn:
            return self._judging(spec, admission).audit(source, path)

    def run(self, job: Job) -> JobResult:
        """Never raises: what stops the whole job is the result's `error`."""
        with self._turn:
            began = perf_counter()
            fields: dict[str, Any] = {}
            try:
                if job.target is not self.target:
                    raise RunnerError(
                        f"the job is for the {job.target} target, and this runner has {self.target}"
                    )
                fields["environment"] = self.environment
                admission = job.admission or fields.setdefault(
                    "admission", self.admit(job.operator, job.precision)
                )
                if admission.status is AdmissionStatus.OK:
                    fields["verdicts"] = list(self.verdicts(job, admission))
            except RunnerError as error:
                fields["error"] = str(error)
            except Exception as error:
                logger.exception("job %s failed", job.id)
                fields["error"] = f"{type(error).__name__}: {error}"
            return JobResult(job_id=job.id, attempt=job.attempt, elapsed_s=perf_counter() - began, **fields)

    def _admit(self, spec: OperatorSpec, precision: Precision | None) -> Admission:
        """An input that trips a GPU assertion costs the process, so the next one leaves its family out."""
        fatal: dict[str, str] = {}
        while True:
            try:
                admission: Admission = self._processes.run("admission.admit", spec, precision, fatal)
                return admission
            except Lost as lost:
                if lost.step not in set(Family) - {Family.AS_WRITTEN, *fatal}:
                    raise Refusal(AdmissionStatus.INVALID, f"the operator failed: {lost.cause}") from None
                fatal[lost.step] = lost.cause

    def _judging(self, spec: OperatorSpec, admission: Admission) -> Judging:
        if not admission.environment or admission.environment.key != self.environment.key:
            raise RunnerError(
                "the operator was admitted on another device, or with another torch, CUDA or judge"
            )
        spec = spec.model_copy(update={"overrides": admission.overrides})
        return Judging(self._processes, self._compilers, self.limits, self.environment, spec, admission)
