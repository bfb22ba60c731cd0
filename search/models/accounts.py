"""What accounts need beyond Django's users and groups."""

from django.contrib.auth.models import User
from django.db import models

MAX_TOKEN_NAME_CHARS = 100


class TokenKind(models.TextChoices):
    PERSONAL = "personal"  # has its user's roles
    AGENT = "agent"  # never adds operators and never approves


class ApiToken(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=MAX_TOKEN_NAME_CHARS)
    kind = models.CharField(max_length=16, choices=TokenKind)
    digest = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=16)  # how the secret begins, to tell tokens apart
    created_at = models.DateTimeField(auto_now_add=True)
    last_used_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name


class LoginAttempt(models.Model):
    """A recent login that has not succeeded."""

    account = models.CharField(max_length=64)  # a digest of the name given
    address = models.CharField(max_length=100)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return f"attempt from {self.address}"
