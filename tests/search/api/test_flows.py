import io
import json
import lzma
import zipfile

from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpu_runner.contracts import Target
from search import accounts
from search.accounts import TokenKind
from search.library import builtin_sources
from tests.search.export.packages import device_of
from tests.support import runs
from tests.support.elsewhere import file_of, foreign_lines
from tests.support.endpoint import FakeEndpoint
from tests.support.kernels import kernel
from tests.support.known_run import known_run
from tests.support.model import scripted_reply
from tests.support.runner import ScriptedRunner

LAUNCH = {"operator": "softmax", "name": "by API", "settings": runs.SMALL}


def test_an_agent_launches_a_run_and_answers_its_prompts_to_the_end(api_as):
    api = api_as(accounts.owner(), TokenKind.AGENT)
    assert api.post("/runs/estimate", LAUNCH)["calls"] >= 10
    run_id = api.post("/runs", LAUNCH)["id"]
    while runs.run_jobs() or api.get("/prompts", run_id=run_id)["items"]:
        while claim := api.post("/prompts/claim", {"run_id": run_id})["claim"]:
            answer = {"reply": scripted_reply(claim["prompt"]), "attempt": claim["attempt"], "model": "mine"}
            assert api.post(f"/prompts/{claim['id']}/answer", answer)["state"] == "used"
    run = api.get(f"/runs/{run_id}")
    assert (run["state"], run["ended"], run["device"]) == ("finished", True, "Scripted CPU")
    best = api.get(f"/branches/{run['best_id']}")
    assert best["result"]["verdict"]["speedup"] == run["best_speedup"] > 1
    (exchange,) = api.get(f"/runs/{run_id}/exchanges", branch_id=best["id"])["items"]
    assert best["source"].strip() in api.get(f"/exchanges/{exchange['id']}")["reply"]
    assert [row["name"] for row in api.get(f"/runs/{run_id}/yield")["models"]] == ["mine"]


def test_a_launch_that_names_a_model_and_no_proposer_uses_the_model(api, monkeypatch):
    with FakeEndpoint() as endpoint:
        for name, value in endpoint.variables.items():
            monkeypatch.setenv(name, value)
        named = api.post("/runs", {"operator": "softmax", "settings": {"code_models": ["mine"]}})
        assert named["settings"]["proposer"] == "openai"
    chosen = api.post("/runs", {"operator": "softmax", "settings": runs.SMALL | {"code_models": ["mine"]}})
    clone = api.post(f"/runs/{chosen['id']}/clone", {"code_models": ["other"]})
    assert chosen["settings"]["proposer"] == clone["settings"]["proposer"] == "agent"


def test_a_claim_keeps_others_off_a_prompt_until_it_is_released(api):
    runs.admitted_run()
    claim = api.post("/prompts/claim")["claim"]
    path, reply = f"/prompts/{claim['id']}", scripted_reply(claim["prompt"])
    assert api.post("/prompts/claim") == {"claim": None}
    assert "owner has claimed" in api.post(f"{path}/answer", {"reply": reply}, 409)["message"]
    assert api.post(f"{path}/release", {"attempt": claim["attempt"]})["state"] == "open"
    api.post(f"{path}/answer", {"reply": reply, "attempt": claim["attempt"]}, 409)
    useless = api.post(f"{path}/answer", {"reply": "No.", "tokens_in": 7, "tokens_out": 2})
    assert (useless["state"], useless["tokens_in"], useless["tokens_estimated"]) == ("failed", 7, False)


def test_a_run_is_paused_resumed_cancelled_and_cloned(api):
    path = f"/runs/{runs.admitted_run(max_tokens=10**6).pk}"
    assert api.post(f"{path}/pause")["state"] == "paused"
    resumed = api.post(f"{path}/resume", {"rounds": 5})
    assert resumed["state"] == "running"
    assert (resumed["settings"]["rounds"], resumed["settings"]["max_tokens"]) == (5, 10**6)
    assert api.post(f"{path}/cancel")["state"] == "cancelled"
    assert "cancelled" in api.post(f"{path}/pause", status=409)["message"]
    clone = api.post(f"{path}/clone", {"ideas": 3})
    assert clone["settings"] == resumed["settings"] | {"ideas": 3}
    assert [run["id"] for run in api.get("/runs", state=clone["state"])["items"]] == [clone["id"]]


def test_a_finished_run_is_steered(api):
    run = known_run()
    edit = api.post(f"/runs/{run.pk}/kernels", {"source": kernel(0.5), "parent_id": run.best_id})
    assert (edit["parent_id"], edit["result"]) == (run.best_id, None)
    runs.drive(run)
    assert api.get(f"/runs/{run.pk}")["best_id"] == edit["id"]
    assert api.patch(f"/branches/{run.best_id}", {"pinned": True})["pinned"]
    assert api.patch(f"/branches/{edit['id']}", {"pruned": True})["pruned"]
    assert api.get(f"/runs/{run.pk}")["best_id"] == run.best_id

    idea = api.post(f"/runs/{run.pk}/ideas", {"text": "Unroll by four.", "parent_id": run.best_id})
    key = api.get("/bank", target="cpu", operator="softmax")[0]["key"]
    api.post(f"/ideas/{idea['id']}/bank-kernel", {"key": key})
    assert runs.drive(run).ideas.get(pk=idea["id"]).bank_kernel
    api.post(f"/ideas/{idea['id']}/search-on")
    runs.drive(run)
    api.post(f"/branches/{run.best_id}/search-on", {"rounds": 1})
    assert runs.drive(run).round_number == 3
    assert api.patch(f"/ideas/{idea['id']}", {"pruned": True})["pruned"]


