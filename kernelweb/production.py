"""What the settings need once there is a Redis or a PostgreSQL. docs/deployment.md lists the variables."""

import os
import re
from typing import Any

from django.core.exceptions import ImproperlyConfigured

MIN_SECRET_KEY_CHARS = 50
_MAKE_A_KEY = "python3 -c 'import secrets; print(secrets.token_urlsafe(50))'"
_ADDRESS = re.compile(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?")

# Daphne gives each request a thread, and a worker has one for each call, so they share a few connections.
# A pool retries ever more slowly; giving up soon makes it start afresh once the server is back.
_POOL = {"min_size": 1, "max_size": 16, "timeout": 20, "reconnect_timeout": 4}


def secret_key() -> str:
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


def pooled(database: dict[str, Any]) -> dict[str, Any]:
    if not database["ENGINE"].endswith("postgresql"):
        return database
    options = {"connect_timeout": 10, "pool": _POOL} | database["OPTIONS"]
    return database | {"ENGINE": "kernelweb.postgresql", "OPTIONS": options}
