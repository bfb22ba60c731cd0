"""Django's login form, with the limit on attempts."""

from typing import Any

from django.contrib.auth.forms import AuthenticationForm
from django.core.exceptions import ValidationError

from search.accounts.attempts import WINDOW, forget_attempts, take_attempt


class LoginForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        name = self.cleaned_data.get("username")
        if name is None or not self.cleaned_data.get("password"):
            return super().clean()
        address = self.request.META.get("REMOTE_ADDR", "") if self.request else ""
        if not take_attempt(name, address):
            minutes = round(WINDOW.total_seconds() / 60)
            raise ValidationError(f"Too many failed logins. Try again in {minutes} minutes.", code="limited")
        cleaned = super().clean()
        forget_attempts(name, address)
        return cleaned
