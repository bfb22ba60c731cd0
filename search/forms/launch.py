from typing import Any

from django import forms
from django.db.models import Exists, OuterRef, Q, QuerySet

from gpu_runner.contracts import OperatorSpec, Target
from gpu_runner.operator_source import OperatorError, apply_overrides, effective_overrides, settable
from search import engine
from search.forms.base import SourceField, SourceFileField
from search.forms.settings import SettingsForm
from search.library import bank
from search.models import Operator

_SIZE = "set-"
PRESETS = {
    "Quick": {"rounds": 2, "ideas": 3, "branches": 2},
    "Standard": {"rounds": 3, "ideas": 4, "branches": 2},
    "Thorough": {"rounds": 8, "ideas": 8, "branches": 4},
}


def launchable(also: Operator | None = None) -> QuerySet[Operator]:
    """The latest permitted version of each operator."""
    engine.builtin_operators()
    permitted = Operator.objects.filter(permitted=True)
    newer = permitted.filter(name=OuterRef("name"), version__gt=OuterRef("version"))
    return permitted.filter(~Exists(newer) | Q(pk=also.pk if also else None)).order_by("name", "version")


class LaunchForm(SettingsForm):
    name = forms.CharField(
        max_length=200, required=False, widget=forms.TextInput({"placeholder": "optional"})
    )
    start_kernel = SourceField(label="Its source", rows=10)
    start_file = SourceFileField(label="Or a file", accept=".cu,.cpp")

    def __init__(self, *args: Any, operator: Operator | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        operators = launchable(operator)
        first = operator or next((each for each in operators if each.name == "softmax"), operators[0])
        self.fields["operator"] = forms.ModelChoiceField(operators, initial=first.pk, empty_label=None)
        self.operator = next(
            (each for each in operators if str(each.pk) == str(self["operator"].value())), first
        )
        self.target = Target.CUDA if str(self["device"].value()).startswith(Target.CUDA) else Target.CPU
        self._add_sizes()

    @property
    def sizes(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name.startswith(_SIZE)]

    @property
    def operator_name(self) -> str:
        """For templates, in which `form.operator` is the field and would be drawn a second time."""
        return str(self.operator)

    @property
    def bank_is_empty(self) -> bool:
        return not bank.covers(self.operator, self.target)

    def changes(self) -> dict[str, Any]:
        sizes = {
            name.removeprefix(_SIZE): text
            for name, text in self.cleaned_data.items()
            if name.startswith(_SIZE)
        }
        return super().changes() | {"overrides": {name: text for name, text in sizes.items() if text}}

    def clean(self) -> None:
        self.take_upload("start_file", into="start_kernel")
        for size in self.sizes:
            try:
                if text := self.cleaned_data.get(size.name):
                    apply_overrides(self.operator.source, {size.name.removeprefix(_SIZE): text})
            except OperatorError as error:
                self.refuse(size.name, str(error))
        super().clean()
        if not self.errors:
            with self.catching_refusals():
                engine.check_launch(self.operator, self.settings)

    def _add_sizes(self) -> None:
        """A field for each of the operator's constants. An empty one keeps the value shown in grey."""
        spec = OperatorSpec(name=self.operator.name, source=self.operator.source)
        try:
            defaults = settable(spec.source) | effective_overrides(spec, self.target)
        except OperatorError:
            return  # check_launch names the cause
        for name, default in defaults.items():
            widget = forms.TextInput({"placeholder": default[:60], "class": "mono", "autocomplete": "off"})
            self.fields[_SIZE + name] = forms.CharField(
                label=name,
                required=False,
                max_length=1000,
                widget=widget,
                initial=self.start.overrides.get(name),
            )
