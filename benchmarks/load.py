"""A deployment under load: real Daphne, Celery workers, sweep, Redis and PostgreSQL, all on this machine.

The endpoint and the runners are the tests' stand-ins, and wait a fixed time for each reply and each job.

    python benchmarks/load.py [--json] [--only crowd|scaling|memory] [--branches 10000]
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import django
import psutil
from websockets.asyncio.client import ClientConnection, connect

RUNS, RUNNERS, SOCKETS = 20, 8, 200
MAX_PAGE_P95_MS = 300
MIN_SCALING = 7
MAX_MEMORY_RATIO = 1.1
_FORM = {"proposer": "openai", "code_models": "fake-model", "use_bank": ""}

Figures = dict[str, Any]
Arrivals = list[tuple[int, float]]  # each event's number, and the time at which a socket got it


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = {"crowd": _crowd, "scaling": _scaling, "memory": _memory}
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--reply-s", type=float, default=5, help="a reply's time, for the crowd")
    parser.add_argument("--job-s", type=float, default=2, help="a job's time, for the crowd and for scaling")
    parser.add_argument("--window-s", type=float, default=40, help="how long each throughput is watched")
    parser.add_argument("--branches", type=int, default=10_000, help="over which memory is watched")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"  # the scripted model reads the categories
    django.setup()
    met = True
    for name in args.only or parts:
        with _deployed() as bench:
            figures = {"part": name, **parts[name](bench, args)}
        met &= figures["target_met"]
        lines = "".join(f"{key:30}{value}\n" for key, value in figures.items())
        print(json.dumps(figures) if args.json else lines, flush=True)
    return 0 if met else 1


class Bench:
    """A deployment, its owner, and the model."""

    def __init__(self, site: Any, endpoint: Any) -> None:
        self.site = site
        self.reply_s = 0.0
        self.answering = threading.Event()
        self._scripted_reply = import_module("tests.support.model").scripted_reply
        self._wait_until = import_module("tests.support.services").wait_until
        endpoint.answer = self._answer
        self._endpoint = endpoint
        site.start_web().wait_for_output("KernelWeb is at")
        site.start_worker("--queues", "kernelweb", "--concurrency", 4)
        site.start_worker("--queues", "kernelweb.models", name="calls")
        site.start_sweep()
        self.owner = site.owner()

    def have_runners(self, count: int, job_s: float) -> None:
        for name in {f"runner{number}" for number in range(count)} - set(self.site.processes):
            self.site.start_scripted_runner(name, heartbeat_s=5, SCRIPTED_JOB_S=str(job_s))
        self._wait_until(lambda: self.value("count(*) FROM search_runner") == count, "the runners")

    def launch(self, runs: int, **width: int) -> list[int]:
        return [self.owner.launch(**_FORM, **width) for _ in range(runs)]

    def value(self, selection: str) -> Any:
        return self.site.query(f"SELECT {selection}")[0][0]

    def _answer(self, prompt: str) -> Any:
        self._endpoint.requests.clear()
        self.answering.wait()
        time.sleep(self.reply_s)
        return self._scripted_reply(prompt)


@contextmanager
def _deployed() -> Iterator[Bench]:
    services = import_module("tests.support.services")
    deployment = import_module("tests.support.deployment").Deployment
    with (
        tempfile.TemporaryDirectory() as name,
        services.Redis(Path(name)) as redis,
        services.Postgres() as postgres,
        import_module("tests.support.endpoint").FakeEndpoint() as endpoint,
        deployment(Path(name), redis.url, postgres.create_database("load"), **endpoint.variables) as site,
    ):
        yield Bench(site, endpoint)


def _crowd(bench: Bench, args: argparse.Namespace) -> Figures:
    """Runs of the form's default size, each with ten pages open, while someone browses."""
    bench.reply_s = args.reply_s
    bench.have_runners(RUNNERS, args.job_s)
    runs = bench.launch(RUNS, rounds=3, ideas=4, branches=2)
    done = bench.site.folder / "done"
    # In a process of its own, so that reading 200 sockets does not count as a page's time.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        browsing = pool.submit(_browse, bench.site.url, bench.owner.cookie_header, runs, done)
        try:
            received = asyncio.run(_follow_all(bench, [runs[at % RUNS] for at in range(SOCKETS)]))
        finally:
            done.touch()
        times_ms = browsing.result()
    last_events = dict(bench.site.query("SELECT id, last_event FROM search_run"))
    broken = sum(
        [number for number, _ in got] != list(range(1, last_events[run] + 1)) for run, got in received
    )
    finished = bench.value(f"count(*) FROM search_run WHERE state = 'finished' AND id >= {runs[0]}")
    p95_ms = statistics.quantiles(times_ms, n=20)[-1]
    return {
        "runs_finished": finished,
        "branches": bench.value(f"count(*) FROM search_branch WHERE run_id >= {runs[0]}"),
        "sockets": len(received),
        "events_received": sum(len(got) for _, got in received),
        "event_delay_p95_ms": round(statistics.quantiles(_delays_ms(bench, received), n=20)[-1]),
        "sockets_with_lost_events": broken,
        "pages": len(times_ms),
        "page_median_ms": round(statistics.median(times_ms)),
        "page_p95_ms": round(p95_ms),
        "target_met": finished == RUNS and not broken and p95_ms <= MAX_PAGE_P95_MS,
    }


