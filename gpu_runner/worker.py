"""`gpu-runner worker`: takes jobs from a broker. It needs no Django, no database and no model key."""

import argparse
import logging
import os
import signal
import socket
import threading
from collections import OrderedDict
from contextlib import nullcontext
from typing import Any, Protocol

from celery import Celery
from pydantic import ValidationError

from gpu_runner import driver
from gpu_runner.contracts import Environment, Job, JobResult, Target
from gpu_runner.messages import RUNNER_TASK, UNREACHABLE, Heartbeat, Report, celery_app, job_queue
from gpu_runner.runner import Runner, default_target

logger = logging.getLogger(__name__)

HEARTBEAT_S = 5.0
_POLL_S = 0.05
_RECONNECT_S = 1.0
_REMEMBERED_RESULTS = 64


class Judge(Protocol):
    """What a worker needs of a Runner."""

    @property
    def environment(self) -> Environment: ...

    def run(self, job: Job) -> JobResult: ...

    def close(self) -> None: ...


class Worker:
    """Takes one job at a time, and only when it is free, so no job waits behind a busy runner.

    A job leaves the broker when it is taken. If this process dies with it, the engine's lease sends it again.
    """

    def __init__(self, runner: Judge, app: Celery, name: str, heartbeat_s: float = HEARTBEAT_S) -> None:
        self._runner = runner
        self._app = app
        self._name = name
        self._heartbeat_s = heartbeat_s
        self._environment = runner.environment
        self._stopping = threading.Event()
        self._job: Job | None = None
        self._idle = False
        self._results: OrderedDict[tuple[str, str], JobResult] = OrderedDict()
        self._threads = [
            threading.Thread(target=work, name=f"runner{work.__name__}", daemon=True)
            for work in (self._work, self._beat)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Ends the job in hand, and gives it back."""
        self._stopping.set()
        farewell = self._heartbeat(stopping=True)
        self._runner.close()
        for thread in self._threads:
            thread.join(timeout=5)
        self._send(farewell)

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                with self._app.connection_for_read() as connection:
                    self._take_jobs(connection.default_channel)
            except Exception as error:  # whatever the transport raises, a runner outlives its broker
                self._idle = False
                logger.warning("cannot take jobs from the broker: %s", error)
                self._stopping.wait(_RECONNECT_S)

    def _take_jobs(self, channel: Any) -> None:
        target, key = self._environment.device.target, self._environment.key
        queues: list[Any] = [job_queue(target, "")(channel), job_queue(target, key)(channel)]
        for queue in queues:
            queue.declare()
        while not self._stopping.is_set():
            found = False
            for queue in queues:
                if not self._stopping.is_set() and (message := queue.get(no_ack=True)):
                    found, self._idle = True, False
                    self._do(message.body)
            if not found:
                self._idle = True
                self._stopping.wait(_POLL_S)

    def _do(self, body: bytes | str) -> None:
        try:
            job = Job.model_validate_json(body)
        except ValidationError as error:
            logger.warning("dropped a job that this release cannot read: %s", error.errors()[0]["msg"])
            return
        self._job = job
        # The engine counts an attempt from this heartbeat, and so gives up on a job that kills its runners.
        if self._send_patiently(self._heartbeat()):
            result = self._result(job)
            self._send_patiently(Report(runner=self._name, result=result))
        self._job = None

    def _result(self, job: Job) -> JobResult:
        """A job that is delivered twice is done once."""
        if (job.id, job.attempt) not in self._results:
            self._results[job.id, job.attempt] = result = self._runner.run(job)
            logger.info(
                "%s: %d verdicts in %.1f s", job.operator.name, len(result.verdicts), result.elapsed_s
            )
            if len(self._results) > _REMEMBERED_RESULTS:
                self._results.popitem(last=False)
        return self._results[job.id, job.attempt]

    def _beat(self) -> None:
        while not self._stopping.is_set():
            self._send(self._heartbeat())
            self._stopping.wait(self._heartbeat_s)

    def _heartbeat(self, *, stopping: bool = False) -> Heartbeat:
        job = self._job
        return Heartbeat(
            runner=self._name,
            environment=self._environment,
            job_id=job.id if job else "",
            attempt=job.attempt if job else "",
            idle=self._idle and not job,
            stopping=stopping,
        )

    def _send_patiently(self, message: Heartbeat | Report) -> bool:
        """Waits out the broker. Once stopping it sends nothing: a job cut short would blame its kernel."""
        while not self._stopping.is_set():
            if self._send(message):
                return True
            self._stopping.wait(_RECONNECT_S)
        return False

    def _send(self, message: Heartbeat | Report) -> bool:
        try:
            self._app.send_task(RUNNER_TASK, args=[message.model_dump_json()])
        except UNREACHABLE as error:
            logger.warning("cannot reach the broker: %s", error)
            return False
        return True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    broker = os.environ.get("KERNELWEB_REDIS_URL")
    parser.add_argument(
        "--broker",
        type=_broker_url,
        default=broker,
        required=not broker,
        metavar="URL",
        help="such as redis://host:6379/0 (default: KERNELWEB_REDIS_URL, which keeps a password out of ps)",
    )
    parser.add_argument("--target", type=Target, choices=list(Target), help="default: cuda if there is a GPU")
    parser.add_argument("--name", type=_name, help="shown on the runners page (default: host and process id)")
    parser.add_argument(
        "--heartbeat", type=_seconds, default=HEARTBEAT_S, metavar="S", help="default: %(default)s seconds"
    )


def main(args: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    target = args.target or default_target()
    claim = driver.claim(driver.first_gpu()) if target is Target.CUDA else nullcontext()
    with claim, Runner(target) as runner:
        name = args.name or f"{socket.gethostname()}:{os.getpid()}"
        worker = Worker(runner, celery_app(args.broker), name, args.heartbeat)
        logger.info("%s takes %s jobs on %s", name, runner.target, runner.environment.device.name)
        try:
            worker.start()
            threading.Event().wait()
        except KeyboardInterrupt:
            worker.stop()
    return 0


def _broker_url(text: str) -> str:
    if not text.startswith(("redis://", "rediss://", "redis+socket://")):
        raise argparse.ArgumentTypeError("it must start with redis://, rediss:// or redis+socket://")
    return text


def _name(text: str) -> str:
    if not (0 < len(text) <= 200 and text.isprintable()):
        raise argparse.ArgumentTypeError("a name has 1 to 200 printable characters")
    return text


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise argparse.ArgumentTypeError("it must be more than 0 and at most 3600 seconds")
    return float(text)
