"""Fills the templates. What is the same for a whole run comes first, so that providers can cache it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from django.template import Context, Engine

from gpu_runner.contracts import Admission, Flag, Target, Trial, Verdict
from gpu_runner.limits import MAX_VARIANTS
from gpu_runner.plan import constants
from search.models import Category
from search.prompts.filters import assignments
from search.text import cut_middle, shorten

_FOLDER = Path(__file__).parent
_ENGINE = Engine(dirs=[str(_FOLDER / "templates")], builtins=["search.prompts.filters"])
_THREADS_PER_SM = {75: 1024, 86: 1536, 87: 1536, 89: 1536, 120: 1536, 121: 1536}
_KERNEL_FAULTS = (
    Flag.SWALLOWS_NAN,
    Flag.SPINS_ON_BLOCKS,
    Flag.POSSIBLE_RACE,
    Flag.NOT_REPEATABLE,
    Flag.VARIANT_FAILED,
)
_RETRY_CHARS = 500  # kept free for the note on a retry
_ASKING_CHARS = 2000  # kept free for a template's own words


@dataclass(frozen=True)
class Example:
    operator: str
    idea: str
    source: str


@dataclass(frozen=True)
class Task:
    operator_source: str
    report: Admission
    guidance: str = ""
    bank: list[Example] = field(default_factory=list)  # nearest first


@dataclass(frozen=True)
class ShownKernel:
    number: int
    idea: str
    source: str
    verdict: Verdict | None
    trials: list[Trial] = field(default_factory=list)  # its screen's, since a confirmation does not tune


@dataclass(frozen=True)
class PastIdea:
    round_number: int
    category: str
    text: str
    seed: int | None
    outcome: str


class Writer:
    """Writes one run's prompts. With `system`, none is longer than `max_chars`."""

    def __init__(self, task: Task, max_chars: int) -> None:
        report = task.report
        assert report.environment and report.signature, "only an admitted operator has prompts"
        device = report.environment.device
        cuda = device.target is Target.CUDA
        capability = int(re.sub(r"\D", "", device.arch) or 0) if cuda else 0
        self._facts = {
            "report": report,
            "device": device,
            "cuda": cuda,
            "language": "cuda" if cuda else "cpp",
            "compute_capability": capability,
            "hopper": capability >= 90,
            "threads_per_sm": _THREADS_PER_SM.get(capability, 2048),
        }
        example = (_FOLDER / "examples" / f"rms_norm{device.target.suffix}").read_text("utf-8")
        self.system = self._render("system.md", example=example, max_variants=MAX_VARIANTS)
        room = max_chars - len(self.system) - _RETRY_CHARS
        names = assignments(constants(report.signature, device))
        signature = self._render("signature.md", signature=report.signature, constants=names)
        opening = self._render(
            "task.md",
            operator_source=cut_middle(task.operator_source.strip(), room // 5),
            overrides=assignments(report.overrides),
            signature=cut_middle(signature, room // 8),
            guidance=task.guidance,
            bank=_examples_within(task.bank, room // 5),
        )
        self._opening = cut_middle(opening, room * 3 // 5) + "\n\n"
        self._room = room - len(self._opening)

    def ideas(
        self, count: int, seeds: list[ShownKernel], past: list[PastIdea], rounds: tuple[int, int]
    ) -> str:
        """`past` is oldest first, and `rounds` is this round's number and the last's."""
        room = self._room - _ASKING_CHARS
        history = _history(past, room // 3)
        tried = {idea.category for idea in past}
        return self._prompt(
            "ideas.md",
            count=count,
            seeds=self._kernels(seeds, room - len(history)),
            seed_numbers=[str(seed.number) for seed in seeds],
            history=history,
            categories=Category.choices,
            untried=[value for value in Category.values if value not in tried] if past else [],
            round_number=rounds[0],
            rounds=rounds[1],
        )

    def code(
        self,
        idea: str,
        seed: ShownKernel | None,
        references: list[ShownKernel],
        attached: str,
        attempts: int,
    ) -> list[str]:
        """One prompt for each attempt at the idea. They differ only in their last lines."""
        idea = shorten(idea, self._room // 2) if len(idea) > self._room // 2 else idea
        room = self._room - _ASKING_CHARS - len(idea)
        attached = cut_middle(attached.strip(), room // 3) if attached else ""
        shown = self._kernels([seed] if seed else [], room - len(attached))
        others = self._kernels(references, room - len(attached) - len(shown))
        parts = {"idea": idea, "seed": shown, "references": others, "attached": attached}
        return [self._prompt("code.md", **parts, attempt=at + 1, attempts=attempts) for at in range(attempts)]

    def repair(self, failed: ShownKernel) -> str:
        return self._prompt("repair.md", failed=self._kernels([failed], self._room - _ASKING_CHARS))

    def _kernels(self, kernels: list[ShownKernel], room: int) -> str:
        """The first always has its source; a later one has it only if the whole of it fits."""
        shown: list[str] = []
        for kernel in kernels:
            facts = {"kernel": kernel, "idea": shorten(kernel.idea, max(room // 8, 40))}
            facts["verdict"] = cut_middle(self._verdict(kernel), max(room // 3, 100))
            source_room = room - len(self._render("kernel.md", **facts)) - 20
            whole = len(kernel.source) <= source_room
            source = cut_middle(kernel.source.rstrip(), source_room) if whole or not shown else ""
            if source_room > 0:
                shown.append(self._render("kernel.md", **facts, source=source))
                room -= len(shown[-1]) + 2
        return "\n\n".join(shown)

    def _verdict(self, kernel: ShownKernel) -> str:
        verdict = kernel.verdict
        return self._render(
            "verdict.md",
            verdict=verdict,
            message=cut_middle(verdict.message, 6000) if verdict else "",
            trials=kernel.trials,
            warnings=[flag.meaning for flag in verdict.flags if flag in _KERNEL_FAULTS] if verdict else [],
        )

    def _prompt(self, template: str, **context: object) -> str:
        return self._opening + cut_middle(self._render(template, **context), self._room)

    def _render(self, template: str, **context: object) -> str:
        return _render(template, self._facts | context)


def retry_prompt(first_prompt: str, cause: str) -> str:
    return _render("retry.md", {"prompt": first_prompt, "cause": shorten(cause, _RETRY_CHARS - 100)})


def _render(template: str, context: dict[str, object]) -> str:
    return _ENGINE.get_template(template).render(Context(context, autoescape=False, use_l10n=False)).strip()


def _examples_within(examples: list[Example], room: int) -> list[Example]:
    """Up to two whole kernels, for different operators."""
    chosen: list[Example] = []
    for example in examples:
        size = len(example.source) + len(example.idea)
        if len(chosen) < 2 and size <= room and all(each.operator != example.operator for each in chosen):
            chosen.append(example)
            room -= size
    return chosen


def _history(past: list[PastIdea], room: int) -> str:
    """Every idea, more briefly as they grow in number; at last the oldest are only counted."""
    for chars in (700, 300, 140):
        lines = [_history_line(idea, chars) for idea in past]
        if (size := sum(map(len, lines)) + len(lines)) <= room:
            return "\n".join(lines)
    dropped = 0
    while dropped < len(lines) and size > room - 200:
        size -= len(lines[dropped]) + 1
        dropped += 1
    counts = Counter(idea.category or "other" for idea in past[:dropped])
    return "\n".join([f"- Older ideas, by category: {assignments(counts)}.", *lines[dropped:]])


def _history_line(idea: PastIdea, chars: int) -> str:
    facts = [f"Round {idea.round_number}", idea.category, f"on kernel {idea.seed}" if idea.seed else ""]
    return f"- {', '.join(filter(None, facts))}: {shorten(idea.text, chars)} → {shorten(idea.outcome, chars)}"
