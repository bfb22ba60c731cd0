"""Workers, the sweep and local runners, as threads of the `kernelweb` command."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from celery.worker import state as celery_state
from django.conf import settings
from django.db import connection
from filelock import FileLock

from gpu_runner.contracts import Environment, Job, JobResult
from gpu_runner.messages import ENGINE_QUEUE
from gpu_runner.worker import HEARTBEAT_S, Judge, Worker
from search import broker, tasks
from search.engine import calls, hosts, runners, sweeping
from search.engine.edit import writing
from search.models import Runner

logger = logging.getLogger(__name__)

# Threads are made as they are needed, and one that calls a model only waits.
_EMBEDDED_THREADS = 512
_THREADS_WITH_REDIS = 64  # each may hold a connection to the database


class Workers:
    """With no shared broker they work on what this process launches, and on what it adopts."""

    def __init__(self, stack: ExitStack, adopted: set[int] | None) -> None:
        self._stack = stack
        self._adopted = adopted  # None: everything that has no living host
        self._stopping = threading.Event()

    def add_runner(self, runner: Judge) -> None:
        """Returns once the runner is online. Raises RunnerError if its target cannot work here."""
        self._stack.callback(runner.close)
        environment = runner.environment
        name = f"{socket.gethostname()}:{environment.device.target}"
        worker = Worker(_TakingTurns(runner), broker.app, name, min(HEARTBEAT_S, settings.LEASE_S / 4))
        with writing():
            runners.register(name, environment, stopped=False, job=None)
        self._stack.callback(Runner.objects.filter(name=name).update, stopped=True, job=None)
        self._stack.callback(worker.stop)
        worker.start()

    def _sweep_until_stopped(self) -> None:
        while not self._stopping.is_set():
            try:
                if settings.EMBEDDED:
                    sweeping.adopt(self._adopted)
                sweeping.sweep()
            except Exception as error:  # the database may be away or its disk full; the next sweep may work
                logger.error("the sweep failed: %r", error)
                connection.close()
            self._stopping.wait(settings.SWEEP_S)
        connection.close()

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        thread = threading.Thread(target=self._sweep_until_stopped, name="sweep", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(timeout=10)


@contextmanager
def working(adopt: set[int] | None) -> Iterator[Workers]:
    """Takes over these runs, if they have no living host; with None, all such work."""
    with ExitStack() as stack:
        stack.enter_context(hosts.hosting())
        stack.enter_context(_celery_worker())
        workers = Workers(stack, adopt)
        stack.enter_context(workers.sweeping())
        yield workers


@contextmanager
def _celery_worker() -> Iterator[None]:
    ready = threading.Event()
    worker = tasks.app.WorkController(
        hostname=f"{hosts.current()}@{socket.gethostname()}",
        concurrency=_EMBEDDED_THREADS if settings.EMBEDDED else _THREADS_WITH_REDIS,
        queues=[ENGINE_QUEUE, broker.CALL_QUEUE],
        use_eventloop=False,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
        ready_callback=lambda consumer: ready.set(),
    )
    thread = threading.Thread(target=worker.start, name="celery", daemon=True)
    thread.start()
    try:
        ready.wait(timeout=10)
        yield
    finally:
        calls.interrupted.set()
        celery_state.should_stop = 0  # the exit status; anything but None stops it
        if settings.EMBEDDED:
            broker.send_calls([0])  # a call that does nothing, since only a message wakes the worker early
        thread.join(timeout=10)
        celery_state.should_stop = None
        if not thread.is_alive():
            calls.interrupted.clear()


class _TakingTurns:
    """Two processes on one data folder share a device, and must not time kernels on it at once."""

    def __init__(self, runner: Judge) -> None:
        self._runner = runner
        self._turn = FileLock(settings.DATA_DIR / f"{runner.environment.device.target}.lock")

    @property
    def environment(self) -> Environment:
        return self._runner.environment

    def run(self, job: Job) -> JobResult:
        with self._turn:
            return self._runner.run(job)

    def close(self) -> None:
        self._runner.close()
