import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from gpu_runner.limits import MAX_SOURCE_BYTES
from search import engine
from search.engine.runners import register
from search.models import Experiment, Run, RunSettings, RunState
from tests.support.kernels import kernel
from tests.support.pages import defaults_of, text_of, url
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import admitted_run, finished_run, launch


def send(web, route="launch", query="", to=None, **changes):
    form = web.get(url(route) + query).context["form"]
    return web.post(url(to or route) + query, defaults_of(form) | changes)


def test_an_untouched_form_launches_softmax_from_the_bank_with_the_default_settings(web):
    response = send(web)
    run = Run.objects.get()
    assert response.url == url("run", run.pk)
    assert (run.operator.name, run.owner.username, run.settings) == ("softmax", "owner", RunSettings())


def test_the_forms_units_become_the_settings_units(web):
    typed = {"max_gpu_s": "1.5", "max_wall_s": "60", "floor_share": "95", "set-dim": "128", "by_files": "on"}
    send(web, proposer="agent", code_models="a, b:c ,", device="cuda", precision="tf32", name="Mine", **typed)
    run = Run.objects.get()
    expected = {"max_gpu_s": 90, "max_wall_s": 3600, "floor_share": 0.95, "overrides": {"dim": "128"}}
    expected |= {"code_models": ["a", "b:c"], "target": "cuda", "precision": "tf32", "transport": "files"}
    assert (run.name, run.settings.model_dump(include=set(expected))) == ("Mine", expected)


@pytest.mark.parametrize(
    ("typed", "field", "words"),
    [
        ({"rounds": "0"}, "rounds", "greater than or equal to 1"),
        ({"rounds": "many"}, "rounds", "whole number"),
        ({"floor_share": "150"}, "floor_share", "1 to 100"),
        ({"max_gpu_s": "0"}, "max_gpu_s", "greater than 0"),
        ({"set-dim": "twelve"}, "set-dim", "Python literal"),
        ({"ideas": "32", "branches": "16"}, "branches", "over the limit"),
        ({"proposer": "openai", "code_models": "m"}, "proposer", "OPENAI_BASE_URL"),
        ({"device": "tpu"}, "device", "valid choice"),
        ({"operator": "x"}, "operator", "valid choice"),
        ({"start_kernel": "x" * (MAX_SOURCE_BYTES + 1)}, "start_kernel", "256 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_stands_beside_its_field_and_nothing_is_launched(web, typed, field, words):
    response = send(web, **typed)
    assert list(response.context["form"].errors) == [field]
    assert words in text_of(response)
    assert not Run.objects.exists()


def test_every_wrong_field_is_named_at_once(web):
    form = send(web, ideas="0", rounds="many", device="tpu", **{"set-dim": "twelve"}).context["form"]
    assert (set(form.errors), form.advanced_is_open) == ({"ideas", "rounds", "device", "set-dim"}, False)
    assert send(web, temperature="9").context["form"].advanced_is_open


def test_a_run_with_no_model_ignores_the_fields_that_the_page_hides(web):
    send(web, proposer="bank", strategy="best-of-n", code_models="m", max_usd="1")
    assert Run.objects.get().settings == RunSettings()


def test_an_uploaded_kernel_is_decoded_and_survives_an_error_elsewhere(web):
    def upload():
        return SimpleUploadedFile("my kernel.cpp", kernel().replace("\n", "\r\n").encode("utf-16"))

    assert send(web, start_file=upload(), rounds="0").context["form"]["start_kernel"].value() == kernel()
    send(web, start_file=upload())
    assert Run.objects.get().settings.start_kernel == kernel()


def test_the_form_starts_on_the_gpu_and_the_model_that_are_there(web, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_MODEL", "fake-model")
    register("gpu", ScriptedRunner(L40S).environment)
    text = text_of(send(web, to="launch_preview"))
    assert f"Sent to {endpoint.url.split('/')[2]} : the operator's source" in text
    assert "no known price" in text
    assert not Run.objects.exists()
    send(web)
    settings = Run.objects.get().settings
    assert (settings.target, settings.proposer, settings.code_models) == ("cuda", "openai", ["fake-model"])


def test_runners_of_two_kinds_are_offered_apart(web):
    newer = ScriptedRunner(L40S).environment
    register("a", ScriptedRunner(L40S, torch="2.11.0").environment)
    register("b", newer)
    send(web, device=f"cuda:{newer.key}")
    assert Run.objects.get().settings.environment == newer.key


def test_the_preview_says_what_is_missing(web):
    text = text_of(send(web, to="launch_preview", operator=engine.find_operator("attention").pk))
    assert "The bank has no cpu kernel that is known to fit attention, so" in text
    assert "OPENAI_BASE_URL" in text
    assert "No cpu runner is online" in text


def test_a_clone_starts_from_every_setting_of_its_original(web):
    original = finished_run(
        rounds=1, max_wall_s=1000, floor_share=0.95, overrides={"dim": "64"}, code_models=["a", "b"]
    )
    send(web, query=f"?clone={original.pk}", seeds="1")
    clone = original.clones.get()
    assert clone.settings == original.settings.changed(seeds=1)


def test_the_preview_of_a_clone_warns_that_its_jobs_go_as_files(web):
    query = f"?clone={launch(transport='files').pk}"
    assert "carry them as files" in text_of(send(web, query=query, to="launch_preview"))
    assert "carry them as files" not in text_of(send(web, to="launch_preview"))


def test_a_finished_run_goes_on_under_a_higher_budget(web, run):
    path = url("budget", run.pk)
    untouched = defaults_of(web.get(path).context["form"])
    assert "raise that cap" in text_of(web.post(path, untouched | {"rounds": 2}))
    web.post(path, untouched)
    run.refresh_from_db()
    assert (run.state, run.settings.rounds) == (RunState.RUNNING, 3)


def test_changing_a_cap_in_the_last_round_adds_no_round(web):
    run = admitted_run(rounds=1)
    path = url("budget", run.pk)
    web.post(path, defaults_of(web.get(path).context["form"]) | {"max_tokens": 50_000})
    run.refresh_from_db()
    assert (run.settings.rounds, run.settings.max_tokens) == (1, 50_000)


def test_the_budget_does_not_show_an_unknown_cost_as_nothing(web, run):
    assert "Cost not known" in text_of(web.get(url("budget", run.pk)))


def test_an_experiment_launches_each_named_arm_and_can_be_cancelled(web):
    softmax = engine.find_operator("softmax").pk
    typed = {
        "operators": [softmax],
        "proposer": "agent",
        "repeats": 2,
        "arm2-name": "big",
        "arm2-models": "m",
    }
    assert "Model calls" in text_of(send(web, "launch_experiment", to="experiment_preview", **typed))
    assert "name of its own" in text_of(
        send(web, "launch_experiment", name="E", **typed | {"arm2-name": "branching"})
    )
    send(web, "launch_experiment", name="E", **typed)
    experiment = Experiment.objects.get()
    arms = [
        (each.arm, each.run.settings.strategy, each.run.settings.code_models)
        for each in experiment.members.order_by("pk")
    ]
    assert arms == 2 * [
        ("branching", "branching", []),
        ("sequential", "sequential", []),
        ("big", "branching", ["m"]),
    ]
    web.post(url("cancel_experiment", experiment.pk))
    assert set(Run.objects.values_list("state", flat=True)) == {RunState.CANCELLED}
