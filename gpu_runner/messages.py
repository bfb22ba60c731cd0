"""How jobs and results travel: as JSON on a broker, or in files. Free of torch and of Django."""

import os
import ssl
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from celery import Celery
from kombu.entity import Queue
from kombu.exceptions import KombuError
from pydantic import Field, TypeAdapter, ValidationError
from redis.exceptions import RedisError

from gpu_runner.contracts import Document, Environment, JobResult

ENGINE_QUEUE = "kernelweb"
RUNNER_TASK = "kernelweb.runner_message"  # the Celery task that takes a runner's messages
UNREACHABLE = (KombuError, RedisError, OSError)

JOB_SUFFIX = ".job.json"
RESULT_SUFFIX = ".result.json"
MAX_FILE_BYTES = 128 * 2**20

RunnerName = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]
_Document = TypeVar("_Document", bound=Document)


class Heartbeat(Document):
    """Sent when a runner takes a job, and every few seconds."""

    kind: Literal["heartbeat"] = "heartbeat"
    runner: RunnerName
    environment: Environment
    job_id: str = ""
    attempt: str = ""
    idle: bool = False  # it has just found its queues empty
    stopping: bool = False  # it leaves, and gives back the job in hand


class Report(Document):
    kind: Literal["report"] = "report"
    runner: RunnerName
    result: JobResult


_MESSAGE: TypeAdapter[Heartbeat | Report] = TypeAdapter(
    Annotated[Heartbeat | Report, Field(discriminator="kind")]
)


def parse_message(text: str) -> Heartbeat | Report:
    return _MESSAGE.validate_json(text)


def job_queue(target: str, environment_key: str) -> Queue:
    """A job with an admission goes only to runners of its environment; any other, to the target's."""
    name = f"runner.{target}.{environment_key or 'any'}"
    return Queue(name, routing_key=name)


def celery_app(broker_url: str) -> Celery:
    """An app that sends and accepts only JSON, and fails at once where the broker is away."""
    app = Celery("kernelweb", broker=broker_url, set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_default_queue=ENGINE_QUEUE,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 30, "socket_connect_timeout": 5, "max_retries": 1},
    )
    if broker_url.startswith("rediss:"):  # left alone, kombu would trust any certificate
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    return app


def write_file(path: Path, document: Document) -> None:
    """Whole or not at all, so that a trip that is cut short leaves only good files."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(document.model_dump_json(), encoding="utf-8")
    partial.replace(path)


def read_file(path: Path, kind: type[_Document]) -> _Document:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return kind.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"]))
        raise ValueError(f"not a {kind.__name__} that this release reads: {place} {error['msg']}") from None
