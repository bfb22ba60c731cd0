"""Follows runs in a terminal, until they end or can go no further here."""

import argparse
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_runner.report import describe
from kernelweb.commands.actions import say
from search import storage
from search.engine import advancing, calls, events
from search.models import (
    BenchmarkResult,
    Branch,
    BranchState,
    BranchStatus,
    Event,
    EventKind,
    Idea,
    Run,
    RunState,
)
from search.text import count, shorten

_POLL_S = 0.1


class Progress:
    """Prints one run's events from here on."""

    def __init__(self, args: argparse.Namespace, run: Run, *, after: int, label: str = "") -> None:
        self.run = run
        self.stranded = ""  # why this host has no runner for it
        self._args = args
        self._after = after
        self._label = label
        self._admitted = bool(after and run.admission_id)
        self._said: set[tuple[object, ...]] = set()
        self._waiting_for = ""

    def catch_up(self) -> None:
        self.run = Run.objects.get(pk=self.run.pk)
        while found := events.since(self.run.pk, self._after):
            self._show_admission()
            for event in found:
                self._show(event)
            self._after = found[-1].number

    def show_waiting(self) -> None:
        waiting_for = self.run.waiting_for
        if _awaits_replies(self.run):
            waiting_for = f"{self.run.reason} Waiting for the replies that are under way."
        if waiting_for not in ("", self._waiting_for):
            self._say(waiting_for)
        self._waiting_for = waiting_for

    def conclude(self, *, interrupted: bool) -> None:
        """The last line: the run's status, its number of branches, and its best verdict."""
        run = self.run
        verdict = run.best.result.verdict if run.best and run.best.result else None
        standing = self.stranded if self.stranded and run.active else _how_it_stands(run, interrupted)
        message = " ".join(filter(None, [standing, _best(run)])) or run.state
        if not self._args.json:
            say(self._args, f"\nRun {run.pk}, {run.name}: {run.state}. {message}\n{_spent(run)}")
            return
        fields = {
            "run": run.pk,
            "branches": run.branch_count,
            "best": verdict.model_dump(mode="json") if verdict else None,
            "best_branch": run.best_id,
            **{name: getattr(run, name) for name in ("tokens", "tokens_estimated", "gpu_s", "wall_s")},
            "cost_usd": None if run.cost_unknown else run.cost_usd,
        }
        say(self._args, message, fields, run.state)

    def _show_admission(self) -> None:
        if not self._admitted and (run := Run.objects.get(pk=self.run.pk)).admission:
            self._admitted = True
            report = run.admission.report
            self._say(
                report.message if self._args.json else describe(report), report.status, event="admission"
            )

    def _show(self, event: Event) -> None:
        data = event.data
        if event.kind == EventKind.ROUND and data["state"] != "closed" and self._new("round", data["id"]):
            self._say(f"Round {data['number']}" if data["number"] else "Starting kernels", event="round")
        elif event.kind == EventKind.ROUND and data["note"] and self._new("note", data["id"]):
            self._say(f"  {data['note']}", event="round")
        elif event.kind == EventKind.IDEA and self._new("idea", data["id"]):
            idea = Idea.objects.get(pk=data["id"])
            facts = ", ".join(filter(None, [idea.category, f"on {idea.parent}" if idea.parent else ""]))
            self._say(
                f"  idea {idea.number} ({facts or idea.origin}): {shorten(idea.text, 150)}", event="idea"
            )
        elif event.kind == EventKind.BRANCH and data["status"]:
            self._show_branch(Branch.objects.get(pk=data["id"]))

    def _show_branch(self, branch: Branch) -> None:
        name = f"    {branch} (idea {branch.idea.number}{', a repair' if branch.repairs else ''})"
        for result in branch.results.order_by("id"):
            if self._new("result", result.pk):
                fields = result.verdict.model_dump(mode="json")
                message = fields.pop("message")
                text = message if self._args.json else f"{name}: {_verdict(result)}"
                self._say(text, **fields, event="verdict", branch=branch.pk)
        unjudged = branch.status not in (BranchStatus.OK, branch.result.status if branch.result else "")
        if unjudged and branch.state == BranchState.DONE and self._new("branch", branch.pk):
            message = f"{name}: {branch.status}: {shorten(branch.message, 200)}"
            self._say(message, branch.status, event="branch", branch=branch.pk)

    def _new(self, *key: object) -> bool:
        new = key not in self._said
        self._said.add(key)
        return new

    def _say(self, message: str, status: str = RunState.RUNNING, **fields: object) -> None:
        text = message.strip() if self._args.json else self._label + message
        say(self._args, text, {"run": self.run.pk, **fields}, status)


