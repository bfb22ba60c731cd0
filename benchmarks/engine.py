"""How fast the engine moves branches, with its real workers, broker, client and SQLite database.

The endpoint and the runner are the tests' stand-ins. The endpoint runs in a process of its own.

    python benchmarks/engine.py [--json] [--small 500] [--large 5000] [--reply-s 5]
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import django
from django.core.management import call_command

IDEAS, BRANCHES = 8, 4
MIN_BRANCHES_PER_S = 20
MAX_COST_RATIO = 1.5
MAX_REPLIES_WAITED = 2.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--small", type=int, default=500, help="branches in the small run")
    parser.add_argument("--large", type=int, default=5000, help="branches in the large run")
    parser.add_argument("--reply-s", type=float, default=5, help="how long the slow endpoint takes")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _set_up(folder)
        figures = _measure(args)
    print(
        json.dumps(figures)
        if args.json
        else "\n".join(f"{name:28}{value}" for name, value in figures.items())
    )
    return 0 if figures["targets_met"] else 1


def _set_up(folder: str) -> None:
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    for name in [name for name in os.environ if name.startswith(("KERNELWEB_", "OPENAI_"))]:
        del os.environ[name]
    os.environ.update(KERNELWEB_DATA=folder, DJANGO_SETTINGS_MODULE="kernelweb.settings")
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=True)


def _measure(args: argparse.Namespace) -> dict[str, Any]:
    from search import workers

    width = IDEAS * BRANCHES
    with _endpoint(0) as instant, _endpoint(args.reply_s) as slow, workers.working(adopt=None) as local:
        local.add_runner(import_module("tests.support.runner").ScriptedRunner())
        _search(instant, rounds=1)  # imports, and the admission
        small, small_s = _search(instant, rounds=-(-args.small // width))
        large, large_s = _search(instant, rounds=-(-args.large // width))
        _, slow_s = _search(slow, rounds=1)
    rates = small / small_s, large / large_s
    cost_ratio, replies_waited = rates[0] / rates[1], slow_s / args.reply_s
    met = (
        min(rates) >= MIN_BRANCHES_PER_S
        and cost_ratio <= MAX_COST_RATIO
        and replies_waited <= MAX_REPLIES_WAITED
    )
    return {
        "small_branches": small,
        "small_branches_per_s": round(rates[0], 1),
        "large_branches": large,
        "large_branches_per_s": round(rates[1], 1),
        "cost_ratio": round(cost_ratio, 2),
        "slow_round_s": round(slow_s, 1),
        "replies_waited": round(replies_waited, 2),
        "targets_met": met,
    }


def _search(url: str, rounds: int) -> tuple[int, float]:
    """The branches of a whole run, each written, screened and ranked, and the seconds that it took."""
    from search import engine
    from search.models import Run, RunSettings, RunState

    os.environ["OPENAI_BASE_URL"] = url
    settings = RunSettings(
        proposer="openai",
        code_models=["fake-model"],
        rounds=rounds,
        ideas=IDEAS,
        branches=BRANCHES,
        use_bank=False,
    )
    started = time.perf_counter()
    run = engine.launch(engine.find_operator("softmax"), settings)
    while run.active:
        time.sleep(0.1)
        run = Run.objects.get(pk=run.pk)
    elapsed_s = time.perf_counter() - started
    passed = run.branches.filter(status="ok").count()
    if run.state != RunState.FINISHED or passed != rounds * IDEAS * BRANCHES:
        raise SystemExit(f"the run is {run.state}, with {passed} kernels judged: {run.reason}")
    return passed, elapsed_s


@contextmanager
def _endpoint(reply_s: float) -> Iterator[str]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(reply_s, theirs), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.terminate()


def _serve(reply_s: float, parent: Connection) -> None:
    scripted_reply = import_module("tests.support.model").scripted_reply

    def answer(prompt: str) -> str:
        time.sleep(reply_s)
        return str(scripted_reply(prompt, failing=False))

    with import_module("tests.support.endpoint").FakeEndpoint(answer) as endpoint:
        parent.send(endpoint.url)
        parent.recv()


if __name__ == "__main__":
    sys.exit(main())
