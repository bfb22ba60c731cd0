"""The tree as the browser gets it. A node is named "root", "i<idea's id>" or "b<branch's id>"."""

from typing import Any, NamedTuple, TypedDict

from django.db.models import QuerySet

from search.engine import events
from search.models import Branch, BranchState, BranchStatus, EventKind, Idea, Origin, Run

ROOT = "root"
# These say nothing about a kernel, so they do not count as failures.
BLAMELESS = (BranchStatus.RUNNER_ERROR, BranchStatus.DUPLICATE)
FAILURES = [status for status in BranchStatus if status is not BranchStatus.OK and status not in BLAMELESS]

_WORK = {
    BranchState.WRITING: "writing",
    BranchState.QUEUED: "queued",
    BranchState.SCREENING: "judging",
    BranchState.SHORTLISTED: "confirming",
    BranchState.CONFIRMING: "confirming",
}
_IDEA_MARKS = {Origin.BANK: "bank", Origin.PERSON: "added"}

Node = dict[str, Any]


class Standing(NamedTuple):
    tone: str  # "pending", "ok", "failed" or "skipped"
    label: str


class Snapshot(TypedDict):
    number: int  # the last event that it reflects
    best: str | None
    nodes: list[Node]


class Update(Snapshot):
    events: list[dict[str, Any]]


def standing(state: str, status: str) -> Standing:
    """A branch's state and status in a word."""
    if state in _WORK:
        return Standing("pending", _WORK[BranchState(state)])
    tone = "ok" if status == BranchStatus.OK else "failed" if status in FAILURES else "skipped"
    return Standing(tone, status.replace("_", " ") or "cancelled")


def node_id(node: Idea | Branch | None) -> str:
    return ROOT if node is None else f"{'i' if isinstance(node, Idea) else 'b'}{node.pk}"


def snapshot(run: Run) -> Snapshot:
    """`run` was read first, so the events after its number can only repeat what the nodes show."""
    # Branches before ideas: an idea that arrives in between is then never missing under its branch.
    branches = _branch_nodes(run.branches.all())
    return Snapshot(
        number=run.last_event, best=_best(run.best_id), nodes=_idea_nodes(run.ideas.all()) + branches
    )


def update_after(run_id: int, number: int, max_events: int) -> Update:
    """The events after `number`, with the present state of the nodes that they touch."""
    news = events.since(run_id, number, max_events)
    if not news:
        return Update(number=number, best=None, nodes=[], events=[])
    ideas, branches = (
        {e.data["id"] for e in news if e.kind == kind} for kind in (EventKind.IDEA, EventKind.BRANCH)
    )
    return Update(
        number=news[-1].number,
        best=_best(Run.objects.values_list("best_id", flat=True).get(pk=run_id)),
        nodes=_idea_nodes(Idea.objects.filter(pk__in=ideas))
        + _branch_nodes(Branch.objects.filter(pk__in=branches)),
        events=[{"number": event.number, "kind": event.kind, "data": event.data} for event in news],
    )


def _best(branch_id: int | None) -> str | None:
    return f"b{branch_id}" if branch_id else None


def _idea_nodes(ideas: QuerySet[Idea]) -> list[Node]:
    columns = ("pk", "parent_id", "round__number", "text", "category", "origin", "pruned")
    return [
        {
            "id": f"i{pk}",
            "parent": f"b{parent}" if parent else ROOT,
            "round": round_number,
            "text": text,
            "category": category,
            "mark": _IDEA_MARKS.get(Origin(origin), ""),
            "pruned": pruned,
        }
        for pk, parent, round_number, text, category, origin, pruned in ideas.order_by("pk").values_list(
            *columns
        )
    ]


def _branch_nodes(branches: QuerySet[Branch]) -> list[Node]:
    rows = branches.order_by("pk").values_list(
        *("pk", "number", "idea_id", "parent_id", "round__number", "state", "status"),
        *("speedup", "confirmed", "pinned", "pruned"),
    )
    nodes = []
    for pk, number, idea, parent, round_number, state, status, speedup, confirmed, pinned, pruned in rows:
        tone, label = standing(state, status)
        nodes.append(
            {
                "id": f"b{pk}",
                "parent": f"b{parent}" if parent else f"i{idea}",
                "round": round_number,
                "number": number,
                "tone": tone,
                "label": label,
                "speedup": round(speedup, 4) if speedup and status == BranchStatus.OK else None,
                "confirmed": confirmed,
                "pinned": pinned,
                "pruned": pruned,
            }
        )
    return nodes
