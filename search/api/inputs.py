"""The parts of requests that several routes share."""

from pydantic import Field

from search import engine
from search.api.routes import Id, Input
from search.lookup import find
from search.models import Budget, Operator, RunSettings

OperatorRef = Id | str
OPERATOR_HELP = "An operator's id, or its name for the latest version."


class SettingsIn(RunSettings, Input):
    """All that a launch chooses, apart from the operator."""


class BudgetIn(Budget, Input):
    """Caps that are left out stay as they are; null lifts one."""


class Reason(Input):
    reason: str = Field(description="Why, for the record.")


def operator_for(reference: OperatorRef) -> Operator:
    return engine.find_operator(reference) if isinstance(reference, str) else find(Operator, reference)
