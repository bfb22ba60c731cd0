"""A run's settings as a form. RunSettings holds the defaults and the bounds; this adds the words."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.utils.html import format_html
from pydantic import ValidationError

from search.errors import Refused
from search.forms.base import Form
from search.forms.devices import DeviceField, device_settings, precision_field
from search.models import Budget, Runner, RunSettings, Transport
from search.proposers import PROPOSERS, endpoints, uses_model
from search.strategies import STRATEGIES

# People think in minutes and percent. A form's value times this is the setting's.
_SCALES = {"max_gpu_s": 60.0, "max_wall_s": 60.0, "floor_share": 0.01}
_ADVANCED = ("max_reply_tokens", "max_prompt_chars", "temperature", "parallel_calls", "grace_s", "profile")
_PROPOSER_TITLES = {"bank": "The bank", "openai": "A model", "agent": "An agent, or you"}


def _whole(label: str, help_text: str = "", *, unset: str = "") -> forms.IntegerField:
    """`unset` makes it optional, and says what leaving it empty means."""
    widget = forms.NumberInput({"placeholder": unset})
    return forms.IntegerField(label=label, help_text=help_text, required=not unset, widget=widget)


def _real(label: str, help_text: str = "", *, unset: str = "") -> forms.FloatField:
    widget = forms.NumberInput({"placeholder": unset})
    return forms.FloatField(label=label, help_text=help_text, required=not unset, widget=widget)


def _cards(label: str, summaries: dict[str, str]) -> forms.ChoiceField:
    choices = [
        (
            name,
            format_html("<b>{}</b><small>{}</small>", _PROPOSER_TITLES.get(name, name.capitalize()), summary),
        )
        for name, summary in summaries.items()
    ]
    return forms.ChoiceField(label=label, choices=choices, widget=forms.RadioSelect)


def proposer_field(names: Iterable[str]) -> forms.ChoiceField:
    return _cards("Who writes the kernels", {name: PROPOSERS[name].summary for name in names})


def model_field(label: str, placeholder: str, help_text: str = "") -> forms.CharField:
    widget = forms.TextInput({"list": "models", "placeholder": placeholder, "autocomplete": "off"})
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def model_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


class BudgetForm(Form):
    rounds = _whole("Rounds")
    max_tokens = _whole("Tokens", unset="no cap")
    max_usd = _real("Dollars", unset="no cap")
    max_gpu_s = _real("Runner time, minutes", unset="no cap")
    max_wall_s = _real("Wall time, minutes", unset="no cap")
    plateau_rounds = _whole("Stop on a plateau", "Rounds in a row that gain under 1%.", unset="never")
    floor_share = _real("Stop near the floor, %", "Of the hardware's limit.", unset="never")

    def __init__(self, *args: Any, start: RunSettings, **options: Any) -> None:
        values = start.model_dump(mode="json")
        shown = {name: f"{values[name] / scale:.10g}" for name, scale in _SCALES.items() if values[name]}
        super().__init__(*args, **options)
        self.initial = values | shown | dict(self.initial)
        self.start = self.settings = start

    @property
    def budget(self) -> Budget:
        return Budget.model_validate(self.settings.model_dump())

    def changes(self) -> dict[str, Any]:
        values = {
            name: value for name, value in self.cleaned_data.items() if name in RunSettings.model_fields
        }
        return values | {
            name: round(values[name] * scale, 6) for name, scale in _SCALES.items() if values.get(name)
        }

    def clean(self) -> None:
        """A field that is wrong already keeps its starting value here, so the others' errors show too."""
        try:
            self.settings = self.start.changed(**self.changes())
        except ValidationError as invalid:
            for error in invalid.errors():
                name = str(error["loc"][0])
                message = error["msg"].replace("Input should", "This should")
                self.refuse(name, "Give 1 to 100." if name == "floor_share" else message)


class SettingsForm(BudgetForm):
    device = DeviceField()
    precision = precision_field(help_text="What the kernel must meet, and PyTorch is timed in.")
    by_files = forms.BooleanField(
        label="Send jobs as files",
        required=False,
        help_text="For a GPU host with no network. The run's page names the commands that carry them.",
    )
    proposer = proposer_field(PROPOSERS)
    code_models = model_field(
        "Models for kernels", "MODEL or ENDPOINT:MODEL", "Several, with commas, take turns."
    )
    idea_model = model_field("Model for ideas", "the first for kernels")
    guidance = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="Optional. Your own words, in every prompt.",
    )
    strategy = _cards("Strategy", {name: each.summary for name, each in STRATEGIES.items()})
    ideas = _whole("Ideas a round")
    branches = _whole("Kernels an idea")
    seeds = _whole("Seeds a round")
    repairs = _whole("Repairs of a failed kernel")
    use_bank = forms.BooleanField(
        label="Start from the bank's kernels, and show them to the model", required=False
    )
    max_reply_tokens = _whole("Tokens a reply", "Thinking included.")
    max_prompt_chars = _whole("Characters a prompt")
    temperature = _real("Temperature", unset="the model's own")
    parallel_calls = _whole("Calls at one time")
    grace_s = _real("Grace, seconds", "For a round's last quarter.")
    profile = forms.BooleanField(label="Profile confirmed kernels with Nsight Compute", required=False)

    def __init__(self, *args: Any, start: RunSettings | None = None, **options: Any) -> None:
        try:
            self.endpoints, self.models, self.endpoint_error = (
                endpoints.configured(),
                endpoints.model_names(),
                "",
            )
        except Refused as error:
            self.endpoints, self.models, self.endpoint_error = [], [], str(error)
        fresh = RunSettings(proposer="openai" if self.endpoints else "bank", code_models=self.models[:1])
        super().__init__(*args, start=start or fresh, **options)
        self.runners = list(Runner.objects.online())
        device = self.fields["device"]
        assert isinstance(device, DeviceField)
        device.offer(self.runners)
        if start:
            exact = f"{start.target}:{start.environment}"
            device.initial = exact if device.valid_value(exact) else start.target.value
        self.initial["code_models"] = ", ".join(self.start.code_models)
        self.initial["by_files"] = self.start.transport == Transport.FILES

    def changes(self) -> dict[str, Any]:
        data = {"device": self.start.target, "proposer": "bank", "code_models": ""} | self.cleaned_data
        values = super().changes() | device_settings(data["device"])
        values["transport"] = Transport.FILES if data["by_files"] else Transport.BROKER
        values["code_models"] = model_list(data["code_models"])
        if not uses_model(data["proposer"]):
            # The page hides these for a run with no model, so whatever they hold was not meant.
            values |= {
                "code_models": [],
                "idea_model": "",
                "strategy": RunSettings().strategy,
                "use_bank": True,
                "max_tokens": None,
                "max_usd": None,
            }
        return values

    def refuse(self, field: str, message: str) -> None:
        super().refuse("device" if field in ("target", "environment") else field, message)

    def models_named(self) -> list[str]:
        return [*self.settings.code_models, self.settings.idea_model]

    @property
    def advanced_is_open(self) -> bool:
        return bool(self["by_files"].value()) or any(name in self.errors for name in _ADVANCED)

    @property
    def uses_model(self) -> bool:
        return uses_model(self.settings.proposer)

    @property
    def recipients(self) -> list[str]:
        """The hosts that will be sent prompts. For a valid form."""
        if PROPOSERS[self.settings.proposer].call is None:
            return []
        return sorted({endpoints.resolve(model)[0].host for model in self.models_named() if model})

    @property
    def lacks_runner(self) -> bool:
        online = any(runner.target == self.settings.target for runner in self.runners)
        return self.settings.transport == Transport.BROKER and not online
