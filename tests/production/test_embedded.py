"""The set-up that has no servers, broken in mid-round. Each run must end as an unbroken one does."""

import json
import os
import shutil
import signal
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest

from tests.production.script import FLAGS, FORM, Script, check_unbroken, outcome
from tests.support.deployment import Deployment
from tests.support.services import is_alive, wait_until
from tests.support.visitor import OpenPage, Visitor

SCRIPTED = "tests.production.scripted_kernelweb"


@pytest.fixture(scope="module")
def first_search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with Script(folder) as script, Deployment(folder, **script.variables) as site:
        assert site.start("search", SCRIPTED, "search", *FLAGS).wait() == 0, site.logs
    return site


@pytest.fixture(scope="module")
def unbroken(first_search):
    return check_unbroken(outcome(first_search, 1))


@pytest.fixture
def script(tmp_path):
    with Script(tmp_path) as model:
        model.begin(hold=True)
        yield model
        model.release()


@pytest.fixture
def site(tmp_path, script, first_search):
    """It starts with the unbroken run's data, which saves migrating."""
    with Deployment(tmp_path, **script.variables) as site:
        shutil.copytree(first_search.data, site.data)
        yield site
        print(site.logs)


@pytest.fixture
def check_end(site, script, unbroken):
    def check(*, may_ask_again=True):
        [(run_id,)] = site.query("SELECT max(id) FROM search_run WHERE provenance = 'local'")
        assert outcome(site, run_id) == unbroken
        assert script.asked_twice() <= set(script.held if may_ask_again else [])

    return check


def search_to_mid_round(site, script, **variables):
    search = site.start("search", SCRIPTED, "search", *FLAGS, **variables)
    script.wait_for_mid_round(site)
    return search


def serve(site, **variables):
    """Returns the process and its owner."""
    server = site.start("serve", SCRIPTED, "serve", "--port", site.port, **variables)
    server.wait_for_output("/login/link/")
    owner = Visitor(site.url)
    owner.get(server.output.partition(site.url)[2].split()[0])
    return server, owner


def last_line(process):
    return json.loads([line for line in process.output.splitlines() if line.startswith("{")][-1])


def press_ctrl_c(process):
    """A terminal tells the whole process group. Returns the exit status."""
    os.killpg(process.popen.pid, signal.SIGINT)
    return process.wait()


def test_a_search_outlives_kill_and_its_resume_stops_cleanly_at_ctrl_c(site, script, check_end):
    search_to_mid_round(site, script).kill()
    script.held.clear()
    resume = site.start("resume", SCRIPTED, "resume", "--json")
    script.wait_for_mid_round(site)
    assert press_ctrl_c(resume) == 130 and "Traceback" not in resume.output
    assert "kernelweb resume" in last_line(resume)["message"]
    script.release()
    assert resume.start().wait() == 0 and last_line(resume)["status"] == "finished"
    check_end()


def test_serve_carries_on_after_it_was_killed_and_stops_cleanly_at_ctrl_c(site, script, check_end):
    server, owner = serve(site)
    with OpenPage(owner, owner.launch(**FORM)) as page:
        script.wait_for_mid_round(site)
        server.kill()
        script.release()
        server.start()
        page.wait_for_the_end()
        assert press_ctrl_c(server) == 0 and "Traceback" not in server.output
    assert [event["number"] for event in page.events] == list(range(1, len(page.events) + 1))
    check_end()


def test_processes_on_one_data_folder_do_no_work_twice(site, script, check_end):
    search = search_to_mid_round(site, script)
    resume = site.start("resume", SCRIPTED, "resume", "--json")
    serve(site)
    hosts = site.data / "hosts"
    wait_until(lambda: len(list(hosts.iterdir())) == 3, "all three to have workers")
    script.release()
    assert (search.wait(), resume.wait()) == (0, 0)
    check_end(may_ask_again=False)
    jobs = [job[1] for job in script.taken()]
    assert len(jobs) == len(set(jobs))


@pytest.fixture
def disk(site, shared_library):
    """The variables of a process whose disk can be filled."""
    library = shared_library("full_disk.cpp", "full.so")
    return {"LD_PRELOAD": str(library), "FULL_FOLDER": str(site.data), "FULL_FLAG": str(site.folder / "full")}


def fill(site):
    wait_until(
        lambda: site.query("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)], "a log with no room to spare"
    )
    (site.folder / "full").touch()


def test_serve_names_a_full_disk_and_loses_nothing_once_there_is_room(site, script, check_end, disk):
    server, owner = serve(site, **disk)
    with OpenPage(owner, owner.launch(**FORM)) as page:
        script.wait_for_mid_round(site)
        fill(site)
        script.release()
        server.wait_for_output("is full")
        with pytest.raises(HTTPError, match="503") as refusal:
            owner.launch(**FORM)
        assert "disk is full" in refusal.value.read().decode()
        (site.folder / "full").unlink()
        page.wait_for_the_end()
    check_end(may_ask_again=False)
    assert site.query("SELECT max(attempts) FROM search_job") == [(1,)] and "Traceback" not in server.output


def test_a_search_names_a_full_disk_and_leaves_a_database_that_opens(site, script, check_end, disk):
    search = search_to_mid_round(site, script, **disk)
    fill(site)
    script.release()
    assert search.wait() == 1 and "Traceback" not in search.output
    assert last_line(search)["status"] == "failed" and "disk under" in last_line(search)["message"]
    assert site.query("PRAGMA integrity_check") == [("ok",)]
    assert site.start("resume", SCRIPTED, "resume").wait() == 0
    check_end()


@pytest.mark.parametrize("stop", [lambda process: process.kill(), press_ctrl_c], ids=["kill -9", "Ctrl-C"])
def test_no_child_outlives_a_search_whose_kernel_never_returns(site, stop):
    own = Path(__file__).with_name("endless.cpp")
    flags = ["--target", "cpu", "--set", "batch_size=2", "--set", "dim=64", "--no-bank", "--kernel", own]
    search = site.start("search", "kernelweb", "search", "softmax", *flags, GPU_RUNNER_CALL_TIMEOUT_S="300")
    parent = psutil.Process(search.popen.pid)
    search.wait_until(lambda: any(map(is_spinning, parent.children(recursive=True))), "the kernel ran")
    children = parent.children(recursive=True)
    try:
        stop(search)
        wait_until(lambda: not any(map(is_alive, children)), "its children to end", timeout_s=20)
    finally:
        for child in filter(is_alive, children):
            child.kill()
    assert len(children) >= 3 and "Traceback" not in search.output


def is_spinning(process):
    """Only the process that runs a kernel has an empty environment."""
    try:
        return "PATH" not in process.environ() and process.cpu_times().user > 0.2
    except psutil.Error:
        return False
