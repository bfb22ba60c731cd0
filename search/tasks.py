"""The Celery tasks. Each may be delivered twice, late or never: the database decides what is still due."""

from celery.signals import task_postrun
from django.db import InterfaceError, OperationalError

from gpu_runner.messages import RUNNER_TASK
from search.broker import CALL_TASK, app
from search.engine import calls, runners
from search.engine.edit import let_go_of_connection

__all__ = ["app"]

app.task(name=CALL_TASK)(calls.call_model)
# A verdict cost GPU time, so it waits out a restart of the database.
app.task(name=RUNNER_TASK, autoretry_for=(OperationalError, InterfaceError), retry_backoff=1, max_retries=8)(
    runners.receive
)

task_postrun.connect(lambda **details: let_go_of_connection(), weak=False)
