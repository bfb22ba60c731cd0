import logging
import socket
import threading

import pytest
from django.core import serializers
from django.utils import timezone

from search import engine
from search.errors import Refused
from search.models import Event, Exchange, Job, Run, RunState
from search.proposers import endpoints
from tests.support.endpoint import KEY, FakeEndpoint, Response, completion, error
from tests.support.model import ideas_reply
from tests.support.runner import ScriptedRunner
from tests.support.runs import admitted_run, drive, finished_run, make_calls

pytestmark = pytest.mark.django_db
TINY = {"proposer": "openai", "rounds": 1, "ideas": 1, "branches": 1}
IDEAS = ideas_reply(1, 1)


@pytest.fixture
def endpoints_file(settings, tmp_path):
    settings.DATA_DIR = tmp_path
    return tmp_path / "endpoints.toml"


def first_exchange(endpoint, *responses, **settings):
    endpoint.queue += responses
    run = admitted_run(**TINY | settings)
    make_calls()
    return run.exchanges.order_by("id").first()


def test_a_run_may_use_one_model_for_ideas_and_several_for_code(endpoint, endpoints_file, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key-0123456789")
    with FakeEndpoint() as other:
        endpoints_file.write_text(
            f'[other]\nbase_url = "{other.url}"\napi_key_env = "OTHER_KEY"\nmodels = ["coder:7b"]\n'
            'options = { reasoning_effort = "high" }\nprices = { "coder:7b" = { input = 1, output = 10 } }\n'
        )
        models = {"idea_model": "thinker", "code_models": ["llama:8b", "other:coder:7b"]}
        run = finished_run(**TINY | {"branches": 2, "repairs": 0} | models)

    assert [request["model"] for request in endpoint.requests] == ["thinker", "llama:8b"]
    assert [(request["model"], request["reasoning_effort"]) for request in other.requests] == [
        ("coder:7b", "high")
    ]
    assert (set(endpoint.keys), other.keys) == ({KEY}, ["other-key-0123456789"])
    assert run.exchanges.get(model="other:coder:7b").cost_usd == pytest.approx(0.003)
    assert endpoints.model_names() == ["other:coder:7b"]


def test_the_default_key_is_not_sent_to_another_endpoint(endpoint, endpoints_file):
    with FakeEndpoint() as local:
        endpoints_file.write_text(f'[local]\nbase_url = "{local.url}"\n')
        finished_run(**TINY, code_models=["local:any"])

    assert local.keys and KEY not in local.keys


@pytest.mark.parametrize(
    "text",
    [
        "[a",
        "a = 1",
        '[a]\nbase_url = "ftp://a"',
        f'[a]\nbase_url = "http://127.0.0.1:{KEY}/v1"',
        '[a]\nbase_url = "http://127.0.0.1]/v1"',
        f'[a]\nbase_url = "http://a"\napi_key = "{KEY}"',
    ],
)
def test_a_bad_endpoints_file_is_refused_without_quoting_it(endpoints_file, text):
    endpoints_file.write_text(text)
    with pytest.raises(Refused) as refusal:
        endpoints.configured()

    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    "failure",
    [
        error(429, "Slow down."),
        error(503, "Overloaded."),
        Response("<html>Bad gateway</html>", 502),
        Response({"error": {"message": "Upstream failed.", "code": 502}}),
        Response({"choices": [{"error": {"message": "Upstream failed.", "code": 429}}]}),
    ],
)
def test_a_passing_failure_is_tried_again_at_no_cost(endpoint, failure):
    endpoint.queue += [failure] * 3
    run = finished_run(**TINY)

    assert run.state == RunState.FINISHED and run.exchanges.get(kind="ideas").attempts == 3
    assert run.tokens == 1200 * run.exchanges.count()


def test_calls_back_off_for_at_least_as_long_as_the_endpoint_asks(endpoint):
    exchange = first_exchange(endpoint, error(429, "Slow down.", headers={"Retry-After": "90"}))
    make_calls()

    assert len(endpoint.requests) == 1
    assert 60 < (exchange.not_before - timezone.now()).total_seconds() <= 90
    assert "limiting requests" in Run.objects.get().waiting_for


@pytest.mark.parametrize(
    ("failures", "cause"),
    [
        ([error(401, "Incorrect API key provided.")], "refused the key"),
        ([Response([{"error": {"code": 400, "message": "API key not valid."}}], 400)], "refused the key"),
        ([error(429, "You exceeded your quota.", "insufficient_quota")], "quota is used up"),
        ([error(400, "Your credit balance is too low.")], "quota is used up"),
        ([Response({"error": {"message": "Add funds.", "code": 402}})], "quota is used up"),
        ([error(404, "No such model.")], "no such model"),
        ([error(500, "Oops.")] * 9, "After 9 attempts"),
    ],
)
def test_what_a_person_must_mend_pauses_the_run_with_the_cause(endpoint, failures, cause):
    endpoint.queue += failures
    run = finished_run(**TINY)

    assert (run.state, len(endpoint.requests)) == (RunState.PAUSED, len(failures)) and cause in run.reason
    assert drive(engine.resume(run)).state == RunState.FINISHED


