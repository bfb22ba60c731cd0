"""Stores a run file: all of it or nothing, marked as measured elsewhere, and never to move again."""

from collections.abc import Iterable
from itertools import chain
from typing import IO, Any, TypeVar

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Model

from search import engine
from search.engine.tree import store_kernel
from search.errors import Conflict
from search.evidence.run_file import records
from search.evidence.run_file.checking import check
from search.evidence.run_file.reading import Contents, Malformed, read_records
from search.models import (
    Admission,
    BenchmarkResult,
    Branch,
    BranchState,
    Comment,
    Exchange,
    ExchangeState,
    Experiment,
    ExperimentRun,
    Idea,
    Provenance,
    Round,
    RoundState,
    Run,
    RunState,
)
from search.models.choices import ENDED_RUN_STATES, OPEN_BRANCH_STATES

_BATCH_ROWS = 200
_ELSEWHERE = " (elsewhere)"  # after a name, so that a file cannot speak as one of our users

Row = TypeVar("Row", bound=Model)


def import_run(
    file: IO[bytes], *, user: User | None = None, provenance: Provenance = Provenance.IMPORTED
) -> Run:
    found = read_records(file)
    head = next(found, None)
    if not isinstance(head, records.RunRecord):
        raise Malformed("it does not begin with its run")
    _refuse_repeat(head)
    contents = Contents(chain([head], found))
    check(contents)
    with transaction.atomic():
        return _Import(head, contents, user, provenance).store()


def _refuse_repeat(head: records.RunRecord) -> None:
    if twin := Run.objects.filter(uid=head.uid).first():
        raise Conflict(f"This run is already here, as run {twin.pk}: {twin.name}.", "file")


class _Import:
    def __init__(
        self, head: records.RunRecord, contents: Contents, user: User | None, provenance: Provenance
    ) -> None:
        self.head = head
        self.contents = contents
        self.ids: dict[str, list[int]] = {}  # for each type of line stored so far, its rows' ids
        ended = head.state in ENDED_RUN_STATES
        columns = self._columns(head, "operator", "settings", "membership", "wall_s", "uid") | {
            "operator": engine.import_operator(head.operator.name, head.operator.source),
            "settings_data": head.settings.model_dump(mode="json"),
            "banked_wall_s": head.wall_s,
            "owner": user,
            "provenance": provenance,
            "state": head.state if ended else RunState.CANCELLED,
            "reason": head.reason if ended else "It was exported before it had ended.",
        }
        self.run, created = Run.objects.get_or_create(uid=head.uid, defaults=columns)
        if not created:  # by another import, since the first look
            _refuse_repeat(head)

    def store(self) -> Run:
        of, target = self.contents.of, self.head.settings.target
        self.ids["kernel"] = [store_kernel(target, record.source).pk for record in of(records.KernelRecord)]
        self._create("admission", Admission, map(self._admission, of(records.AdmissionRecord)))
        rounds = self._create("round", Round, map(self._round, of(records.RoundRecord)))
        ideas = self._create("idea", Idea, map(self._idea, of(records.IdeaRecord)))
        branches = self._create("branch", Branch, map(self._branch, of(records.BranchRecord)))
        self._create("exchange", Exchange, map(self._exchange, of(records.ExchangeRecord)))
        self._create("result", BenchmarkResult, map(self._result, of(records.ResultRecord)))
        self._create("comment", Comment, map(self._comment, of(records.CommentRecord)))

        self._link(Idea, ideas, of(records.IdeaRecord), "parent_id", "exchange_id")
        self._link(Branch, branches, of(records.BranchRecord), "parent_id", "duplicate_of_id", "result_id")
        for row, record in zip(rounds, of(records.RoundRecord), strict=True):
            row.seeds.add(*(self.ids["branch"][number] for number in record.seed_ids))
        self._link(Run, [self.run], [self.head], "admission_id", "best_id")
        self.run.round_number = max((row.number for row in rounds), default=0)
        self.run.idea_count, self.run.branch_count = len(ideas), len(branches)
        self.run.save()
        if self.head.membership:
            self._join_experiment(self.head.membership)
        return self.run

    def _columns(self, record: records.Record, *without: str) -> dict[str, Any]:
        """The record's fields as columns, less its references to rows that are not stored yet."""
        columns = {name: value for name, value in record if name not in without}
        for field, kind in record.REFERS_TO.items():
            number = columns.pop(field, None)
            if number is not None and kind in self.ids:
                columns[field] = self.ids[kind][number]
        return columns

    def _create(self, kind: str, model: type[Row], rows: Iterable[Row]) -> list[Row]:
        created = model._default_manager.bulk_create(rows, _BATCH_ROWS)
        self.ids[kind] = [row.pk for row in created]
        return created

    def _link(
        self, model: type[Row], rows: list[Row], sources: Iterable[records.Record], *fields: str
    ) -> None:
        """Fills in the references that `_columns` had to leave out."""
        columns = [self._columns(record) for record in sources]
        for field in fields:
            linked = [(row, own[field]) for row, own in zip(rows, columns, strict=True) if field in own]
            for row, target in linked:
                setattr(row, field, target)
            model._default_manager.bulk_update([row for row, _ in linked], [field], _BATCH_ROWS)

    def _admission(self, record: records.AdmissionRecord) -> Admission:
        row = Admission.of(self.run.operator, self.head.settings.target, record.report)
        row.elsewhere, row.created_at = True, record.created_at
        return row

    def _round(self, record: records.RoundRecord) -> Round:
        return Round(run=self.run, **self._columns(record) | {"state": RoundState.CLOSED})

    def _idea(self, record: records.IdeaRecord) -> Idea:
        return Idea(run=self.run, **self._columns(record))

    def _branch(self, record: records.BranchRecord) -> Branch:
        row = Branch(run=self.run, **self._columns(record))
        if record.state in OPEN_BRANCH_STATES:
            row.state = BranchState.DONE if record.status else BranchState.CANCELLED
        return row

    def _exchange(self, record: records.ExchangeRecord) -> Exchange:
        row = Exchange(run=self.run, **self._columns(record))
        if record.state not in (ExchangeState.USED, ExchangeState.FAILED):
            row.state = ExchangeState.CANCELLED
        return row

    def _result(self, record: records.ResultRecord) -> BenchmarkResult:
        environment = record.environment.model_dump(mode="json") if record.environment else None
        columns = self._columns(record, "verdict") | {"environment": environment, "elsewhere": True}
        return BenchmarkResult.of(record.verdict, **columns)

    def _comment(self, record: records.CommentRecord) -> Comment:
        username = record.username.removesuffix(_ELSEWHERE)[: 150 - len(_ELSEWHERE)] + _ELSEWHERE
        return Comment(**self._columns(record) | {"username": username})

    def _join_experiment(self, membership: records.MembershipPart) -> None:
        defaults = {"name": membership.experiment.name, "elsewhere": True, "created_at": self.run.created_at}
        experiment, _ = Experiment.objects.get_or_create(uid=membership.experiment.uid, defaults=defaults)
        if experiment.elsewhere:  # a file must not add to the evidence of one that was run here
            ExperimentRun.objects.create(experiment=experiment, run=self.run, arm=membership.arm)
