"""A deployment on real Redis and PostgreSQL, broken in mid-round. A run must end as an unbroken one does."""

import json
import signal
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from gpu_runner.contracts import JobResult
from gpu_runner.messages import RUNNER_TASK, Report, celery_app
from tests.production import relay as relaying
from tests.production.script import FORM, Script, check_unbroken, outcome
from tests.support.deployment import Deployment
from tests.support.services import Redis, wait_until
from tests.support.visitor import OpenPage

LEASE_S = 4
RUNNERS = ("runner1", "runner2")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("deployment")


@pytest.fixture(scope="module")
def redis(folder):
    with Redis(folder) as server:
        yield server


@pytest.fixture(scope="module")
def script(folder):
    with Script(folder) as model:
        yield model


@pytest.fixture(scope="module")
def site(folder, redis, postgres, script):
    timing = {"KERNELWEB_LEASE_S": LEASE_S, "KERNELWEB_SWEEP_S": 0.3}
    database_url = postgres.create_database(folder.name)
    with Deployment(folder, redis.url, database_url, **timing, **script.variables) as site:
        site.start_web().wait_for_output("KernelWeb is at")
        site.start_worker()
        site.start_sweep()
        for name in RUNNERS:
            site.start_scripted_runner(name)
        yield site


@pytest.fixture(scope="module")
def owner(site):
    return site.owner()


@pytest.fixture(scope="module")
def unbroken(site, owner, script):
    wait_for_runners(site)
    script.begin()
    with OpenPage(owner, owner.launch(**FORM)) as page:
        page.wait_for_the_end()
    return check_unbroken(outcome(site, page.run_id))


@pytest.fixture(autouse=True)
def mended(site, script):
    """Nothing but what a test kills may end: no supervisor hides a process that does not outlive a fault."""
    yield
    script.release()
    print(site.logs)
    assert not restart_the_dead(site)


@pytest.fixture
def search(site, owner, script, unbroken):
    """Runs the script around the body, with a page open, and compares the run with the unbroken one."""

    @contextmanager
    def searching(*, hold=True, may_ask_again=False, expected=unbroken):
        wait_for_runners(site)
        script.begin(hold=hold)
        with OpenPage(owner, owner.launch(**FORM)) as page:
            if hold:
                script.wait_for_mid_round(site)
            yield page
            script.release()
            page.wait_for_the_end()
        assert outcome(site, page.run_id) == expected
        assert script.asked_twice() <= set(script.held if may_ask_again else [])
        assert_caught_up(site, owner, page)

    return searching


def wait_for_runners(site):
    online = "SELECT name FROM search_runner WHERE NOT stopped AND seen_at > now() - interval '1 second'"
    wait_until(lambda: {name for (name,) in site.query(online)} >= set(RUNNERS), "the runners")


def restart_the_dead(site):
    return [process.start().log_path.stem for process in site.processes.values() if not process.running]


def holders(site, script):
    return [process for process in site.processes.values() if process.popen.pid in script.holders()]


def assert_caught_up(site, owner, page):
    tree = json.loads(owner.get(f"/runs/{page.run_id}/tree.json"))
    assert [event["number"] for event in page.events] == list(range(1, tree["number"] + 1))
    assert page.nodes == {node["id"]: node for node in tree["nodes"]}


def most_attempts(site, page):
    return site.query(f"SELECT max(attempts) FROM search_job WHERE run_id = {page.run_id}")[0][0]


def test_a_killed_runners_job_goes_to_another(search, site, script):
    with search() as page:
        for runner in holders(site, script):
            runner.kill()
        restart_the_dead(site)
    assert most_attempts(site, page) >= 2


def test_a_killed_worker_costs_only_the_calls_that_it_had_under_way(search, site, script):
    with search(may_ask_again=True):
        site.processes["worker"].kill()
        script.release()
        restart_the_dead(site)
    assert script.asked_twice() == set(script.held)


def test_a_worker_that_is_told_to_stop_waits_for_the_replies_that_are_being_paid_for(search, site, script):
    with search():
        worker = site.processes["worker"]
        worker.popen.terminate()
        worker.wait_for_output("Warm shutdown")
        script.release_replies()
        assert worker.wait() == 0
        restart_the_dead(site)


def test_a_run_goes_on_without_the_web_server_and_its_page_catches_up(search, site, script):
    with search() as page:
        site.processes["web"].kill()
        script.release()
        wait_until(lambda: outcome(site, page.run_id).state == "finished", "the run's end")
        assert page.run["state"] == "running"
        restart_the_dead(site)
    assert page.connections > 1


def test_a_run_outlives_redis_and_all_that_was_queued_in_it(search, site, script, redis):
    with search():
        for runner in set(map(site.processes.get, RUNNERS)) - set(holders(site, script)):
            runner.kill()
        script.release_replies()
        wait_until(lambda: redis.client().keys("runner.*"), "a job in the queue")
        redis.kill()
        script.release()
        holders(site, script)[0].wait_for_output("cannot reach the broker")
        redis.start()
        restart_the_dead(site)


