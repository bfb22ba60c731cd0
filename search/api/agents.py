"""What the MCP server and `kernelweb agent` share."""

import time

from gpu_runner import contracts
from search.api.outputs import BranchOut, Output, via
from search.lookup import find
from search.models import Branch, Exchange
from search.models.choices import OPEN_BRANCH_STATES

_POLL_S = 0.2


class Judged(BranchOut, Output):
    waiting_for: str | None = via("run", "waiting_for")
    verdict: contracts.Verdict | None = via("result", "verdict")

    @property
    def final(self) -> bool:
        return self.state not in OPEN_BRANCH_STATES


def judged(branch_id: int, wait_s: float = 0) -> Judged:
    """The branch once its verdict is final, or as it stands when the time is up."""
    deadline = time.monotonic() + wait_s
    while not (found := Judged.model_validate(find(Branch, branch_id))).final and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    if found.verdict is None:
        return found
    # Hundreds of samples would only fill an agent's context.
    timings = [timing.model_copy(update={"samples_ms": []}) for timing in found.verdict.timings]
    return found.model_copy(update={"verdict": found.verdict.model_copy(update={"timings": timings})})


def prompt_text(exchange: Exchange) -> str:
    """The whole prompt as one text, for a model that takes no system message."""
    return f"{exchange.system.rstrip()}\n\n{exchange.prompt.rstrip()}\n"
