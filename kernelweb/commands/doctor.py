"""`kernelweb doctor`: checks this host and all that it talks to, and says how to mend what is wrong."""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import closing

import httpx2
from django.conf import settings
from django.db import Error as DatabaseFault
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from gpu_runner import doctor
from gpu_runner.doctor import Finding, Health
from kernelweb.database.migrating import connect_directly
from search.errors import Refused
from search.models import Runner
from search.proposers import endpoints
from search.proposers.endpoints import Endpoint
from search.text import count

_LOW_DISK_BYTES = 2**30
_ENDPOINT_TIMEOUT_S = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    doctor.add_arguments(parser)
    parser.set_defaults(migrate=False)


def main(args: argparse.Namespace) -> int:
    return doctor.report(_findings(args), as_json=args.json)


def _findings(args: argparse.Namespace) -> Iterator[Finding]:
    yield from doctor.check_host(args.target)
    yield _disk()
    yield (database := _database())
    if settings.EMBEDDED:
        yield Finding("broker", Health.OK, "none is needed: workers are threads of `kernelweb serve`")
    else:
        yield doctor.check_broker(settings.REDIS_URL)
        yield _address()
        if database.status is Health.OK:
            yield _runners()
    yield from _endpoints()


def _disk() -> Finding:
    free_bytes = shutil.disk_usage(settings.DATA_DIR).free
    message = f"{settings.DATA_DIR} has {free_bytes / 2**30:.1f} GiB free"
    if free_bytes < _LOW_DISK_BYTES:
        return Finding("disk", Health.WARNING, message, "Free some space, or move the folder and use --data.")
    return Finding("disk", Health.OK, message)


def _database() -> Finding:
    name = f"{connection.display_name}, {connection.settings_dict['NAME']}"
    try:
        with closing(connect_directly()):
            executor = MigrationExecutor(connection)
    except DatabaseFault as error:
        remedy = (
            "Start PostgreSQL, and check the host, database, user and password in KERNELWEB_DATABASE_URL."
        )
        if connection.vendor == "sqlite":
            remedy = "Check the file's permissions and the disk, or restore a backup in a new folder."
        return Finding("database", Health.FAILED, f"{name}: {' '.join(str(error).split())}", remedy)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        message = f"{name}: it is new, or from an earlier release"
        return Finding("database", Health.WARNING, message, "The next command migrates it.")
    return Finding("database", Health.OK, name)


def _address() -> Finding:
    if settings.HTTPS:
        return Finding("address", Health.OK, settings.PUBLIC_URL)
    remedy = "Put a proxy with TLS in front, and set KERNELWEB_URL=https://its.name"
    return Finding("address", Health.WARNING, "passwords and sessions travel unencrypted", remedy)


def _runners() -> Finding:
    if online := Runner.objects.online().count():
        return Finding("runners", Health.OK, f"{count(online, 'runner')} online")
    remedy = "Start `gpu-runner worker`, and the Celery worker that takes its heartbeats."
    return Finding("runners", Health.WARNING, "none is online", remedy)


def _endpoints() -> list[Finding]:
    try:
        found = endpoints.configured()
    except Refused as error:
        return [Finding("model", Health.FAILED, str(error), "docs/models.md has the format.")]
    remedy = "Set OPENAI_BASE_URL and OPENAI_API_KEY, or name endpoints in endpoints.toml."
    unset = Finding(
        "model", Health.WARNING, "no endpoint is set, so only the bank and agents propose", remedy
    )
    return [check_endpoint(each) for each in found] or [unset]


def check_endpoint(endpoint: Endpoint) -> Finding:
    """Asks for the list of models, which costs nothing."""
    name, key = f"{endpoint.name} ({endpoint.host})", endpoint.key()
    mend_key = f"Put its key in {endpoint.api_key_env or 'a variable, and name that as its api_key_env'}."
    if not (key.isascii() and key.isprintable()):
        return Finding("model", Health.FAILED, f"{name}: its key holds a character that no key has", mend_key)
    try:
        response = httpx2.get(
            f"{endpoint.base_url.rstrip('/')}/models",
            headers={"Authorization": f"Bearer {key or 'none'}"},
            timeout=_ENDPOINT_TIMEOUT_S,
        )
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        message = endpoint.redact(f"{name} does not answer: {error}")
        return Finding("model", Health.FAILED, message, "Start it, or correct its base URL.")
    if response.status_code in (401, 403):
        return Finding("model", Health.FAILED, f"{name} refuses the key ({response.status_code})", mend_key)
    if not response.is_success or "json" not in response.headers.get("content-type", ""):
        message = f"{name} answers {response.status_code}, with no list of models"
        return Finding("model", Health.WARNING, message, "Check its base URL: most end in /v1.")
    return Finding("model", Health.OK, f"{name} answers")
