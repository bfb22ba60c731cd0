"""Workers, the sweep and local runners, as threads of the `kernelweb` command."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from celery.worker import state as celery_state
from django.conf import settings
from filelock import FileLock

from gpu_runner import driver
from gpu_runner.contracts import Environment, Job, JobResult, Target
from gpu_runner.worker import HEARTBEAT_S, Judge, Worker
from search import broker, sweeper, tasks
from search.engine import calls, hosts, runners
from search.engine.edit import writing
from search.models import Runner


class Workers:
    """With no shared broker they work on what this process launches, and on what it adopts."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    def add_runner(self, runner: Judge) -> None:
        """Returns once the runner is online. Raises RunnerError if its target cannot work here."""
        self._stack.callback(runner.close)
        environment = runner.environment
        if environment.device.target is Target.CUDA and not settings.EMBEDDED:
            self._stack.enter_context(driver.claim(driver.first_gpu()))  # as `gpu-runner worker` does
        name = f"{socket.gethostname()}:{environment.device.target}"
        worker = Worker(_TakingTurns(runner), broker.app, name, min(HEARTBEAT_S, settings.LEASE_S / 4))
        with writing():
            runners.register(name, environment, stopped=False, job=None)
        self._stack.callback(Runner.objects.filter(name=name).update, stopped=True, job=None)
        self._stack.callback(worker.stop)
        worker.start()


@contextmanager
def working(adopt: set[int] | None) -> Iterator[Workers]:
    """Takes over these runs, if they have no living host; with None, all such work."""
    with ExitStack() as stack:
        stack.enter_context(hosts.hosting())
        stack.enter_context(_celery_worker())
        stack.enter_context(sweeper.running(adopt))
        yield Workers(stack)


@contextmanager
def _celery_worker() -> Iterator[None]:
    ready = threading.Event()
    worker = tasks.app.WorkController(
        hostname=f"{hosts.current()}@{socket.gethostname()}",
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
