"""The four roles, kept as Django groups, and one helper for each permission."""

from collections.abc import Iterable
from enum import StrEnum

from django.contrib.auth.models import AbstractBaseUser, AnonymousUser, Group, User

Visitor = AbstractBaseUser | AnonymousUser


class Role(StrEnum):
    VIEWER = "viewer"
    LAUNCHER = "launcher"
    AUTHOR = "author"
    APPROVER = "approver"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Role.VIEWER: "Sees everything and changes nothing.",
    Role.LAUNCHER: "Launches, controls and steers runs, and answers their prompts.",
    Role.AUTHOR: "Adds operators, which run as Python on the GPU host.",
    Role.APPROVER: "Approves, rejects and revokes kernels.",
}
_AGENT_ROLES = frozenset({Role.VIEWER, Role.LAUNCHER})

# Both are kept on the user object, which lives for one request, as Django keeps its permissions.
_HELD = "_held_roles"
_IS_AGENT = "_is_agent"


def roles_of(user: Visitor) -> frozenset[Role]:
    """Every active user is a viewer, and a superuser holds every role."""
    if not isinstance(user, User) or not user.is_active:
        return frozenset()
    if getattr(user, _HELD, None) is None:
        setattr(user, _HELD, _stored_roles(user))
    held: frozenset[Role] = getattr(user, _HELD)
    return held & _AGENT_ROLES if getattr(user, _IS_AGENT, False) else held


def set_roles(user: User, roles: Iterable[Role]) -> None:
    """Replaces the user's roles, and leaves groups that are not roles alone."""
    groups = [Group.objects.get_or_create(name=Role(role).value)[0] for role in roles]
    user.groups.set([*user.groups.exclude(name__in=list(Role)), *groups])
    setattr(user, _HELD, None)


def as_agent(user: User) -> User:
    """Marks this user object as an agent's, so that every later check refuses it operators and approvals."""
    setattr(user, _IS_AGENT, True)
    return user


def can_view(user: Visitor) -> bool:
    return Role.VIEWER in roles_of(user)


def can_launch(user: Visitor) -> bool:
    return Role.LAUNCHER in roles_of(user)


def can_add_operators(user: Visitor) -> bool:
    return Role.AUTHOR in roles_of(user)


def can_admit(user: Visitor) -> bool:
    return can_launch(user) or can_add_operators(user)


def can_approve(user: Visitor) -> bool:
    return Role.APPROVER in roles_of(user)


def _stored_roles(user: User) -> frozenset[Role]:
    if user.is_superuser:
        return frozenset(Role)
    names = {group.name for group in user.groups.all()}
    return frozenset(role for role in Role if role is Role.VIEWER or role in names)
