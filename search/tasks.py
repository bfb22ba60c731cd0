"""The Celery tasks. Each may be delivered twice, late or never: the database decides what is still due."""

from celery.signals import task_postrun
from django.db import InterfaceError, OperationalError

from gpu_runner.messages import RUNNER_TASK
from search.broker import CALL_TASK, app
from search.engine import calls, runners
from search.engine.edit import let_go_of_connection

__all__ = ["app"]

_DATABASE_AWAY = (OperationalError, InterfaceError)  # the sweep says so, with no traceback

app.task(name=CALL_TASK, throws=_DATABASE_AWAY)(calls.call_model)
# A verdict cost GPU time, so it waits out a restart of the database.
app.task(
    name=RUNNER_TASK,
    throws=_DATABASE_AWAY,
    autoretry_for=_DATABASE_AWAY,
    retry_backoff=1,
    retry_backoff_max=10,
    max_retries=30,
)(runners.receive)

task_postrun.connect(lambda **details: let_go_of_connection(), weak=False)
