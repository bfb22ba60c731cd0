"""A runner that answers at once, from a script, and never imports torch."""

import re

from gpu_runner.contracts import (
    CONFIRMATION_TRIES,
    Admission,
    Buffer,
    Comparison,
    Device,
    Environment,
    FamilyError,
    FamilyLimit,
    Floor,
    JobResult,
    Precision,
    Profile,
    Role,
    Sanitizer,
    Signature,
    Stage,
    Target,
    Timing,
    Trial,
    Verdict,
)
from gpu_runner.operator_source import effective_overrides, settable
from gpu_runner.plan import PlanError, kernel_hash, parse_plan, variants

BASELINE_MS = 2.0
EAGER_MS = 3.0
FLOOR_MS = 0.25
CPU = Device(target=Target.CPU, name="Scripted CPU", arch="x86_64", sm_count=2, features=["avx2", "fma"])
L40S = Device(
    target=Target.CUDA,
    name="Scripted L40S",
    arch="sm_89",
    sm_count=142,
    memory_bytes=44 * 2**30,
    cache_bytes=96 * 2**20,
    shared_bytes_per_block=101376,
    shared_bytes_per_sm=102400,
)
_SCRIPT = re.compile(r"time_ms=(\S+) status=(\w+) confirm=(\w+)")


class ScriptedRunner:
    """Admits every operator with softmax's signature, and judges kernels made by `kernels.kernel`.

    Any other kernel with a plan that fits passes, in 1 to 2 ms by its hash. `jobs` holds what it was given.
    """

    def __init__(self, device=CPU, admission_status="ok", elapsed_s=0.5, **environment):
        self.environment = Environment(device=device, **{"torch": "2.13.0"} | environment)
        self.admission_status = admission_status
        self.elapsed_s = elapsed_s  # reported for each verdict; it does not wait
        self.jobs = []

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.close()

    def close(self):
        pass

    def run(self, job):
        self.jobs.append(job)
        admission = job.admission or self.admit(job)
        tasks = job.kernels if admission.status == "ok" else []
        verdicts = [self.judge(task, admission, job.stage, job.profile) for task in tasks]
        passed = sorted((v.time_ms, at) for at, v in enumerate(verdicts) if v.status == "ok")
        confirmations = []
        for _, at in passed[: CONFIRMATION_TRIES * job.confirm_best]:
            if sum(each.status == "ok" for each in confirmations) < job.confirm_best:
                confirmations.append(self.judge(tasks[at], admission, Stage.CONFIRM, job.profile))
        verdicts += confirmations
        return JobResult(
            job_id=job.id,
            attempt=job.attempt,
            environment=self.environment,
            admission=None if job.admission else admission,
            verdicts=verdicts,
            elapsed_s=self.elapsed_s * len(verdicts),
        )

    def admit(self, job):
        overrides = effective_overrides(job.operator, job.target)
        sizes = settable(job.operator.source) | overrides
        shape = [int(sizes[name]) if sizes.get(name, "").isdigit() else 64 for name in ("batch_size", "dim")]
        buffers = [
            Buffer(name=name, role=role, dtype="float32", shape=shape)
            for name, role in (("x", Role.INPUT), ("out", Role.OUTPUT))
        ]
        return Admission(
            status=self.admission_status,
            message=f"scripted: {self.admission_status}",
            operator=job.operator.name,
            overrides=overrides,
            environment=self.environment,
            precision=job.precision or Precision.FP32,
            signature=Signature(buffers=buffers, arguments=["x"]),
            operations=["softmax" if "softmax" in job.operator.source else "scripted"],
            families=[FamilyLimit(family="normal", rms_limit=1e-5, max_limit=2e-5)],
            baselines=[_timing("eager", EAGER_MS), _timing("compile", BASELINE_MS)],
            baseline_ms=BASELINE_MS,
            eager_ms=EAGER_MS,
            floor=Floor(
                time_ms=FLOOR_MS,
                bound="memory",
                size_bytes=2**24,
                flops=0,
                bytes_per_s=6.7e10,
                flops_per_s=1e11,
            ),
        )

    def judge(self, task, admission, stage, profile):
        digest = kernel_hash(task.source)
        facts = {"kernel_id": task.id, "kernel_hash": digest, "device": self.environment.device.name}
        try:
            offered = variants(parse_plan(task.source), admission.signature, self.environment.device)
        except PlanError as error:
            if not _SCRIPT.search(task.source):
                return Verdict(status="invalid", message=str(error), **facts)
            offered = [{}]
        script = _SCRIPT.search(task.source)
        time_ms, screened, confirmed = (
            script.groups() if script else (1 + int(digest[:4], 16) / 2**16, "ok", "ok")
        )
        if screened != "ok" or (stage is Stage.CONFIRM and confirmed != "ok"):
            status, stage = (screened, Stage.SCREEN) if screened != "ok" else (confirmed, stage)
            return Verdict(status=status, message=f"scripted: {status} at line 7", stage=stage, **facts)
        params = offered[0] if task.params is None else task.params
        return _passed(
            float(time_ms), stage, profile, params=params, classes_met=[admission.precision], **facts
        )


def _passed(time_ms, stage, profile, **facts):
    speedup, confirming = BASELINE_MS / time_ms, stage is Stage.CONFIRM
    outcome = "faster" if speedup > 1.02 else "slower" if speedup < 0.98 else "same"
    comparison = Comparison(
        against="compile", outcome=outcome, ratio=speedup, low=speedup * 0.98, high=speedup * 1.02
    )
    baselines = [_timing("eager", EAGER_MS), _timing("compile", BASELINE_MS)]
    return Verdict(
        status="ok",
        message=f"scripted: {time_ms:.3f} ms",
        stage=stage,
        time_ms=time_ms,
        baseline_ms=BASELINE_MS,
        speedup=speedup,
        baseline="compile",
        eager_ms=EAGER_MS,
        speedup_eager=EAGER_MS / time_ms,
        floor_share=FLOOR_MS / time_ms,
        floor_bound="memory",
        errors=[
            FamilyError(
                family="normal", passed=True, rms_error=1e-7, rms_limit=1e-5, max_error=3e-7, max_limit=2e-5
            )
        ],
        timings=[_timing("kernel", time_ms), *(baselines if confirming else [])],
        comparisons=[comparison] if confirming else [],
        trials=[] if confirming else [Trial(params=facts["params"], status="ok", time_ms=time_ms)],
        sanitizer=Sanitizer(status="clean", message="scripted: no errors") if confirming else None,
        profile=Profile(available=True, digest="scripted profile: DRAM 61%")
        if confirming and profile
        else None,
        **facts,
    )


def _timing(name, time_ms):
    return Timing(
        name=name, time_ms=time_ms, samples_ms=[time_ms * (1 + step / 200) for step in range(-4, 5)]
    )
