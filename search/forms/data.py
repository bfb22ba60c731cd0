from typing import Any

from django import forms

from search import evidence
from search.forms.base import Form
from search.models import BranchStatus, Run

_FORMATS = {
    evidence.TrainingFormat.CHAT: "Chat examples: a prompt and its reply",
    evidence.TrainingFormat.PAIRS: "Pairs: a better and a worse reply to one prompt",
    evidence.TrainingFormat.RECORDS: "Records: ideas, kernels, verdicts and exchanges",
}


class TrainingForm(Form):
    format = forms.ChoiceField(choices=[(each.value, label) for each, label in _FORMATS.items()])
    runs = forms.ModelMultipleChoiceField(
        Run.objects.only("name").order_by("-pk"), required=False, help_text="With none chosen, every run."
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
        self.fields["runs"].label_from_instance = lambda run: f"#{run.pk} {run.name}"  # type: ignore[attr-defined]

    @property
    def wanted(self) -> evidence.TrainingFilter:
        runs = [run.pk for run in self.cleaned_data["runs"]]
        return evidence.TrainingFilter.model_validate(self.cleaned_data | {"runs": runs})


class ImportForm(Form):
    file = forms.FileField(label="Run file")
