from typing import Any

from django import forms
from pydantic import ValidationError

from search import evidence
from search.evidence.problems import describe
from search.forms.base import Form
from search.models import BranchStatus, Run

_FORMATS = {
    evidence.TrainingFormat.CHAT: "Chat examples: a prompt and its reply",
    evidence.TrainingFormat.PAIRS: "Pairs: a better and a worse reply to one prompt",
    evidence.TrainingFormat.RECORDS: "Records: ideas, kernels, verdicts and exchanges",
}


class TrainingForm(Form):
    format = forms.ChoiceField(choices=[(each.value, label) for each, label in _FORMATS.items()])
    runs = forms.TypedMultipleChoiceField(
        coerce=int, required=False, help_text="With none chosen, every run."
    )
    statuses = forms.MultipleChoiceField(
        choices=[(status.value, status.replace("_", " ")) for status in BranchStatus],
        required=False,
        help_text="With none chosen, any status.",
    )
    min_speedup = forms.FloatField(label="Least speed-up", required=False, min_value=0)

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for name in ("runs", "statuses"):
            self.fields[name].widget.attrs["size"] = len(BranchStatus)
        runs = self.fields["runs"]
        assert isinstance(runs, forms.ChoiceField)
        runs.choices = [
            (pk, f"#{pk} {name}") for pk, name in Run.objects.order_by("-pk").values_list("pk", "name")
        ]

    def clean(self) -> None:
        try:
            if not self.errors:
                self.wanted = evidence.TrainingFilter.model_validate(self.cleaned_data)
        except ValidationError as invalid:
            self.refuse("", describe(invalid.errors()))


class ImportForm(Form):
    file = forms.FileField(label="Run file")
