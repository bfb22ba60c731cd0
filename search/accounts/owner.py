"""The owner: whoever can read the data folder. The command line acts as them, and a link logs them in."""

from datetime import timedelta

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core import signing

from search.accounts.users import OWNER_NAME
from search.errors import Refused

LINK_LIFETIME = timedelta(days=1)
_SALT = "kernelweb.owner-link"


def owner() -> User:
    defaults = {"is_superuser": True, "password": make_password(None)}
    return User.objects.get_or_create(username=OWNER_NAME, defaults=defaults)[0]


def find_user(name: str) -> User:
    """The owner is found even before their first use."""
    user = owner() if name == OWNER_NAME else User.objects.filter(username=name).first()
    if user is None:
        raise Refused(f"There is no user {name!r}.", "name")
    return user


def owner_login_path() -> str:
    """Signed with the secret key, so any process on the same data can make one, and none is stored."""
    key = signing.dumps(_fingerprint(owner()), salt=_SALT)
    return f"/login/link/{key.replace(':', '.')}/"  # terminals end a link at a colon


def owner_from_link(key: str) -> User | None:
    """None if the link is forged or too old, or if the owner's password has changed since."""
    try:
        fingerprint = signing.loads(key.replace(".", ":"), salt=_SALT, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        return None
    user = User.objects.filter(username=OWNER_NAME, is_active=True).first()
    return user if user and fingerprint == _fingerprint(user) else None


def _fingerprint(user: User) -> str:
    return user.get_session_auth_hash()[:8]
