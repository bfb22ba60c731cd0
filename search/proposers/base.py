from collections.abc import Callable
from dataclasses import dataclass

from search.models import RunSettings

CHARS_PER_TOKEN = 3.5  # of C++ mixed with English; for counts that are marked as estimated


@dataclass(frozen=True)
class Request:
    model: str
    messages: list[dict[str, str]]
    max_reply_tokens: int
    temperature: float | None = None


@dataclass(frozen=True)
class Reply:
    """What came back, and was perhaps paid for. Counts that are None get estimated."""

    text: str
    reasoning: str = ""
    cut_off: bool = False
    error: str = ""  # why it holds no answer
    retry: bool = True  # whether asking again could help, if it is of no use
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None


class Busy(Exception):
    """The endpoint could not answer now, and may later."""

    def __init__(self, message: str, retry_after_s: float = 0, *, reached: bool = True) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.reached = reached


class Blocked(Exception):
    """No call can work until a person mends something, such as a key or a quota."""


@dataclass(frozen=True)
class Proposer:
    summary: str
    prompts: bool = True  # whether it is asked through prompts at all
    # Answers a prompt in a worker. With none, prompts stay open until someone outside answers.
    call: Callable[[Request], Reply] | None = None
    # The price of a model's tokens in and out, where it is known.
    cost_usd: Callable[[str, int, int], float | None] = lambda model, tokens_in, tokens_out: None
    check: Callable[[RunSettings], None] = lambda settings: None  # raises Refused

    @property
    def outside(self) -> bool:
        return self.prompts and self.call is None


def estimate_tokens(chars: int) -> int:
    return round(chars / CHARS_PER_TOKEN)
