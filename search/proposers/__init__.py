"""Who answers a prompt: an OpenAI-compatible endpoint, an outside agent, or nobody, with the bank."""

from search.proposers import agent, bank, endpoints, openai
from search.proposers.base import Proposer

PROPOSERS: dict[str, Proposer] = {"bank": bank.PROPOSER, "openai": openai.PROPOSER, "agent": agent.PROPOSER}

__all__ = ["PROPOSERS", "Proposer", "endpoints"]
