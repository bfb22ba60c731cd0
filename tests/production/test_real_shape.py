"""Redis, Daphne, a Celery worker, the sweep and `gpu-runner worker` as separate processes."""

import json
import time
from collections import Counter

import pytest

from tests.support.deployment import Deployment
from tests.support.services import Redis
from tests.support.visitor import OpenPage

SMALL = {"proposer": "bank", "rounds": 1, "branches": 1, "set-batch_size": 128, "set-dim": 2048}


@pytest.fixture
def site(tmp_path):
    with Redis(tmp_path) as redis, Deployment(tmp_path, redis.url) as site:
        yield site
        print(site.logs)


@pytest.mark.parametrize(("target", "kernels"), [("cpu", 1), pytest.param("cuda", 2, marks=pytest.mark.gpu)])
def test_a_run_goes_from_the_form_through_separate_processes_to_an_approval(site, target, kernels):
    began = time.monotonic()

    def saw(what):
        print(f"{time.monotonic() - began:5.1f} s  {what}", flush=True)

    command = ["gpu_runner", "worker", "--broker", site.variables["KERNELWEB_REDIS_URL"], "--target", target]
    runner = site.start("runner", *command)
    site.start_web().wait_for_output("KernelWeb is at")
    site.start_worker()
    site.start_sweep()
    owner = site.owner()
    saw(f"logged in; processes: { {name: each.popen.pid for name, each in site.processes.items()} }")

    run_id = owner.launch(device=target, ideas=kernels, profile="", **SMALL)
    with OpenPage(owner, run_id) as page:
        runner.wait_for_output("takes")
        saw(f"run {run_id} was launched by the form; the runner says: {runner.output.strip()}")
        page.wait_for_the_end()
        kinds = Counter(event["kind"] for event in page.events)
        saw(f"events over the WebSocket: {dict(kinds)}; the last: {page.run}")
        assert page.run["state"] == "finished"
        best = page.run["best_id"]
        result = f"SELECT result_id FROM search_branch WHERE id = {best}"
        verdict = json.loads(
            site.query(f"SELECT data FROM search_benchmarkresult WHERE id = ({result})")[0][0]
        )
        saw(f"the winner: { {name: verdict[name] for name in ('device', 'stage', 'message', 'flags')} }")
        assert (verdict["status"], verdict["stage"]) == ("ok", "confirm")

        _, answer = owner.post(f"/branches/{best}/approve/", {"reason": "Checked, and the fastest."})
        saw(f"the approval's answer: {answer}")
        assert json.loads(answer)["message"] == "Approved."
        runner.wait_until(lambda: page.events[-1]["kind"] == "review", "the page heard of the approval")
    [(last_event,)] = site.query(f"SELECT last_event FROM search_run WHERE id = {run_id}")
    assert [event["number"] for event in page.events] == list(range(1, last_event + 1))
    assert page.connections == 1 and page.nodes[f"b{best}"]["confirmed"]
    assert all(process.running for process in site.processes.values())
