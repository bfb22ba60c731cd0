"""Admissions and verdicts as lines for a terminal."""

import re

from gpu_runner.contracts import Admission, Verdict

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a kernel's text must not steer the terminal


def describe(record: Admission | Verdict) -> str:
    if isinstance(record, Admission):
        name, details = record.operator, _admission_details(record)
    else:
        name, details = record.kernel_id, _verdict_details(record)
    lines = [f"{name}: {record.status}: {record.message}", *(f"  {line}" for line in details)]
    return _CONTROL.sub("?", "\n".join(lines))


def _admission_details(admission: Admission) -> list[str]:
    if not (admission.signature and admission.environment):
        return []
    buffers = admission.signature.buffers
    shown = buffers if len(buffers) <= 16 else buffers[:12] + buffers[-3:]
    return [
        f"device: {admission.environment.device.name}",
        *(f"{buffer.role} {buffer.name}: {buffer.dtype} {buffer.shape}" for buffer in shown),
        *([f"({len(buffers)} buffers in all; --json lists them)"] if shown is not buffers else []),
        *(f"scalar {name} = {value}" for name, value in admission.signature.scalars.items()),
        "baselines: " + ", ".join(f"{timing.name} {timing.time_ms:.4g} ms" for timing in admission.baselines),
        "input families: " + ", ".join(limit.family for limit in admission.families),
        *(f"dropped {family}: {why}" for family, why in admission.dropped_families.items()),
        *admission.notes,
    ]


def _verdict_details(verdict: Verdict) -> list[str]:
    lines = [f"{verdict.stage} on {verdict.device}"] if verdict.time_ms else []
    if verdict.params:
        lines.append("tuning: " + ", ".join(f"{name}={value}" for name, value in verdict.params.items()))
    for entry in verdict.resources:
        occupancy = "" if entry.occupancy is None else f", occupancy {entry.occupancy:.0%}"
        lines.append(
            f"{entry.kernel}: {entry.registers} registers, {entry.spill_bytes} bytes spilled, "
            f"{entry.shared_bytes} bytes shared{occupancy}"
        )
    lines += [
        f"{c.outcome} against {c.against}: {c.ratio:.3g}× ({c.low:.3g} to {c.high:.3g})"
        for c in verdict.comparisons
    ]
    lines += [f"sanitizer: {verdict.sanitizer.message}"] if verdict.sanitizer else []
    lines += verdict.profile.digest.splitlines() if verdict.profile else []
    return lines + [f"{flag}: {flag.meaning}" for flag in verdict.flags]
