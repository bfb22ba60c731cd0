"""Whether a kernel has been confirmed on the software that its device's runners have now."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_runner.contracts import JUDGE_VERSION, Device, Environment
from search.models import BenchmarkResult, Runner

_SOFTWARE = {"driver": "the driver", "torch": "torch", "cuda": "CUDA", "judge": "the judge"}


@dataclass(frozen=True)
class Staleness:
    """Software on which an approved kernel has not been confirmed."""

    environment: Environment
    changes: list[str]  # "torch changed from 2.11.0 to 2.13.0"


def environment_of(result: BenchmarkResult) -> Environment:
    environment = result.environment or result.admission.report.environment
    return Environment.model_validate(environment)


def same_device(one: Device, other: Device) -> bool:
    return (one.target, one.name, one.sm_count) == (other.target, other.name, other.sm_count)


def current_environments(device: Device, runners: Sequence[Runner]) -> list[Environment]:
    """Those of the device's runners that are online, or else that of the one seen last."""
    own = [runner for runner in runners if same_device(runner.environment.device, device)]
    latest = sorted(own, key=lambda runner: runner.seen_at)[-1:]
    return [runner.environment for runner in [runner for runner in own if runner.online] or latest]


def staleness(confirmed_on: Sequence[Environment], current: Sequence[Environment]) -> list[Staleness]:
    """One entry for each current set of software that is not among `confirmed_on`, which is oldest first."""
    last = confirmed_on[-1]
    # This release's judge counts at once, though no runner has reported it yet.
    wanted = [each.model_copy(update={"judge": max(each.judge, JUDGE_VERSION)}) for each in current or [last]]
    covered = {_software(environment) for environment in confirmed_on}
    missing = {_software(each): each for each in wanted if _software(each) not in covered}
    return [Staleness(environment, _changes(last, environment)) for environment in missing.values()]


def _software(environment: Environment) -> tuple[object, ...]:
    return tuple(getattr(environment, field) for field in _SOFTWARE)


def _changes(old: Environment, new: Environment) -> list[str]:
    return [
        f"{name} changed from {before or 'none'} to {after or 'none'}"
        for name, before, after in zip(_SOFTWARE.values(), _software(old), _software(new), strict=True)
        if before != after
    ]
