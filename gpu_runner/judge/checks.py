"""Checks a subject's answers: on every input family, and while it is being timed."""

from dataclasses import dataclass, field

import torch

from gpu_runner.contracts import Admission, FamilyError, Flag, OperatorSpec, Precision, Role, VerdictStatus
from gpu_runner.failures import KernelFailure, RunnerError
from gpu_runner.families import Family
from gpu_runner.judge.accuracy import Standard
from gpu_runner.judge.arena import Arena
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.classes import classes_of
from gpu_runner.judge.contenders import Subject
from gpu_runner.judge.explain import explain
from gpu_runner.judge.inputs import Cases
from gpu_runner.judge.operators import Case, Operator
from gpu_runner.judge.reference import Reference


@dataclass
class Accuracy:
    classes_met: list[Precision] = field(default_factory=list)
    errors: list[FamilyError] = field(default_factory=list)  # in the class asked for
    complaint: str = ""  # why it misses that class


class Checker:
    """Every reference is computed after the subject has run, so there is no answer in memory to find."""

    def __init__(self, bench: Bench, spec: OperatorSpec, admission: Admission) -> None:
        assert admission.signature and admission.precision
        self._bench = bench
        self._admission = admission
        self._names = [buffer.name for buffer in admission.signature.of(Role.OUTPUT)]
        self._families = [Family(limit.family) for limit in admission.families]
        self._timed = next(family for family in self._families if family not in admission.dropped_families)
        self.signature, self.precision = admission.signature, admission.precision
        self.operator = Operator(spec, bench.backend.device)
        self.operator.pin(self.signature.scalars)
        self.reference = Reference(self.operator, self.signature, admission.pieces)
        self._cases = Cases(self.operator, bench.backend.generator, admission.shared_axes)

    def new_buffers(self) -> Arena:
        return Arena(self._bench.backend, self.signature.buffers)

    def timed_case(self) -> Case:
        return self._cases.draw(self._timed)

    def check_call(self, subject: Subject, case: Case) -> None:
        """Checks the call that was just made on a timed case."""
        outputs = subject.outputs(case)
        standard = Standard(self.reference, self._timed, case)
        finding = standard.judge(outputs, [self.precision])[self.precision]
        if finding.miss:
            complaint = explain(standard, finding, self._names, outputs)
            raise KernelFailure(VerdictStatus.WRONG, f"wrong in a timed call: {complaint}")

    def check_families(self, subject: Subject, whole_limits: bool) -> Accuracy:
        """Goes on while any class may still be met, so that a miss can name the class that is."""
        alive = sorted(classes_of(self.signature), key=lambda precision: precision is not self.precision)
        proven: set[Precision] = set()
        accuracy = Accuracy()
        for family in self._families:
            case = self._cases.draw(family)
            subject.run(case)
            outputs = subject.outputs(case)
            standard = Standard(self.reference, family, case)
            findings = standard.judge(outputs, alive, whole_limits and not accuracy.complaint)
            if finding := findings.get(self.precision):
                accuracy.errors += [] if finding.excused else [finding.error]
                accuracy.complaint = explain(standard, finding, self._names, outputs) if finding.miss else ""
            proven |= {
                each for each, found in findings.items() if not found.excused and family is not Family.HUGE
            }
            alive = [precision for precision in alive if not findings[precision].miss]
            del case, standard
            if not alive:
                break
        accuracy.classes_met = [
            precision for precision in Precision if precision in alive and precision in proven
        ]
        if Precision.FP32 in accuracy.classes_met:
            accuracy.classes_met = list(Precision)
        if self.precision not in accuracy.classes_met and not accuracy.complaint:
            raise RunnerError(f"PyTorch in {self.precision} was not finite on any input that was drawn")
        return accuracy

    def nan_flags(self, subject: Subject) -> list[Flag]:
        if Family.NAN in self._admission.dropped_families:
            return []
        case = self._cases.draw(Family.NAN)
        subject.run(case)
        outputs = subject.outputs(case)
        pairs = zip(outputs, self.reference.exact(case), strict=True)
        swallowed = any(
            (theirs.isnan() > ours.isnan()).any() for ours, theirs in pairs if ours.is_floating_point()
        )
        return [Flag.SWALLOWS_NAN] if swallowed else []

    def repeat_flags(self, subject: Subject) -> list[Flag]:
        case = self.timed_case()
        subject.run(case)
        first = [output.clone() for output in subject.outputs(case)]
        subject.run(case)
        if all(map(torch.equal, first, subject.outputs(case))):
            return []
        self.check_call(subject, case)
        return [Flag.NOT_REPEATABLE]
