"""API tokens. Only a digest is stored; a secret is 256 random bits, so a fast hash is enough."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from search.accounts.roles import as_agent
from search.errors import Refused
from search.models.accounts import MAX_TOKEN_NAME_CHARS, ApiToken, TokenKind

_SECRET_PREFIX = "kw_"
_HINT_CHARS = 9
# A write on every request would make readers queue for SQLite's one lock.
_LAST_USE_PRECISION = timedelta(minutes=5)


def create_token(user: User, name: str, kind: TokenKind = TokenKind.PERSONAL) -> tuple[ApiToken, str]:
    """Returns the token and its secret, which cannot be had again."""
    name = name.strip()
    if not 0 < len(name) <= MAX_TOKEN_NAME_CHARS or not name.isprintable():
        raise Refused(f"A token needs a name of 1 to {MAX_TOKEN_NAME_CHARS} printable characters.", "name")
    secret = _SECRET_PREFIX + secrets.token_urlsafe(32)
    token = ApiToken.objects.create(
        user=user, name=name, kind=kind, digest=_digest(secret), hint=secret[:_HINT_CHARS]
    )
    return token, secret


def revoke_token(token: ApiToken) -> None:
    if token.revoked_at is None:
        token.revoked_at = timezone.now()
        token.save(update_fields=["revoked_at"])


def user_for_token(secret: str) -> User | None:
    """The user that a secret stands for, holding no more than an agent may if the token is an agent's."""
    usable = ApiToken.objects.filter(revoked_at=None, user__is_active=True)
    token = usable.select_related("user").filter(digest=_digest(secret)).first()
    if token is None:
        return None
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _LAST_USE_PRECISION:
        usable.filter(pk=token.pk).update(last_used_at=now)
    return token.user if token.kind == TokenKind.PERSONAL else as_agent(token.user)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
