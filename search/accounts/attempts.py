"""Limits password guessing. Attempts are counted in the database, so every web process sees them."""

import hashlib
from datetime import timedelta

from django.db.models import Count, Q
from django.utils import timezone

from search.models.accounts import LoginAttempt

WINDOW = timedelta(minutes=15)
# The first is low because it cannot lock out the account's real user at another address.
MAX_PER_ACCOUNT_AND_ADDRESS = 5
MAX_PER_ACCOUNT = 50
MAX_PER_ADDRESS = 100


def take_attempt(name: str, address: str) -> bool:
    """Counts an attempt, or returns False if none is left.

    It is stored before it is counted, so that guesses sent at the same moment cannot all slip in.
    """
    account = _account(name)
    LoginAttempt.objects.filter(created_at__lt=timezone.now() - WINDOW).delete()
    attempt = LoginAttempt.objects.create(account=account, address=address)
    counts = LoginAttempt.objects.aggregate(
        both=Count("pk", filter=Q(account=account, address=address)),
        for_account=Count("pk", filter=Q(account=account)),
        from_address=Count("pk", filter=Q(address=address)),
    )
    if (
        counts["both"] > MAX_PER_ACCOUNT_AND_ADDRESS
        or counts["for_account"] > MAX_PER_ACCOUNT
        or counts["from_address"] > MAX_PER_ADDRESS
    ):
        attempt.delete()
        return False
    return True


def forget_attempts(name: str, address: str) -> None:
    LoginAttempt.objects.filter(account=_account(name), address=address).delete()


def _account(name: str) -> str:
    """Hashed, since people type their password into the name field."""
    return hashlib.sha256(name.casefold().encode(errors="replace")).hexdigest()
