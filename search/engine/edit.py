"""A run is changed only inside `editing`, which locks it and writes its events in the same transaction."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import TypeAlias

from django.contrib.auth.models import User
from django.db import OperationalError, connection, transaction

from search import storage
from search.engine import events
from search.models import Admission, Branch, Exchange, Idea, Round, Run
from search.proposers import PROPOSERS, Proposer
from search.strategies import STRATEGIES, Strategy, Width

Node: TypeAlias = Idea | Branch
Actor: TypeAlias = User | None

# SQLite's writers wait by sleeping and trying again. The threads of one process queue here instead.
_sqlite_writer = threading.RLock()


class Edit:
    """One transaction on a locked run. The run's own changes are saved at its end."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.settings = run.settings
        self._before = self._columns()
        self._changed: dict[tuple[type, int], events.Subject] = {}

    @cached_property
    def round(self) -> Round | None:
        """The latest."""
        return Round.objects.filter(run=self.run, number=self.run.round_number).first()

    @property
    def admission(self) -> Admission:
        assert self.run.admission, "the run is not admitted yet"
        return self.run.admission

    @property
    def strategy(self) -> Strategy:
        return STRATEGIES[self.settings.strategy]

    @property
    def proposer(self) -> Proposer:
        return PROPOSERS[self.settings.proposer]

    @property
    def width(self) -> Width:
        return self.strategy.width(Width(self.settings.ideas, self.settings.branches))

    def add(self, row: Round | Idea | Branch | Exchange) -> None:
        row.save(force_insert=True)
        self.announce(row)

    def update(self, row: Round | Idea | Branch | Exchange, **values: object) -> None:
        for name, value in values.items():
            setattr(row, name, value)
        row.save(update_fields=list(values))
        self.announce(row)

    def announce(self, subject: Round | Idea | Branch | Exchange | events.ReviewChange) -> None:
        self._changed[type(subject), subject.id] = subject

    def finish(self) -> None:
        changed = [name for name, value in self._columns().items() if value != self._before[name]]
        if subjects := [*self._changed.values(), *([self.run] if changed else [])]:
            events.write(self.run, subjects)
            self.run.save(update_fields=[*changed, "last_event"])

    def _columns(self) -> dict[str, object]:
        return {field.attname: getattr(self.run, field.attname) for field in Run._meta.concrete_fields}


@contextmanager
def writing() -> Iterator[None]:
    """A transaction."""
    # Inside a transaction this thread is the writer already, and must not wait for one that waits for it.
    queued = connection.vendor == "sqlite" and not connection.in_atomic_block
    turn: AbstractContextManager[object] = _sqlite_writer if queued else nullcontext()
    try:
        with turn, transaction.atomic():
            yield
    except OperationalError as error:
        storage.note(error)
        raise


@contextmanager
def editing(run_id: int) -> Iterator[Edit]:
    with writing():
        edit = Edit(Run.objects.select_for_update(no_key=True).get(pk=run_id))
        yield edit
        edit.finish()


def let_go_of_connection() -> None:
    """A database server has fewer connections than workers have threads, and may have restarted."""
    if connection.vendor != "sqlite" and not connection.in_atomic_block:
        connection.close()
