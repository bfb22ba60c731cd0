import subprocess
import sys
import threading
import uuid

import pytest

from gpu_runner.contracts import Job, OperatorSpec
from gpu_runner.messages import Heartbeat, Report, job_queue, parse_message
from gpu_runner.worker import Worker
from search import broker
from search.library import builtin_sources
from tests.support.runner import ScriptedRunner


class Engine:
    """Sends jobs through the real in-memory broker, and collects what the worker says."""

    def __init__(self, monkeypatch):
        self.runner = ScriptedRunner(torch=uuid.uuid4().hex)  # and so a queue of its own
        self.heard = []
        self.outages = 0
        self._changed = threading.Condition()
        monkeypatch.setattr(broker.app, "send_task", self._hear)
        self.worker = Worker(self.runner, broker.app, "test", heartbeat_s=0.02)

    def send(self, job_id, environment_key=""):
        operator = OperatorSpec(name="softmax", source=builtin_sources()["softmax"])
        job = Job(id=job_id, attempt="1", target="cpu", operator=operator)
        broker.send_job(job, environment_key or self.runner.environment.key)

    def wait_for(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, timeout=60)

    @property
    def reported(self):
        return [message.result.job_id for message in self.heard if isinstance(message, Report)]

    def _hear(self, task, args):
        message = parse_message(args[0])
        if isinstance(message, Report) and self.outages:
            self.outages -= 1
            raise ConnectionResetError
        with self._changed:
            self.heard.append(message)
            self._changed.notify_all()


@pytest.fixture
def engine(monkeypatch):
    engine = Engine(monkeypatch)
    engine.worker.start()
    yield engine
    engine.worker.stop()


def test_a_job_that_comes_twice_is_done_once_and_answered_twice(engine):
    engine.send("a")
    engine.send("a")
    engine.wait_for(lambda: engine.reported.count("a") == 2)

    assert [job.id for job in engine.runner.jobs].count("a") == 1


def test_a_worker_passes_over_other_environments_jobs_and_what_is_no_job(engine):
    engine.send("elsewhere", environment_key="0123456789abcdef")
    with broker.app.producer_or_acquire() as producer:
        producer.publish("[1]", routing_key=job_queue("cpu", engine.runner.environment.key).name)
    engine.send("ours")
    engine.wait_for(lambda: "ours" in engine.reported)

    assert "elsewhere" not in engine.reported


def test_a_result_waits_out_the_broker(engine):
    engine.outages = 1
    engine.send("a")
    engine.wait_for(lambda: "a" in engine.reported)

    assert [job.id for job in engine.runner.jobs].count("a") == 1


def test_a_busy_worker_beats_and_when_stopped_gives_its_job_back_with_no_verdict(engine):
    closed, judge = threading.Event(), engine.runner.run
    engine.runner.close = closed.set
    engine.runner.run = lambda job: closed.wait(60) and judge(job)
    engine.send("long")
    engine.wait_for(lambda: sum(getattr(message, "job_id", "") == "long" for message in engine.heard) >= 3)
    engine.worker.stop()

    last = engine.heard[-1]
    assert isinstance(last, Heartbeat) and (last.stopping, last.job_id) == (True, "long")
    assert "long" not in engine.reported


def test_the_worker_and_the_batch_need_neither_django_nor_torch():
    code = (
        "import sys; sys.modules.update(django=None, search=None, torch=None)\n"
        "from gpu_runner import batch, worker\n"
        "worker.celery_app('memory://localhost/').send_task(worker.RUNNER_TASK)"
    )

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