def follow(followed: list[Progress], *, wait_for_agents: bool) -> None:
    """Returns when no run is active, or those that are wait only for files or, if so told, for agents."""
    while True:
        storage.raise_if_full()
        for progress in followed:
            progress.catch_up()
        if not any(_has_work(progress.run, wait_for_agents) for progress in followed):
            return
        for progress in followed:
            progress.show_waiting()
        time.sleep(_POLL_S)


@contextmanager
def concluding(followed: list[Progress]) -> Iterator[None]:
    """Prints each run's last line, after Ctrl-C too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    interrupted = True
    try:
        yield
        interrupted = False
    finally:
        for progress in followed:
            progress.catch_up()
            progress.conclude(interrupted=interrupted)


def exit_status(followed: list[Progress], *, may_wait: bool) -> int:
    """`may_wait`: leaving a run waiting is what was asked for."""
    unfinished = [each for each in followed if each.run.state != RunState.FINISHED]
    return int(not all(may_wait and each.run.active and not each.stranded for each in unfinished))


def _has_work(run: Run, wait_for_agents: bool) -> bool:
    if run.active and advancing.has_work_here(run, agents_too=wait_for_agents):
        return True
    return _awaits_replies(Run.objects.get(pk=run.pk))  # it may have paused since it was read


def _awaits_replies(run: Run) -> bool:
    """Leaving a paused run would lose them, and resuming would pay for them again."""
    return run.state == RunState.PAUSED and calls.under_way(run) > 0


def _verdict(result: BenchmarkResult) -> str:
    if result.status != BranchStatus.OK:
        return f"{result.status}: {shorten(result.verdict.message, 200)}"
    speedup = f", {result.speedup:.2f}×" if result.speedup else ""
    return f"{'confirmed' if result.confirmed else 'screened'} at {result.time_ms:.4g} ms{speedup}"


def _how_it_stands(run: Run, interrupted: bool) -> str:
    if run.active:
        return "Interrupted: `kernelweb resume` carries on." if interrupted else run.waiting_for
    return (
        f"{run.reason} `kernelweb resume {run.pk}` carries on."
        if run.state == RunState.PAUSED
        else run.reason
    )


def _best(run: Run) -> str:
    if not run.best or not run.best.result:
        return "No kernel was confirmed." if run.ended and run.branch_count else ""
    verdict = run.best.result.verdict
    flags = "".join(f" {flag.meaning}" for flag in verdict.flags)
    return f"The best is {run.best} (branch {run.best_id}): {verdict.message.rstrip('.')}.{flags}"


def _spent(run: Run) -> str:
    parts = [
        count(run.branch_count, "branch", "branches"),
        f"{run.wall_s:.0f} s",
        f"{run.gpu_s:.0f} s on the runner",
    ]
    if run.tokens:
        parts.append(f"{count(run.tokens, 'token')}{' (estimated)' if run.tokens_estimated else ''}")
        parts += [] if run.cost_unknown else [f"${run.cost_usd:.2f}"]
    return ", ".join(parts) + ("; no model was involved." if run.settings.proposer == "bank" else ".")
