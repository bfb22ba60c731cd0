"""Says, in a sentence, what work is waiting for when that is something outside the engine."""

from gpu_runner.contracts import Environment
from search.engine import tree
from search.engine.edit import Edit
from search.models import Admission, Branch, BranchState, Exchange, ExchangeState, Job, Run, Runner, Transport
from search.models.choices import UNCONFIRMED_BRANCH_STATES
from search.text import count

_FILES = "`kernelweb jobs export`, `gpu-runner batch` on the GPU host, then `kernelweb jobs import`"
_WITH_RUNNER = (BranchState.QUEUED, BranchState.SCREENING, *UNCONFIRMED_BRANCH_STATES)


def of_job(job: Job) -> str:
    if not job.open:
        return ""
    if job.transport == Transport.FILES:
        return f"A job waits to travel as a file: {_FILES}."
    return _missing_runner(job.target, job.environment_key, job.admission)


def of_run(edit: Edit) -> str:
    run = edit.run
    if not run.admission_id:
        return of_job(run.admission_job) if run.admission_job else ""
    return " ".join(filter(None, [_prompts(edit), _kernels(edit)]))


def is_busy_here(edit: Edit) -> bool:
    """Whether work is under way that needs neither a trip of files nor an agent's answer."""
    run = edit.run
    if not run.active:
        return False
    if edit.settings.transport == Transport.BROKER:
        return not (edit.proposer.outside and run.admission_id) or _has_kernels(run)
    states = [ExchangeState.ANSWERED, *([] if edit.proposer.outside else tree.UNANSWERED)]
    return Exchange.objects.filter(run=run, state__in=states).exists()


def unlike(runner: Environment, admitted: Environment) -> str:
    """Why this runner cannot stand in. After an upgrade the two may differ in nothing that a person chose."""
    parts = {
        "device": (runner.device.name, admitted.device.name),
        "SM or thread count": (runner.device.sm_count, admitted.device.sm_count),
        "torch": (runner.torch, admitted.torch),
        "CUDA": (runner.cuda, admitted.cuda),
        "judge version": (runner.judge, admitted.judge),
    }
    differences = "; ".join(f"{name} {has}, not {had}" for name, (has, had) in parts.items() if has != had)
    return f"The runner at hand has {differences}, so its times would not compare: clone the run to use it."


def _has_kernels(run: Run) -> bool:
    unparsed = Exchange.objects.filter(run=run, state=ExchangeState.ANSWERED)
    return unparsed.exists() or Branch.objects.filter(run=run, state__in=_WITH_RUNNER).exists()


def _prompts(edit: Edit) -> str:
    if not edit.proposer.prompts:
        return ""
    out = Exchange.objects.filter(run=edit.run, state__in=(ExchangeState.OPEN, ExchangeState.CLAIMED))
    if edit.proposer.outside:
        number = out.count()
        return f"{count(number, 'prompt waits', 'prompts wait')} for an agent or a person." if number else ""
    error = out.exclude(error="").values_list("error", flat=True).first()
    return f"Trying again, since {error}" if error else ""


def _kernels(edit: Edit) -> str:
    if not (number := Branch.objects.filter(run=edit.run, state__in=_WITH_RUNNER).count()):
        return ""
    if edit.settings.transport == Transport.FILES:
        return f"{count(number, 'kernel waits', 'kernels wait')} to travel as files: {_FILES}."
    return _missing_runner(edit.admission.target, edit.admission.environment_key, edit.admission)


def _missing_runner(target: str, environment_key: str, admission: Admission | None) -> str:
    runners = Runner.objects.online().filter(target=target)
    if (runners.filter(environment_key=environment_key) if environment_key else runners).exists():
        return ""
    environment = admission.report.environment if admission else None
    needed = f" with {environment.device.name} and torch {environment.torch}" if environment else ""
    text = f"Waiting for a {target} runner{needed}; none is online."
    if environment and (other := runners.exclude(environment_key=environment_key).first()):
        text += f" {unlike(other.environment, environment)}"
    return text
