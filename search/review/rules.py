"""The checks that every action shares."""

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied

from search import accounts
from search.accounts.roles import Visitor
from search.errors import Conflict, Refused
from search.models import Branch, Run
from search.review.standing import Standing, State, standing_of
from search.text import storable

MAX_TEXT_CHARS = 4000


def can_take_part(user: Visitor) -> bool:
    """Whether the user may comment and ask for measurements."""
    return accounts.can_launch(user) or accounts.can_approve(user)


def participant(user: Visitor) -> User:
    if not isinstance(user, User) or not can_take_part(user):
        raise PermissionDenied("this needs the launcher or the approver role")
    return user


def approver(user: Visitor) -> User:
    if not isinstance(user, User) or not accounts.can_approve(user):
        raise PermissionDenied("deciding on a kernel needs the approver role, which no agent's token has")
    return user


def checked_text(text: str, field: str) -> str:
    text = text.strip()
    if not text:
        raise Refused(f"the {field} is empty", field)
    if len(text) > MAX_TEXT_CHARS:
        raise Refused(f"the {field} is over the limit of {MAX_TEXT_CHARS} characters", field)
    if storable(text) != text:
        raise Refused(f"the {field} holds a character that cannot be stored", field)
    return text


def locked_standing(branch: Branch) -> Standing:
    """Takes the run's lock, under which verdicts are stored too, so the standing holds until the commit."""
    Run.objects.select_for_update(no_key=True).get(pk=branch.run_id)
    standing = standing_of(Branch.objects.get(pk=branch.pk))
    if standing.state is State.ELSEWHERE:
        raise Conflict(f"{branch} cannot be reviewed here: {standing.own.message}")
    return standing
