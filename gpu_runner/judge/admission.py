"""Decides whether an operator can be judged at all, and measures what its kernels will be compared with."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gpu_runner.contracts import (
    Admission,
    AdmissionStatus,
    Environment,
    FamilyLimit,
    OperatorSpec,
    Pieces,
    Precision,
    Role,
    Signature,
)
from gpu_runner.failures import Refusal
from gpu_runner.families import Family
from gpu_runner.isolation.client import Lost
from gpu_runner.judge.accuracy import Standard
from gpu_runner.judge.axes import agree, find_shared_axes
from gpu_runner.judge.baselines import DEFAULT_EAGER, baselines
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.classes import classes_of, own_class
from gpu_runner.judge.floor import find_floor
from gpu_runner.judge.inputs import Cases
from gpu_runner.judge.norms import distance, size_of
from gpu_runner.judge.operators import Case, Operator, describe_error
from gpu_runner.judge.reference import Reference
from gpu_runner.judge.survey import Survey, no_float64, survey
from gpu_runner.judge.timing import Effort, summarise, time_in_turns
from gpu_runner.judge.tracing import too_large

_EFFORT = Effort(least_turns=10, most_turns=40, budget_s=0.5)
_MAXIMUM = "max|topk|sort|logsumexp|cross_entropy"
# Every family costs a reference for each kernel, so these are kept for operators that call such a function.
_ONLY_FOR = {
    Family.NEGATIVE: re.compile(_MAXIMUM),
    Family.OPPOSED: re.compile(f"{_MAXIMUM}|attention"),
    Family.NEAR_ONE: re.compile("^(cum)?prod$"),
}


def environment(bench: Bench) -> Environment:
    return bench.backend.environment()


def signature(bench: Bench, spec: OperatorSpec) -> Signature:
    with _blaming_the_operator(bench):
        return survey(spec, budget_bytes=2**62).signature


def admit(bench: Bench, spec: OperatorSpec, precision: Precision | None, fatal: dict[str, str]) -> Admission:
    """`fatal` holds the families on which an earlier attempt's process died, and how."""
    with _blaming_the_operator(bench):
        found = survey(spec, bench.backend.budget_bytes)
        operator = Operator(spec, bench.backend.device)
        operator.pin(found.signature.scalars)
        return _Examiner(bench, operator, found, _precision(found.signature, precision), fatal).admit()


@contextmanager
def _blaming_the_operator(bench: Bench) -> Iterator[None]:
    try:
        yield
    except (Refusal, Lost):
        raise
    except (torch.OutOfMemoryError, MemoryError):
        raise too_large(None, bench.backend.budget_bytes) from None
    except (Exception, SystemExit) as error:
        raise Refusal(AdmissionStatus.INVALID, f"the operator failed: {describe_error(error)}") from None


def _precision(signature: Signature, asked: Precision | None) -> Precision:
    own = own_class(signature)
    if asked and asked not in classes_of(signature):
        raise Refusal(AdmissionStatus.UNSUPPORTED, f"an {own} operator has only its own class, not {asked}")
    return asked or own


