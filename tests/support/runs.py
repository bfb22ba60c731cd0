"""Moves runs in the test's own thread, with no broker, so the plain `db` fixture is enough."""

from search import engine
from search.engine import calls
from search.engine.delivery import message_for
from search.models import Exchange, ExchangeState, Job, Run, RunSettings, RunState, Transport
from search.models.choices import OPEN_JOB_STATES
from tests.support.model import scripted_reply
from tests.support.runner import ScriptedRunner

SMALL = {"proposer": "agent", "rounds": 2, "ideas": 2, "branches": 2, "use_bank": False}


def launch(operator="softmax", user=None, **settings):
    """A small run, by default with the agent proposer. `operator` is a name or a row."""
    operator = engine.find_operator(operator) if isinstance(operator, str) else operator
    defaults = SMALL | {"use_bank": settings.get("proposer") == "bank"}
    if settings.get("proposer") == "openai":
        defaults["code_models"] = ["fake-model"]
    return engine.launch(operator, RunSettings(**defaults | settings), user=user)


def admitted_run(operator="softmax", runner=None, **settings):
    """A run whose first prompt is open."""
    run = launch(operator, **settings)
    if run.admission_job:
        engine.accept_result((runner or ScriptedRunner()).run(message_for(run.admission_job)))
    return Run.objects.get(pk=run.pk)


def finished_run(operator="softmax", runner=None, reply=scripted_reply, **settings):
    """By default two rounds of 2 ideas × 2 branches, with repairs of those that fail."""
    return drive(launch(operator, **settings), runner, reply)


def drive(run, runner=None, reply=scripted_reply):
    """Answers prompts and jobs until there are none, and returns the run as it is then."""
    runner = runner or ScriptedRunner()
    while run_jobs(runner) + answer_prompts(reply) + make_calls():
        pass
    return Run.objects.get(pk=run.pk)


def open_jobs():
    return Job.objects.filter(state__in=OPEN_JOB_STATES, transport=Transport.BROKER).order_by("id")


def run_jobs(runner=None):
    """Has the runner, which may be a real one, do every job that is out now. Returns how many."""
    runner = runner or ScriptedRunner()
    jobs = list(
        open_jobs().filter(
            target=runner.environment.device.target, environment_key__in=("", runner.environment.key)
        )
    )
    for job in jobs:
        engine.accept_result(runner.run(message_for(job)))
    return len(jobs)


def answer_prompts(reply=scripted_reply):
    prompts = list(engine.open_prompts())
    for exchange in prompts:
        engine.answer_prompt(
            exchange, reply(exchange.prompt), attempt=exchange.attempt, model=exchange.model or "scripted"
        )
    return len(prompts)


def make_calls():
    """Makes the calls of runs with the openai proposer; see the `endpoint` fixture."""
    due = Exchange.objects.filter(state=ExchangeState.OPEN, proposer="openai", run__state=RunState.RUNNING)
    ids = list(due.order_by("id").values_list("id", flat=True))
    for exchange_id in ids:
        calls.call_model(exchange_id)
    return len(ids)