def test_an_address_where_nothing_listens_pauses_the_run(monkeypatch):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{ours.getsockname()[1]}/v1")
        run = finished_run(**TINY)

    assert run.state == RunState.PAUSED and "did not answer" in run.reason


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (completion(IDEAS, "length"), "cut off"),
        (completion(None), "no content"),
        (completion(None, refusal="Not today."), "Not today."),
        (completion("", reasoning_content=IDEAS), "no content"),
        (completion(f"<think>{IDEAS}"), "reasoning but no answer"),
        (Response({"choices": []}), "no choices"),
        (Response({"choices": [{"message": 7}], "usage": "none"}), "no content"),
        (Response("<html>Log in</html>"), "not a chat completion: <html>Log in"),
        (Response(""), "it is empty"),
    ],
)
def test_a_reply_of_no_use_is_recorded_with_its_cause_and_asked_for_again(endpoint, response, cause):
    exchange = first_exchange(endpoint, response)

    assert exchange.state == "failed" and cause in exchange.error and exchange.tokens_in
    assert drive(exchange.run).ideas.get().exchange.retries == 1


def test_a_request_that_the_endpoint_refuses_is_not_sent_again(endpoint):
    exchange = first_exchange(endpoint, error(400, "The context is too long."))

    assert "context is too long" in exchange.error and exchange.tokens_in == 0
    assert exchange.run.exchanges.filter(kind="ideas").count() == 1


@pytest.mark.parametrize(
    "said", ["The valid range of max_tokens is [1, 8192]", "This model's maximum context length is 8192."]
)
def test_a_request_that_is_too_large_names_the_settings_to_lower(endpoint, said):
    assert "max_reply_tokens" in first_exchange(endpoint, error(400, said)).error


def test_a_key_is_hidden_even_where_the_endpoints_json_escapes_it(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "c2VjcmV0/a2V5==")
    exchange = first_exchange(endpoint, Response(r'{"error": "Bad: c2VjcmV0\/a2V5\u003d\u003d"}', 401))

    assert "Bad: [key]" in Run.objects.get(pk=exchange.run_id).reason


def test_a_reply_that_never_comes_meets_a_deadline(endpoint, settings):
    settings.MODEL_DEADLINE_S = 0.2
    released = threading.Event()
    endpoint.answer = lambda prompt: released.wait(60) and IDEAS
    exchange = first_exchange(endpoint)
    released.set()

    assert (exchange.state, exchange.error) == ("failed", "No reply came within 0.2 s.")


def test_parameters_that_a_model_refuses_are_changed_once(endpoint):
    endpoint.queue += [
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        error(400, "Unsupported value: 'temperature' does not support 0.5 with this model."),
    ]
    finished_run(**TINY, code_models=["a-reasoning-model"], temperature=0.5, max_reply_tokens=777)
    first, _, *later = (
        {k: v for k, v in each.items() if k not in ("model", "messages")} for each in endpoint.requests
    )

    assert first == {"max_tokens": 777, "temperature": 0.5}
    assert len(later) >= 2 and all(each == {"max_completion_tokens": 777} for each in later)


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 10}, (100, 10)),
        ({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 900}, (100, 800)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 2000, "completion_tokens": 0, "total_tokens": 2000}, None),
        ({"prompt_tokens": -5, "completion_tokens": "many"}, None),
        (None, None),
    ],
)
def test_tokens_include_thinking_and_are_estimated_where_there_is_no_count(endpoint, usage, counted):
    exchange = first_exchange(endpoint, Response(completion(IDEAS).body | {"usage": usage}))

    assert exchange.tokens_estimated == (counted is None)
    assert (exchange.tokens_in, exchange.tokens_out) == counted if counted else exchange.tokens_in > 1000


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept_apart_from_the_answer(endpoint, field):
    parts = [{"type": "thinking", "text": "1. A draft of an idea."}, {"type": "text", "text": IDEAS}]
    exchange = first_exchange(endpoint, completion(parts, **{field: "Hmm."}))

    assert (exchange.reply, exchange.reasoning, exchange.state) == (IDEAS, "Hmm.", "used")


def test_a_key_that_an_endpoint_echoes_reaches_no_row_no_log_and_no_runner(endpoint, caplog):
    caplog.set_level(logging.DEBUG)
    runner = ScriptedRunner()
    endpoint.queue += [
        error(500, f"Failed on {KEY}."),
        completion(f"Your key is {KEY}."),
        error(401, f"Bad: {KEY}"),
    ]
    run = drive(engine.resume(finished_run(**TINY, runner=runner)), runner)
    rows = "".join(
        serializers.serialize("json", model.objects.all()) for model in (Run, Exchange, Event, Job)
    )

    assert run.state == RunState.FINISHED and "[key]" in rows
    assert KEY not in rows + caplog.text + repr(runner.jobs) + repr(endpoints.configured())
