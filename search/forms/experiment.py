from typing import Any

from django import forms

from search import engine, evidence
from search.evidence.experiments import MAX_ARMS
from search.forms.launch import launchable
from search.forms.settings import SettingsForm, model_field, model_list, proposer_field
from search.proposers import PROPOSERS
from search.strategies import STRATEGIES

_FIRST_ARMS = ("branching", "sequential")


class ExperimentForm(SettingsForm):
    """The settings that all arms share, and a row for what each one changes. A row with no name is unused."""

    name = forms.CharField()
    repeats = forms.IntegerField(initial=3, help_text="Runs of each arm on each operator.")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        del self.fields["strategy"]
        self.fields["operators"] = forms.ModelMultipleChoiceField(
            launchable(),
            widget=forms.CheckboxSelectMultiple,
            error_messages={"required": "Choose at least one."},
        )
        # Arms differ in strategy or model, and the bank has neither.
        self.fields["proposer"] = proposer_field([name for name, each in PROPOSERS.items() if each.prompts])
        self.initial["proposer"] = "openai" if self.endpoints else "agent"
        self.initial["use_bank"] = False  # With it, every arm would start from the same tuned kernels.
        for index in range(MAX_ARMS):
            first = _FIRST_ARMS[index] if index < len(_FIRST_ARMS) else None
            strategies = [(name, name) for name in STRATEGIES]
            self.fields |= {
                f"arm{index}-name": forms.CharField(label=f"Arm {index + 1}", required=False, initial=first),
                f"arm{index}-strategy": forms.ChoiceField(
                    choices=strategies, required=False, initial=first, label="Strategy"
                ),
                f"arm{index}-models": model_field("Models", "as above"),
            }

    @property
    def arm_rows(self) -> list[list[forms.BoundField]]:
        return [
            [self[f"arm{index}-{part}"] for part in ("name", "strategy", "models")]
            for index in range(MAX_ARMS)
        ]

    @property
    def arms(self) -> list[evidence.Arm]:
        arms = []
        for row in self.arm_rows:
            name, strategy, models = (self.cleaned_data[field.name] for field in row)
            changes = {"strategy": strategy, "code_models": model_list(models)}
            if name:
                arms.append(
                    evidence.Arm(name=name, changes={key: value for key, value in changes.items() if value})
                )
        return arms

    def models_named(self) -> list[str]:
        own = [
            model for arm in self.arms for model in arm.changes.get("code_models", self.settings.code_models)
        ]
        return [*own, self.settings.idea_model]

    def clean(self) -> None:
        super().clean()
        if not self.errors:
            with self.catching_refusals():
                self.estimate: engine.Estimate = evidence.estimate_experiment(
                    list(self.cleaned_data["operators"]),
                    self.arms,
                    self.settings,
                    repeats=self.cleaned_data["repeats"],
                )
