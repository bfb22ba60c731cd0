"""Prompts wait for an outside agent or a person, who answers through search.engine.agents."""

from search.errors import Refused
from search.models import RunSettings
from search.proposers.base import Proposer
from search.proposers.endpoints import listed_cost_usd


def check(settings: RunSettings) -> None:
    models = [settings.idea_model, *settings.code_models] if settings.idea_model else settings.code_models
    if settings.max_usd and (not models or any(listed_cost_usd(model, 1, 1) is None for model in models)):
        raise Refused("To cap dollars, name the agent's model, and one with a known price.", "max_usd")


PROPOSER = Proposer(
    summary="An outside coding agent, or a person, answers the prompts.",
    cost_usd=listed_cost_usd,
    check=check,
)