def test_replies_and_verdicts_that_arrive_while_postgresql_is_down_are_kept(search, site, script, postgres):
    with search() as page:
        postgres.crash()
        script.release()
        # Longer than a lease, so that the sweep comes back to find every lease run out.
        time.sleep(1.25 * LEASE_S)
        postgres.start()
    assert most_attempts(site, page) == 1


def test_a_job_that_kills_every_runner_ends_as_a_runner_error_after_three_attempts(
    search, site, script, unbroken
):
    last_round = {key: each for key, each in unbroken.branches.items() if key.startswith("r2")}
    key = max(last_round, key=lambda key: last_round[key].time_ms or 0)
    ended = replace(last_round[key], status="runner_error", time_ms=None, screens=0)
    with search(expected=replace(unbroken, branches=unbroken.branches | {key: ended}), hold=False) as page:
        (script.folder / "deadly").write_text(ended.kernel)
        wait_until(lambda: not restart_the_dead(site) and page.run.get("state") == "finished", "the end")
    assert sum(ended.kernel in job for job in script.taken()) == 3


def test_a_malformed_or_unrequested_verdict_is_dropped_and_logged(search, site, redis):
    with search() as page:
        [(job_id, attempt), *_] = site.query(
            f"SELECT uid, attempt FROM search_job WHERE run_id = {page.run_id} AND state = 'running'"
        )
        said = {
            "{not json": "dropped a malformed message",
            report_of(job_id, job_id): "no attempt",
            report_of(job_id, attempt): "is not from a cpu runner",
        }
        with celery_app(redis.url) as app:
            for message, logged in said.items():
                app.send_task(RUNNER_TASK, args=[message])
                site.processes["worker"].wait_for_output(logged)


def report_of(job_id, attempt):
    return Report(
        runner="other", result=JobResult(job_id=str(job_id), attempt=str(attempt))
    ).model_dump_json()


def test_stopped_runners_give_their_jobs_back_and_the_run_says_which_kind_it_waits_for(
    search, site, script, owner
):
    stranger = site.start_scripted_runner("stranger", SCRIPTED_TORCH="2.11.0")
    stranger.wait_for_output("takes")
    with search() as page:
        assert "for <a" in owner.get("/runners/")
        assert [site.processes[name].send(signal.SIGTERM) for name in RUNNERS] == [0, 0]
        script.release()
        wait_until(lambda: "Scripted CPU and torch 2.13.0" in page.run["waiting_for"], "the run to say so")
        assert "2.11.0" in owner.get("/runners/")
        restart_the_dead(site)
    assert str(stranger.popen.pid) not in [job[0] for job in script.taken()]
    assert most_attempts(site, page) == 1
    site.processes.pop("stranger").send(signal.SIGTERM)


def test_a_narrow_run_does_not_wait_behind_a_wide_one(site, owner, script, unbroken):
    script.begin()
    (script.folder / "hold").touch()
    one_round = FORM | {"rounds": 1, "repairs": 0}
    wide = owner.launch(**one_round | {"ideas": 10, "branches": 4})
    written = "SELECT count(kernel_id) FROM search_branch WHERE run_id = {}"
    wait_until(lambda: site.query(written.format(wide)) == [(40,)], "the wide run's kernels")
    narrow = owner.launch(**one_round | {"ideas": 1, "branches": 1})
    wait_until(lambda: site.query(written.format(narrow)) == [(1,)], "the narrow run's kernel")
    script.release()
    wait_until(lambda: {outcome(site, run).state for run in (wide, narrow)} == {"finished"}, "both runs")
    runs = dict(site.query("SELECT uid::text, run_id FROM search_job"))
    turns = [runs[job[1]] for job in script.taken()]
    assert turns.index(narrow) <= 2 * len(RUNNERS) + 1 < turns.count(wide) - 5


@pytest.fixture(scope="class")
def relay(site, redis):
    site.start_worker("--queues", relaying.WORKER_QUEUE)
    for name in RUNNERS:
        site.start_scripted_runner(name, f"{redis.url[:-1]}{relaying.RUNNER_DATABASE}")
    with relaying.Relay(redis) as relay:
        yield relay
    site.start_worker()
    for name in RUNNERS:
        site.start_scripted_runner(name)


class TestMessages:
    @pytest.mark.parametrize(
        "delays",
        [
            pytest.param(lambda kind, first: [0, 0], id="each twice"),
            pytest.param(lambda kind, first: [1.5 * LEASE_S if first else 0], id="one of each kind late"),
            pytest.param(lambda kind, first: [] if first else [0], id="one of each kind never"),
        ],
    )
    def test_a_run_ends_alike_however_its_messages_arrive(self, search, relay, delays):
        relay.treat(delays)
        with search(hold=False):
            wait_until(lambda: relay.seen == relaying.KINDS and not relay.late, "the late messages")
