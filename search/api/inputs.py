"""The parts of requests that several routes share."""

from pydantic import ConfigDict, Field

from search import engine
from search.api.routes import Id, Input
from search.lookup import find
from search.models import Budget, Operator, RunSettings

OperatorRef = Id | str
OPERATOR_HELP = "An operator's id, or its name for the latest version."


class SettingsIn(RunSettings):
    """All that a launch chooses, apart from the operator."""

    model_config = ConfigDict(extra="forbid")


class BudgetIn(Budget):
    """Caps that are left out stay as they are; null lifts one."""

    model_config = ConfigDict(extra="forbid")


class Reason(Input):
    reason: str = Field(description="Why, for the record.")


def operator_for(reference: OperatorRef) -> Operator:
    return engine.find_operator(reference) if isinstance(reference, str) else find(Operator, reference)
