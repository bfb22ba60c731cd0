"""The `agent` proposer as an MCP server. It has no tool that adds an operator or approves a kernel."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from django.db import connections
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from search import accounts, engine
from search.api.agents import Judged, judged
from search.api.outputs import BranchOut, Claimed, ExchangeOut, Output, RunOut
from search.errors import Refused
from search.lookup import find, find_if_given
from search.models import Branch, BranchStatus, Category, Exchange, Idea, Run

_LISTED = 50
_INSTRUCTIONS = (
    "KernelWeb searches for fast kernels. To be a run's model: claim_prompt, write the reply that its "
    "`system` and `prompt` ask for, answer_prompt, and repeat. When no prompt is open, get_run says whether "
    "the run has ended or what it waits for. To try a kernel of your own: submit_kernel, then read_verdict."
)

WaitSeconds = Annotated[float, Field(ge=0, le=600, description="How long to wait for the final verdict.")]


class RunBrief(Output):
    run: RunOut
    operator_source: str
    signature: dict[str, Any] | None
    fastest: list[BranchOut]


def list_runs() -> list[RunOut]:
    """The latest runs, newest first."""
    runs = Run.objects.select_related("admission", "best").order_by("-pk")[:_LISTED]
    return [RunOut.model_validate(run) for run in runs]


def get_run(run_id: int) -> RunBrief:
    """A run's state, its operator, the buffers that a kernel gets, and its five fastest branches."""
    run = find(Run, run_id)
    fastest = run.branches.filter(status=BranchStatus.OK).order_by("time_ms")[:5]
    return RunBrief(
        run=RunOut.model_validate(run),
        operator_source=run.operator.source,
        signature=run.admission.data.get("signature") if run.admission else None,
        fastest=[BranchOut.model_validate(branch) for branch in fastest],
    )


def list_prompts(run_id: int | None = None) -> list[ExchangeOut]:
    """The oldest prompts that wait for an answer, open or claimed."""
    prompts = engine.open_prompts(find_if_given(Run, run_id))[:_LISTED]
    return [ExchangeOut.model_validate(exchange) for exchange in prompts]


def claim_prompt(run_id: int | None = None, prompt_id: int | None = None) -> Claimed:
    """Takes a prompt, the oldest open one by default. The claim holds until you answer or release it."""
    wanted, run = find_if_given(Exchange, prompt_id), find_if_given(Run, run_id)
    return Claimed.of(engine.claim_prompt(wanted, run=run, by="MCP client"))


def answer_prompt(
    prompt_id: int,
    reply: str,
    attempt: Annotated[str, Field(description="From the claim.")] = "",
    model: Annotated[str, Field(max_length=200, description="The model that wrote the reply.")] = "",
) -> ExchangeOut:
    """Stores the reply. If `state` comes back as failed, `error` says why it was of no use."""
    exchange = engine.answer_prompt(find(Exchange, prompt_id), reply, attempt=attempt, model=model)
    return ExchangeOut.model_validate(exchange)


def release_prompt(prompt_id: int, attempt: str = "") -> ExchangeOut:
    """Gives a claimed prompt back unanswered."""
    return ExchangeOut.model_validate(engine.release_prompt(find(Exchange, prompt_id), attempt))


def submit_kernel(
    run_id: int,
    source: Annotated[str, Field(description="A whole kernel file, with its /* plan */ comment.")],
    text: Annotated[str, Field(description="Its idea, in a line or two.")] = "",
    category: Category | Literal[""] = "",
    parent_id: Annotated[int | None, Field(description="The branch of which it is an edit.")] = None,
    idea_id: Annotated[int | None, Field(description="The idea that it carries out.")] = None,
    wait_s: WaitSeconds = 30,
) -> Judged:
    """Has a kernel compiled, checked and timed. The verdict is final once `state` is done."""
    branch = engine.submit_kernel(
        find(Run, run_id),
        source,
        parent=find_if_given(Branch, parent_id),
        idea=find_if_given(Idea, idea_id),
        text=text,
        category=category,
        user=accounts.owner(),
    )
    return judged(branch.pk, wait_s)


def read_verdict(branch_id: int, wait_s: WaitSeconds = 30) -> Judged:
    """A branch's verdict, which is final once `state` is done. Until then, see `waiting_for`."""
    return judged(branch_id, wait_s)


def read_kernel(branch_id: int) -> str:
    """The source of a branch's kernel."""
    if (kernel := find(Branch, branch_id).kernel) is None:
        raise Refused(f"Branch {branch_id} has no kernel.")
    return kernel.source


def make_server() -> MCPServer:
    server = MCPServer("kernelweb", instructions=_INSTRUCTIONS)
    reading: list[Callable[..., Any]] = [list_runs, get_run, list_prompts, read_verdict, read_kernel]
    writing: list[Callable[..., Any]] = [claim_prompt, answer_prompt, release_prompt, submit_kernel]
    for tool in reading + writing:
        hints = ToolAnnotations(read_only_hint=tool in reading, destructive_hint=False, open_world_hint=False)
        server.add_tool(_as_tool(tool), annotations=hints)
    return server


def _as_tool(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def tool(**arguments: Any) -> Any:
        try:
            return function(**arguments)
        except Refused as error:  # any other exception's text is kept from the client
            raise ToolError(str(error)) from None
        finally:
            connections.close_all()  # the call had a thread of its own, and the next may be hours away

    return tool
