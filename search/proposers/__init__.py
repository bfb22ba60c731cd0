"""Who answers a prompt: an OpenAI-compatible endpoint, an outside agent, or nobody, with the bank."""

from collections.abc import Mapping

from search.proposers import agent, bank, endpoints, openai
from search.proposers.base import Proposer

PROPOSERS: dict[str, Proposer] = {"bank": bank.PROPOSER, "openai": openai.PROPOSER, "agent": agent.PROPOSER}

__all__ = ["PROPOSERS", "Proposer", "default_proposer", "endpoints", "uses_model"]


def default_proposer(given: Mapping[str, object]) -> str:
    """For a launch that names none: whoever names a model means to use it."""
    return "openai" if given.get("code_models") or given.get("idea_model") else "bank"


def uses_model(name: str) -> bool:
    """An imported run may name a proposer that this release lacks."""
    return name not in PROPOSERS or PROPOSERS[name].prompts
