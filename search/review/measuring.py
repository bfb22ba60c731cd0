"""Measurements that a reviewer asks for. They use a runner and never a model."""

import ast
from collections.abc import Mapping, Sequence

from django.contrib.auth.models import User
from django.db import transaction

from gpu_runner.contracts import Environment
from gpu_runner.operator_source import OperatorError, apply_overrides, settable
from gpu_runner.syntax import parse_python_expression
from search import engine
from search.accounts.roles import Visitor
from search.errors import Conflict, Refused
from search.models import BenchmarkResult, Branch, Job, Runner, Shape
from search.review.queue import approved
from search.review.rules import locked_standing, participant
from search.review.staleness import current_environments, environment_of
from search.review.standing import ShapeStanding, Standing, State

MAX_SHAPES = 32  # further ones, for one kernel


@transaction.atomic
def measure_again(branch: Branch, *, user: Visitor) -> Job:
    """Confirms the kernel afresh with its tuning frozen, on the software that its device has now."""
    person, standing = participant(user), locked_standing(branch)
    if (result := standing.own.result) is None:
        raise Conflict(f"{branch} cannot be measured again: {standing.own.message}")
    if standing.measuring:
        raise Conflict(f"{branch} is being measured already")
    return _confirm(standing, standing.own, _environment_now(result), person)


@transaction.atomic
def check_again(branch: Branch, *, user: Visitor) -> list[Job]:
    """Confirms each stale shape on the new software. A pass makes its approval current; a failure ends it."""
    person, standing = participant(user), locked_standing(branch)
    if not standing.stale:
        raise Conflict(f"{branch} has no stale approval")
    if standing.measuring:
        raise Conflict(f"{branch} is being measured already")
    return [
        _confirm(standing, subject, staleness.environment, person)
        for subject in standing.approved_shapes
        for staleness in subject.stale
    ]


def check_all_again(*, user: Visitor) -> list[Job]:
    participant(user)
    stale = [standing for standing in approved() if standing.stale and not standing.measuring]
    return [job for standing in stale for job in check_again(standing.branch, user=user)]


@transaction.atomic
def try_shapes(branch: Branch, sizes: Sequence[Mapping[str, str]], *, user: Visitor) -> list[Shape]:
    """Tunes and confirms an approved kernel on each set of sizes: NAME -> literal, over the run's own."""
    person, standing = participant(user), locked_standing(branch)
    if standing.state is not State.APPROVED or standing.own.result is None:
        raise Conflict(
            f"only an approved kernel takes further shapes, and {branch} is {standing.state.label}"
        )
    if not 0 < len(sizes) <= MAX_SHAPES:
        raise Refused(f"give 1 to {MAX_SHAPES} sets of sizes", "sizes")
    source = branch.run.operator.source
    environment = _environment_now(standing.own.result)
    known = {_values(source, each.overrides): each for each in (standing.own, *standing.further)}
    wanted = {_values(source, each): each for each in (standing.own.overrides | dict(each) for each in sizes)}
    if len(known.keys() | wanted.keys()) > MAX_SHAPES + 1:
        raise Refused(f"a kernel can have at most {MAX_SHAPES} further shapes", "sizes")
    shapes = []
    for values, overrides in wanted.items():
        shape = _shape_for(standing, known.get(values), overrides)
        shape.job = engine.measure(
            branch, overrides=shape.overrides, retune=True, environment=environment.key, user=person
        )
        shape.save()
        shapes.append(shape)
    return shapes


def _shape_for(standing: Standing, earlier: ShapeStanding | None, overrides: dict[str, str]) -> Shape:
    if earlier is None:
        return Shape(branch=standing.branch, overrides=overrides)
    if earlier.shape is None:
        raise Refused("those are the sizes on which the kernel is approved already", "sizes")
    if earlier.state not in (State.FAILED, State.UNCONFIRMED):
        raise Refused(f"{earlier.shape} has been tried already: {earlier.state.label}", "sizes")
    return earlier.shape


def _values(source: str, overrides: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """Equal for overrides that mean the same, however they are spelt and whichever defaults they repeat."""
    try:
        apply_overrides(source, overrides)
    except OperatorError as error:
        raise Refused(str(error), "sizes") from None
    spelt = {
        name: repr(ast.literal_eval(parse_python_expression(text.strip())))
        for name, text in overrides.items()
    }
    return frozenset((settable(source) | spelt).items())


def _environment_now(result: BenchmarkResult) -> Environment:
    then = environment_of(result)
    current = current_environments(then.device, list(Runner.objects.all()))
    return then if not current or then.key in [each.key for each in current] else current[0]


def _confirm(standing: Standing, subject: ShapeStanding, environment: Environment, person: User) -> Job:
    branch, params = standing.branch, subject.result.params if subject.result else None
    pinned = branch.run.admission
    if subject.shape is None and pinned and pinned.environment_key == environment.key:
        return engine.measure(branch, params=params, user=person)
    return engine.measure(
        branch, overrides=subject.overrides, params=params, environment=environment.key, user=person
    )
