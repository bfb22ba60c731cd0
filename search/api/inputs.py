"""The parts of requests that several routes share."""

from pydantic import Field, model_validator

from search import engine
from search.api.routes import Id, Input
from search.lookup import find
from search.models import Budget, Operator, RunSettings
from search.proposers import default_proposer

OperatorRef = Id | str
OPERATOR_HELP = "An operator's id, or its name for the latest version."


class SettingsIn(RunSettings, Input):
    """All that a launch chooses, apart from the operator."""


class NewSettingsIn(SettingsIn):
    """All that a launch chooses, apart from the operator. With a model and no proposer, `openai` answers."""

    @model_validator(mode="before")
    @classmethod
    def _use_a_named_model(cls, given: object) -> object:
        return {"proposer": default_proposer(given)} | given if isinstance(given, dict) else given


class BudgetIn(Budget, Input):
    """Caps that are left out stay as they are; null lifts one."""


class Reason(Input):
    reason: str = Field(description="Why, for the record.")


def operator_for(reference: OperatorRef) -> Operator:
    return engine.find_operator(reference) if isinstance(reference, str) else find(Operator, reference)