def test_a_patch_that_is_refused_in_part_changes_nothing(api):
    path = f"/branches/{known_run().best_id}"
    api.patch(path, {"pruned": True, "pinned": True}, 409)
    assert not api.get(path)["pruned"]


def test_pages_hold_each_item_once_at_the_same_number_of_queries(api):
    run = runs.finished_run()
    for listing, key, expected in (
        ("branches", "id", list(run.branches.order_by("pk").values_list("pk", flat=True))),
        ("events", "number", list(range(1, run.last_event + 1))),
    ):
        seen, after = [], 0
        while after is not None:
            page = api.get(f"/runs/{run.pk}/{listing}", after=after, limit=7)
            seen, after = seen + [item[key] for item in page["items"]], page["next_after"]
        assert seen == expected
    runs.finished_run(rounds=1)
    for path in ["/runs"] + [
        f"/runs/{run.pk}/{rows}" for rows in ("rounds", "ideas", "branches", "exchanges")
    ]:
        counts = []
        for limit in (1, 1000):
            with CaptureQueriesContext(connection) as queries:
                api.get(path, limit=limit)
            counts.append(len(queries))
        assert counts[0] == counts[1], path


def test_an_operator_is_uploaded_as_windows_saved_it_and_admitted(api):
    source = builtin_sources()["softmax"]
    file = SimpleUploadedFile("my softmax.py", source.replace("\n", "\r\n").encode("utf-16"))
    operator = api.upload("/operators/upload", file)
    assert api.post("/operators", {"name": "my softmax", "source": source}) == operator
    assert api.get(f"/operators/{operator['id']}")["source"] == source
    job = api.post(f"/operators/{operator['id']}/admissions", {"overrides": {"dim": "32"}})
    runs.run_jobs()
    admission = api.get(f"/admissions/{api.get('/jobs/' + str(job['id']))['admission_id']}")
    assert admission["report"]["signature"]["buffers"][0]["shape"][1] == 32
    assert (
        "binary" in api.upload("/operators/upload", SimpleUploadedFile("a.py", b"\x7fELF\0a"), 422)["message"]
    )


def test_a_kernel_is_reviewed_and_downloads_only_while_it_is_approved(api):
    runner = ScriptedRunner(device_of(Target.CPU))  # a package is built only for the chip at hand
    run = runs.finished_run(runner=runner, proposer="bank", rounds=1)
    path = f"/branches/{run.best_id}"
    api.get(f"{path}/package", 409)
    (waiting,) = api.get("/review/queue")
    api.post(f"{path}/measure")
    runs.run_jobs(runner)
    api.post(f"{path}/approve", {"reason": "Fast.", "result_id": waiting["own"]["result_id"]}, 409)
    api.post(f"{path}/comments", {"text": "<b>Reads once.</b>"})
    assert api.post(f"{path}/approve", {"reason": "Fast."})["state"] == "approved"
    api.post(f"{path}/shapes", {"sizes": [{"batch_size": "8"}]})
    runs.run_jobs(runner)
    assert api.post(f"{path}/shapes/approve", {"reason": "Too."})["further"][0]["state"] == "approved"

    assert any(
        name.endswith(".so") for name in zipfile.ZipFile(io.BytesIO(api.get(f"{path}/package"))).namelist()
    )
    assert b"Fast." in api.get(f"{path}/report")
    assert api.get(f"{path}/source").decode() == run.best.kernel.source
    assert api.get(f"{path}/comments")["items"][0]["text"] == "<b>Reads once.</b>"
    assert [each["branch"]["id"] for each in api.get("/review/approved")] == [run.best_id]
    assert api.post(f"{path}/revoke", {"reason": "No longer."})["state"] == "revoked"
    api.get(f"{path}/package", 409)


def test_a_run_file_downloads_and_uploads_and_its_operator_waits_for_a_permit(api):
    run = known_run()
    ours = api.get(f"/runs/{run.pk}/file")
    assert json.loads(lzma.decompress(ours).splitlines()[1])["uid"] == str(run.uid)
    assert "already here" in api.upload("/runs/import", io.BytesIO(ours), 409)["message"]
    lines = foreign_lines(run)
    lines[1]["operator"]["name"] = "theirs"
    imported = api.upload("/runs/import", file_of(lines))
    assert api.get(f"/branches/{imported['best_id']}")["result"]["elsewhere"]
    api.post(f"/runs/{imported['id']}/clone", status=422)
    assert api.post(f"/operators/{imported['operator_id']}/permit")["permitted"]
    assert api.post(f"/runs/{imported['id']}/clone")["provenance"] == "local"


def test_training_data_takes_its_filters_from_the_query(api):
    run = known_run()
    data = api.get("/training-data", format="records", runs=[run.pk], statuses=["wrong", "crashed"])
    assert [json.loads(line)["outcome"]["status"] for line in data.splitlines()] == ["wrong"]
    assert api.get("/training-data", 422, runs=[999])["field"] == "runs"


def test_an_experiment_is_estimated_launched_and_compared(api):
    arms = [{"name": "tree"}, {"name": "chain", "changes": {"strategy": "sequential"}}]
    body = {"name": "trial", "operators": ["softmax"], "arms": arms, "settings": runs.SMALL, "repeats": 1}
    assert api.post("/experiments/estimate", body)["tokens_in"] > 0
    path = f"/experiments/{api.post('/experiments', body)['id']}"
    runs.drive(runs.launch(rounds=1))
    experiment = api.get(path)
    assert experiment["ended"]
    assert [(arm["name"], arm["final"]["median"] > 1) for arm in experiment["operators"][0]["arms"]] == [
        ("tree", True),
        ("chain", True),
    ]
