"""Turns the environment's variables into the values that the settings need."""

import os
import re
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured
from filelock import FileLock

MIN_SECRET_KEY_CHARS = 50
_MAKE_A_KEY = "python3 -c 'import secrets; print(secrets.token_urlsafe(50))'"
_BAD_DATABASE_URL = (
    "KERNELWEB_DATABASE_URL must be like postgresql://user:password@host:5432/name, "
    "with any of /?#@% in the password percent-encoded"
)
_ADDRESS = re.compile(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?")

# Daphne gives each request a thread, and a worker has one for each call, so they share a few connections.
# The timeouts are short because a pool retries ever more slowly; kernelweb.database.base asks again instead.
_POOL = {"min_size": 1, "max_size": 16, "timeout": 0.5, "reconnect_timeout": 0.5}


def data_dir() -> Path:
    """Creates the folder that holds the SQLite database, the secret key and endpoints.toml."""
    shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    folder = Path(os.environ.get("KERNELWEB_DATA") or shared / "kernelweb").expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"cannot use {folder} as the data folder: {error.strerror}") from None
    return folder


def generated_secret_key(folder: Path) -> str:
    path = folder / "secret_key"
    with FileLock(folder / "secret_key.lock"):
        if not path.exists() or not path.read_text():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text()


def required_secret_key() -> str:
    """Every process must sign alike, and whoever guesses the key can log in as the owner."""
    key = os.environ.get("KERNELWEB_SECRET_KEY", "")
    if len(key) < MIN_SECRET_KEY_CHARS or len(set(key)) < 5:
        raise ImproperlyConfigured(
            f"with Redis or PostgreSQL, KERNELWEB_SECRET_KEY must hold a secret key of at least "
            f"{MIN_SECRET_KEY_CHARS} random characters, the same for every process. Make one: {_MAKE_A_KEY}"
        )
    return key


def redis_url() -> str:
    url = os.environ.get("KERNELWEB_REDIS_URL", "").strip()
    if url and not url.startswith(("redis://", "rediss://")):
        raise ImproperlyConfigured("KERNELWEB_REDIS_URL must start with redis:// or rediss://")
    return url


def public_url() -> str:
    """The dashboard's origin as browsers send it, or nothing."""
    url = os.environ.get("KERNELWEB_URL", "").strip().rstrip("/").lower()
    if url and not _ADDRESS.fullmatch(url):
        raise ImproperlyConfigured("KERNELWEB_URL must be like https://kernels.example.com, with no path")
    return url.removesuffix(":443" if url.startswith("https:") else ":80")


def hosts_of(url: str) -> list[str]:
    return [found[1]] if (found := _ADDRESS.fullmatch(url)) else []


def names(variable: str) -> list[str]:
    return [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]


def database(url: str, folder: Path) -> dict[str, Any]:
    if not url:
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": folder / "kernelweb.sqlite3",
            # Without IMMEDIATE, a transaction that reads before it writes fails instead of waiting.
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 60,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            },
        }
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:  # its text would quote the password
        raise ImproperlyConfigured(_BAD_DATABASE_URL) from None
    if parts.scheme not in ("postgres", "postgresql") or not parts.path.lstrip("/"):
        raise ImproperlyConfigured(_BAD_DATABASE_URL)
    return {
        "ENGINE": "kernelweb.database",
        "NAME": unquote(parts.path.lstrip("/")),
        "USER": unquote(parts.username or ""),
        "PASSWORD": unquote(parts.password or ""),
        "HOST": unquote(parts.hostname or ""),
        "PORT": port or "",
        "OPTIONS": {"connect_timeout": 10, **dict(parse_qsl(parts.query)), "pool": _POOL},
    }
