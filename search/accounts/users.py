"""Makes users and sets their passwords, under Django's own validation."""

from collections.abc import Iterable

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction

from search.accounts.roles import Role, set_roles
from search.errors import Refused

OWNER_NAME = "owner"


@transaction.atomic
def create_user(name: str, roles: Iterable[Role] = (), password: str | None = None) -> User:
    """A user without a password cannot log in, and works through tokens alone."""
    user = User(username=User.normalize_username(name))
    if user.username == OWNER_NAME:
        raise Refused(f"The name {OWNER_NAME!r} is kept for the owner of this installation.", "name")
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError as error:
        raise Refused(" ".join(error.messages), "name") from None
    user.save()
    set_roles(user, roles)
    if password is not None:
        set_password(user, password)
    return user


def set_password(user: User, password: str) -> None:
    if not password:
        raise Refused("The password is empty.", "password")
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise Refused(" ".join(error.messages), "password") from None
    user.set_password(password)
    user.save(update_fields=["password"])