def _delays_ms(bench: Bench, received: list[tuple[int, Arrivals]]) -> list[float]:
    """From its making to its arrival, for each event that was made while the socket was open."""
    rows = bench.site.query("SELECT run_id, number, created_at FROM search_event")
    made = {(run, number): moment.timestamp() for run, number, moment in rows}
    return [
        1000 * (arrived - made[run, number])
        for run, got in received
        for number, arrived in got
        if made[run, number] > got[0][1]
    ]


def _browse(url: str, headers: dict[str, str], runs: list[int], done: Path) -> list[float]:
    """One page after another, with a tenth of a second between them."""
    pages = ["/", "/runs/", "/runners/", "/review/", "/runs/new/"]
    pages += [f"/runs/{{}}/{page}" for page in ("", "tree.json", "table/", "progress/", "nodes/root/")]
    opener, times_ms = build_opener(ProxyHandler({})), []
    for run, page in itertools.cycle(itertools.product(runs, pages)):
        if done.exists():
            break
        began = time.perf_counter()
        with opener.open(Request(url + page.format(run), headers=headers)) as response:
            response.read()
        times_ms.append(1000 * (time.perf_counter() - began))
        time.sleep(0.1)
    return times_ms


async def _follow_all(bench: Bench, runs: list[int]) -> list[tuple[int, Arrivals]]:
    """Opens a socket for each, lets the model answer, and returns the events that each got."""
    url = bench.site.url
    options = {
        "origin": url,
        "additional_headers": bench.owner.cookie_header,
        "proxy": None,
        "max_size": None,
    }
    async with AsyncExitStack() as stack:
        addresses = [f"ws{url.removeprefix('http')}/ws/runs/{run}/" for run in runs]
        sockets = [await stack.enter_async_context(connect(address, **options)) for address in addresses]
        bench.answering.set()
        return list(zip(runs, await asyncio.gather(*map(_follow, sockets)), strict=True))


async def _follow(socket: ClientConnection) -> Arrivals:
    arrivals: Arrivals = []
    while True:
        events = json.loads(await socket.recv())["events"]
        arrivals += [(event["number"], time.time()) for event in events]
        if any(
            each["kind"] == "run" and each["data"]["state"] not in ("admitting", "running") for each in events
        ):
            return arrivals


def _scaling(bench: Bench, args: argparse.Namespace) -> Figures:
    """The same runs, which always have kernels waiting, with one runner and then with eight."""
    bench.answering.set()
    bench.have_runners(1, args.job_s)
    bench.launch(RUNS, rounds=1000, ideas=8, branches=4)
    rates = []
    for count in (1, RUNNERS):
        bench.have_runners(count, args.job_s)
        time.sleep(10 * args.job_s)  # until the first replies are in, and every runner has a job
        since = bench.value("max(ended_at) FROM search_job")
        time.sleep(args.window_s)
        [(last, jobs)] = bench.site.query(
            f"SELECT max(ended_at), count(*) FROM search_job WHERE ended_at > '{since}'"
        )
        rates.append(jobs / (last - since).total_seconds())
    return {
        "one_runner_jobs_per_s": round(rates[0], 3),
        "eight_runners_jobs_per_s": round(rates[1], 3),
        "scaling": round(rates[1] / rates[0], 2),
        "target_met": rates[1] / rates[0] >= MIN_SCALING,
    }


def _memory(bench: Bench, args: argparse.Namespace) -> Figures:
    """One run with a page open, and replies and verdicts at once. A fifth of the way in is the baseline."""
    bench.answering.set()
    bench.have_runners(2, 0)
    [run] = bench.launch(1, rounds=1000, ideas=8, branches=8)
    sizes = []
    with import_module("tests.support.visitor").OpenPage(bench.owner, run) as page:
        for goal in (args.branches // 5, args.branches):
            while page.run.get("branch_count", 0) < goal:
                if page.run.get("state") not in (None, "admitting", "running"):
                    raise SystemExit(f"the run has stopped: {page.run}")
                time.sleep(1)
            processes = {name: psutil.Process(each.popen.pid) for name, each in bench.site.processes.items()}
            sizes.append({name: process.memory_info().rss / 2**20 for name, process in processes.items()})
    early, late = sizes
    ratio = max(late[name] / early[name] for name in late)
    return {
        "branches": page.run["branch_count"],
        **{f"{name}_mib": [round(early[name]), round(late[name])] for name in sorted(late)},
        "worst_memory_ratio": round(ratio, 3),
        "target_met": ratio <= MAX_MEMORY_RATIO,
    }


if __name__ == "__main__":
    sys.exit(main())