class _Examiner:
    def __init__(
        self, bench: Bench, operator: Operator, found: Survey, precision: Precision, fatal: dict[str, str]
    ) -> None:
        self._bench = bench
        self._operator = operator
        self._found = found
        self._precision = precision
        self._cases = Cases(operator, bench.backend.generator)
        self._pieces = self._choose_pieces()
        self._reference = Reference(operator, found.signature, self._pieces)
        self._dropped = dict(fatal)
        self._notes: list[str] = []
        self._zeros_fail = self._other_fails = False

    def admit(self) -> Admission:
        self._require_determinism()
        examined = [self._examine(family) for family in Family if family not in self._dropped]
        families = [limit for limit in examined if limit]
        timed = next(
            (Family(f.family) for f in families if f.family not in (Family.HUGE, *self._dropped)), None
        )
        if timed is None:
            reason = self._dropped[Family.AS_WRITTEN]
            raise Refusal(AdmissionStatus.UNSUPPORTED, f"no input family can be checked: {reason}")
        if not self._zeros_fail:
            raise Refusal(
                AdmissionStatus.DEGENERATE, "the output is zero, to within rounding, for every input"
            )
        if not self._other_fails:
            raise Refusal(
                AdmissionStatus.DEGENERATE, "the output does not depend on the input, to within rounding"
            )
        found, bench = self._found, self._bench
        contenders, notes = baselines(
            bench,
            self._operator,
            self._reference.own_class,
            self._precision,
            found.operations,
            self._cases.draw(timed),
        )
        timings = {
            t.name: t
            for t in summarise(time_in_turns(bench, contenders, lambda: self._cases.draw(timed), _EFFORT))
        }
        eager = timings.pop(DEFAULT_EAGER, timings["eager"])
        best = min(timings.values(), key=lambda timing: timing.time_ms)
        floor = find_floor(bench.backend, found.signature, found.flops, self._precision)
        return Admission(
            status=AdmissionStatus.OK,
            message=f"admitted in {self._precision}: the fastest PyTorch is {best.name} "
            f"at {best.time_ms:.4g} ms, and {floor.bound} sets a floor of {floor.time_ms:.4g} ms",
            precision=self._precision,
            signature=found.signature,
            operations=found.operations,
            families=families,
            dropped_families=self._dropped,
            pieces=self._pieces,
            shared_axes=list(self._cases.shared_axes),
            baselines=list(timings.values()),
            baseline_ms=best.time_ms,
            eager_ms=eager.time_ms,
            floor=floor,
            notes=self._notes + notes,
        )

    def _choose_pieces(self) -> Pieces | None:
        """Shapes allow a split that the values may not, as in a softmax over the first axis."""
        signature = self._found.signature
        for pieces in self._found.splits:
            case, own = self._cases.draw(Family.AS_WRITTEN), own_class(signature)
            whole, split = (
                Reference(self._operator, signature, way).in_class(case, own) for way in (None, pieces)
            )
            if agree(split, whole, 1e-5 if own is Precision.FP32 else 5e-3):
                return pieces
        if not self._found.fits_whole:
            raise too_large(None, self._bench.backend.budget_bytes)
        return None

    def _require_determinism(self) -> None:
        case = self._cases.draw(Family.AS_WRITTEN)
        try:
            answers = self._reference.exact(case), self._reference.exact(case)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._reference.in_class(case, self._reference.own_class)  # if this fails too, it is just broken
            raise no_float64(describe_error(error)) from None
        for first, second in zip(*answers, strict=True):
            if first.shape != second.shape or distance(first, second, True).rms > 2**-24 * size_of(first).rms:
                raise Refusal(
                    AdmissionStatus.NONDETERMINISTIC,
                    "two calls on one input give different answers; forward may not draw random numbers",
                )

    def _examine(self, family: Family) -> FamilyLimit | None:
        """A family that PyTorch itself cannot handle is dropped. On a GPU that may cost us the process."""
        with self._bench.watch.doing(family):
            try:
                limit = self._limit(family)
                self._bench.backend.synchronize()
                return limit
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                if family is Family.AS_WRITTEN or isinstance(error, torch.OutOfMemoryError):
                    raise
                self._dropped[family] = f"PyTorch fails on it: {describe_error(error).splitlines()[0]}"
            try:
                self._bench.backend.synchronize()
            except RuntimeError:
                raise Lost(self._dropped[family], family) from None
        return None

    def _limit(self, family: Family) -> FamilyLimit | None:
        reference, own = self._reference, self._reference.own_class
        if not self._applies(family):
            return None
        case = self._cases.draw(family)
        answer = reference.in_class(case, own)
        self._require_shapes(case, answer)
        if family is Family.NAN:
            return None
        standard = Standard(reference, family, case)
        overflows = family is Family.HUGE and own is Precision.FP16
        if overflows or not standard.is_finite(answer) or not standard.is_finite(standard.truth):
            self._dropped[family] = f"PyTorch in {own} is not finite on it"
            return None
        if self._precision is not own and not self._finite_in_class(standard, case):
            # It stays in the list: a kernel that passes it too meets the other classes.
            self._dropped[family] = f"PyTorch in {self._precision} is not finite on it"
            return FamilyLimit(family=family)
        error = standard.judge(answer, [self._precision], whole=True)[self._precision].error
        if not error.passed:
            self._notes.append(f"PyTorch's own {own} answer misses the limit on the {family} family")
        if family is not Family.HUGE:
            self._test_teeth(standard, case, answer)
        return FamilyLimit(family=family, rms_limit=error.rms_limit, max_limit=error.max_limit)

    def _applies(self, family: Family) -> bool:
        if family is Family.SCALED_AXIS:
            return bool(find_shared_axes(self._cases, self._reference))
        if family is Family.OPPOSED and self._cases.float_draws < 2:
            return False
        return family not in _ONLY_FOR or any(map(_ONLY_FOR[family].search, self._found.operations))

    def _finite_in_class(self, standard: Standard, case: Case) -> bool:
        try:
            return standard.is_finite(self._reference.in_class(case, self._precision))
        except (RuntimeError, NotImplementedError) as error:
            message = f"PyTorch cannot run this operator in {self._precision}: {describe_error(error)}"
            raise Refusal(AdmissionStatus.UNSUPPORTED, message) from None

    def _test_teeth(self, standard: Standard, case: Case, answer: list[torch.Tensor]) -> None:
        def fails(outputs: list[torch.Tensor]) -> bool:
            return standard.judge(outputs, [self._precision])[self._precision].miss is not None

        self._zeros_fail = self._zeros_fail or fails([output.zero_() for output in answer])
        if not self._other_fails:
            fresh = self._cases.draw(standard.family)
            other = case | {
                buffer.name: fresh[buffer.name] for buffer in self._found.signature.of(Role.INPUT)
            }
            self._other_fails = fails(self._reference.in_class(other, self._reference.own_class))

    def _require_shapes(self, case: Case, answer: list[torch.Tensor]) -> None:
        signature = self._found.signature
        tensors = case | {
            buffer.name: output for buffer, output in zip(signature.of(Role.OUTPUT), answer, strict=True)
        }
        for buffer in signature.buffers:
            if list(tensors[buffer.name].shape) != buffer.shape:
                raise Refusal(
                    AdmissionStatus.UNSUPPORTED, f"the shape of {buffer.name} changes from call to call"
                )
