"""The `gpu-runner` command. Exit status: 0 if all is ok, 1 if not, 2 for a wrong call."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from gpu_runner.compiling import compile_all, nominal_device
from gpu_runner.contracts import (
    Admission,
    AdmissionStatus,
    Job,
    KernelTask,
    OperatorSpec,
    Precision,
    Stage,
    Target,
    Verdict,
    VerdictStatus,
)
from gpu_runner.failures import Refusal, RunnerError
from gpu_runner.limits import Limits
from gpu_runner.operator_source import OperatorError, override_tree, settable
from gpu_runner.report import describe
from gpu_runner.runner import Runner, default_target
from gpu_runner.text import SourceError, read_source

Records = Iterator[Admission | Verdict]
_SERVICES = {
    "worker": "take jobs from a broker",
    "batch": "take jobs from a folder of files",
    "doctor": "check this host, and say how to mend what is missing",
}


class UsageError(Exception):
    pass


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parser(words[0] if words else "").parse_args(words)
    try:
        _check_limits()
        return int(args.main(args))
    except (UsageError, RunnerError) as error:
        is_usage = isinstance(error, UsageError)
        print(f"gpu-runner: {error}", file=sys.stderr)
        if getattr(args, "json", False):
            print(json.dumps({"status": "invalid" if is_usage else "runner_error", "message": str(error)}))
        return 2 if is_usage else 1
    except KeyboardInterrupt:
        return 130


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpu-runner", description="Compiles, checks and times kernels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, records: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(main=_report, records=records)
        sub.add_argument("operator", type=Path, help="a file in KernelBench's format")
        sub.add_argument(
            "--set", action="append", default=[], metavar="NAME=LITERAL", help="replace a constant"
        )
        sub.add_argument(
            "--target", type=Target, choices=list(Target), help="default: cuda if there is a GPU"
        )
        sub.add_argument(
            "--precision", type=Precision, choices=list(Precision), help="default: the operator's own"
        )
        sub.add_argument("--json", action="store_true", help="print one JSON object a line")
        return sub

    command("check", _check, "admit an operator: its signature, limits, baselines and floor")
    evaluate = command("evaluate", _evaluate, "judge kernels, one verdict each")
    evaluate.add_argument("kernels", type=Path, nargs="+", metavar="kernel")
    evaluate.add_argument("--confirm", action="store_true", help="go on to the second stage")
    evaluate.add_argument("--profile", action="store_true", help="confirm, and add Nsight Compute's digest")
    evaluate.add_argument(
        "--against", type=Path, metavar="KERNEL", help="confirm, and compare with this kernel"
    )
    compile_ = command("compile", _compile, "compile kernels; needs no GPU")
    compile_.add_argument("kernels", type=Path, nargs="+", metavar="kernel")
    compile_.add_argument("--arch", default="sm_89", help="the chip to compile CUDA for (default: sm_89)")
    command("audit", _audit, "judge a ModelNew file that you trust").add_argument("solution", type=Path)
    for name, summary in _SERVICES.items():
        sub = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:  # the worker brings Celery, which the other commands need not wait for
            module = import_module(f"gpu_runner.{name}")
            module.add_arguments(sub)
            sub.set_defaults(main=module.main)
    return parser


def _report(args: argparse.Namespace) -> int:
    all_ok = True
    for record in args.records(args):
        all_ok &= record.status == "ok"
        print(record.model_dump_json() if args.json else describe(record), flush=True)
    return 0 if all_ok else 1


def _check(args: argparse.Namespace) -> Records:
    with Runner(args.target or default_target()) as runner:
        yield _admit(runner, args)[1]


def _evaluate(args: argparse.Namespace) -> Records:
    tasks = [_kernel(path) for path in args.kernels]
    incumbent = _kernel(args.against) if args.against else None
    if isinstance(incumbent, Verdict):
        raise UsageError(f"{args.against}: {incumbent.message}")
    with Runner(args.target or _target_of(args.kernels) or default_target()) as runner:
        spec, admission = _admit(runner, args)
        if admission.status is not AdmissionStatus.OK:
            yield admission
            return
        job = Job(id="", target=runner.target, operator=spec)
        if incumbent:
            [screened] = runner.verdicts(job.model_copy(update={"kernels": [incumbent]}), admission)
            if screened.status is not VerdictStatus.OK:
                raise UsageError(f"cannot compare with {args.against}: {screened.message}")
            incumbent = incumbent.model_copy(update={"params": screened.params})
        work = {
            "kernels": [task for task in tasks if isinstance(task, KernelTask)],
            "stage": Stage.CONFIRM if args.confirm or args.profile or incumbent else Stage.SCREEN,
            "incumbent": incumbent,
            "profile": args.profile,
        }
        yield from _in_order(tasks, runner.verdicts(job.model_copy(update=work), admission))


def _compile(args: argparse.Namespace) -> Records:
    tasks = [_kernel(path) for path in args.kernels]
    target = args.target or _target_of(args.kernels) or Target.CUDA
    try:
        chip = nominal_device(args.arch)
    except ValueError as error:
        raise UsageError(str(error)) from None
    with Runner(Target.CPU) as runner:
        try:
            signature = runner.signature(_operator(args), target)
        except Refusal as refusal:
            yield Admission(status=refusal.status, message=refusal.message, operator=args.operator.stem)
            return
        device = chip if target is Target.CUDA else runner.environment.device
    sources = [task.source for task in tasks if isinstance(task, KernelTask)]
    yield from _in_order(tasks, compile_all(sources, signature, device))


def _audit(args: argparse.Namespace) -> Records:
    solution = _kernel(args.solution)
    with Runner(args.target or default_target()) as runner:
        spec, admission = _admit(runner, args)
        if admission.status is not AdmissionStatus.OK:
            yield admission
        elif isinstance(solution, Verdict):
            yield solution
        else:
            verdict = runner.audit(spec, admission, solution.source, str(args.solution.resolve()))
            yield verdict.model_copy(update={"kernel_id": solution.id})


def _in_order(tasks: list[KernelTask | Verdict], verdicts: Iterator[Verdict]) -> Iterator[Verdict]:
    for task in tasks:
        yield task if isinstance(task, Verdict) else next(verdicts).model_copy(update={"kernel_id": task.id})


def _admit(runner: Runner, args: argparse.Namespace) -> tuple[OperatorSpec, Admission]:
    try:
        spec = _operator(args)
    except Refusal as refusal:
        spec = OperatorSpec(name=args.operator.stem, source="")
        return spec, Admission(status=refusal.status, message=refusal.message, operator=spec.name)
    return spec, runner.admit(spec, args.precision)


def _operator(args: argparse.Namespace) -> OperatorSpec:
    """A broken file is refused; a broken --set is a wrong call."""
    try:
        source = _read(args.operator)
        settable(source)
    except (SourceError, OperatorError) as error:
        raise Refusal(AdmissionStatus.INVALID, str(error)) from None
    if broken := [text for text in args.set if "=" not in text]:
        raise UsageError(f"--set takes NAME=LITERAL, not {broken[0]!r}")
    overrides = {name.strip(): value for name, _, value in (text.partition("=") for text in args.set)}
    try:
        override_tree(source, overrides)
    except OperatorError as error:
        raise UsageError(str(error)) from None
    return OperatorSpec(name=args.operator.stem, source=source, overrides=overrides)


def _kernel(path: Path) -> KernelTask | Verdict:
    try:
        return KernelTask(id=str(path), source=_read(path))
    except SourceError as error:
        return Verdict(status=VerdictStatus.INVALID, message=str(error), kernel_id=str(path))


def _read(path: Path) -> str:
    try:
        return read_source(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _target_of(kernels: list[Path]) -> Target | None:
    return next((target for target in Target if {path.suffix for path in kernels} == {target.suffix}), None)


def _check_limits() -> None:
    try:
        Limits.from_environment()
    except ValueError as error:
        raise UsageError(str(error)) from None
