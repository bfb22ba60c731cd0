"""Where a job may run. A choice is a target, or "TARGET:KEY" for one kind of runner among several."""

from typing import Any

from django import forms

from gpu_runner.contracts import Precision, Target
from search.models import Runner

_NAMES = {Target.CUDA: "GPU", Target.CPU: "CPU"}


class DeviceField(forms.ChoiceField):
    def offer(self, runners: list[Runner]) -> None:
        """Lists these runners' devices, and starts on the first that is online."""
        choices = []
        for target, name in _NAMES.items():
            kinds = {
                runner.environment_key: runner.environment for runner in runners if runner.target == target
            }
            if len(kinds) > 1:
                choices.append((target.value, f"{name}: any runner"))
                choices += [
                    (f"{target}:{key}", f"{name}: {kind.device.name}, torch {kind.torch}")
                    for key, kind in kinds.items()
                ]
            else:
                device = next((kind.device.name for kind in kinds.values()), "no runner is online")
                choices.append((target.value, f"{name}: {device}"))
        self.choices = choices
        online = {runner.target for runner in runners}
        self.initial = next((target.value for target in _NAMES if target in online), Target.CPU.value)


def precision_field(**options: Any) -> forms.TypedChoiceField:
    choices = [("", "The operator's own"), *((each.value, each.value) for each in Precision)]
    return forms.TypedChoiceField(
        label="Precision class", choices=choices, required=False, empty_value=None, **options
    )


def device_settings(choice: str) -> dict[str, str]:
    target, _, environment = choice.partition(":")
    return {"target": target, "environment": environment}
