"""How fast the tree shows and pans in Chromium, and how soon a verdict reaches it.

    python benchmarks/tree.py --nodes 5000 --json

The run is synthetic, in a temporary database. Nothing is folded, so every node is laid out.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from typing import TYPE_CHECKING

import django
from django.core.management import call_command
from playwright.sync_api import Page

from tests.support.browser import PageServer, chromium

if TYPE_CHECKING:
    from search.models import Run

IDEAS_A_ROUND = 20
KERNELS_AN_IDEA = 4
SEEDS = 3
LOADS = 5
VERDICTS = 20
PAN_S = 2
VIEWPORT = (1440, 900)

_EXPOSE = "async () => { window.view = (await import('/static/js/tree/page.js')).view; }"
_SHOWN = "() => performance.getEntriesByName('tree-shown')[0]?.startTime"
# Scrolls to and fro, once a frame, and counts the frames.
_PAN = """(seconds) => new Promise((resolve) => {
  let frames = 0, start;
  requestAnimationFrame(function step(now) {
    start ??= now;
    if (now - start >= 1000 * seconds) return resolve(frames / ((now - start) / 1000));
    const angle = frames++ / 15;
    const deltas = { deltaX: 6 * Math.cos(angle), deltaY: 6 * Math.cos(2 * angle) };
    view.canvas.dispatchEvent(new WheelEvent("wheel", deltas));
    requestAnimationFrame(step);
  });
})"""
# Resolves with the clock in the first frame after the tree was laid out with the new speed-up.
_WATCH = """([id, speedup]) => {
  const before = view.layout;
  window.seen = new Promise((resolve) => requestAnimationFrame(function look() {
    if (view.model.nodes.get(id).speedup === speedup && view.layout !== before) resolve(Date.now());
    else requestAnimationFrame(look);
  }));
}"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=5000, help="ideas and kernels (default: %(default)s)")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as data:
        _set_up_django(data)
        figures = measure(grow(args.nodes))
    print(
        json.dumps(figures)
        if args.json
        else "\n".join(f"{name:22}{value}" for name, value in figures.items())
    )


def _set_up_django(data: str) -> None:
    for name in [name for name in os.environ if name.startswith(("KERNELWEB_", "OPENAI_"))]:
        del os.environ[name]
    os.environ.update(
        KERNELWEB_DATA=data, DJANGO_SETTINGS_MODULE="kernelweb.settings", DJANGO_ALLOW_ASYNC_UNSAFE="1"
    )
    django.setup()
    call_command("migrate", verbosity=0)


def grow(nodes: int) -> "Run":
    """Rounds of ideas with their kernels. A quarter fail, and the best few so far seed the next round."""
    from search import engine
    from search.models import Branch, Category, Idea, Round, Run, RunSettings

    draw = random.Random(0)
    ideas = max(1, nodes // (1 + KERNELS_AN_IDEA))
    rounds = -(-ideas // IDEAS_A_ROUND)
    settings = RunSettings(proposer="agent", rounds=min(rounds, 1000)).model_dump(mode="json")
    run = Run.objects.create(
        name="Synthetic", operator=engine.find_operator("softmax"), settings_data=settings, state="finished"
    )
    words = run.operator.source.split()
    seeds: list[Branch] = []
    for number in range(1, rounds + 1):
        place = {"run": run, "round": Round.objects.create(run=run, number=number, state="closed")}
        written = Idea.objects.bulk_create(
            Idea(
                number=each,
                key=str(each),
                parent=draw.choice(seeds) if seeds else None,
                text=" ".join(draw.choices(words, k=25)),
                category=draw.choice(Category.values),
                **place,
            )
            for each in range(run.idea_count + 1, min(ideas, run.idea_count + IDEAS_A_ROUND) + 1)
        )
        branches = []
        for each, idea in enumerate(written * KERNELS_AN_IDEA, run.branch_count + 1):
            speedup = None if draw.random() < 0.25 else draw.uniform(0.4, 1) * (1 + 2 * number / rounds)
            status = "ok" if speedup else "wrong"
            branches.append(
                Branch(
                    idea=idea,
                    number=each,
                    key=str(each),
                    state="done",
                    status=status,
                    speedup=speedup,
                    **place,
                )
            )
        seeds = sorted(
            [*seeds, *Branch.objects.bulk_create(branches)], key=lambda branch: -(branch.speedup or 0)
        )[:SEEDS]
        run.idea_count += len(written)
        run.branch_count += len(branches)
    run.best, run.round_number = seeds[0], rounds
    run.save()
    return run


def measure(run: "Run") -> dict[str, float]:
    from search import accounts

    with PageServer({}) as server, chromium() as browser:
        shown_s = []
        for load in range(LOADS):
            # Each load is in a new context, so with an empty cache.
            context = browser.new_context(
                base_url=server.url, viewport={"width": VIEWPORT[0], "height": VIEWPORT[1]}
            )
            context.request.get(accounts.owner_login_path())
            page = context.new_page()
            page.goto(f"/runs/{run.pk}/?fold=no")
            shown_s.append(page.wait_for_function(_SHOWN, timeout=120_000).json_value() / 1000)
            if load < LOADS - 1:
                context.close()
        page.evaluate(_EXPOSE)
        verdict_ms = _verdict_delays_ms(page, run)
        pan_fps = {
            zoom: _pan_fps(page, keys) for zoom, keys in (("reading", ""), ("dense", "---"), ("whole", "f"))
        }
        return {
            "nodes": page.evaluate("() => view.layout.boxOf.size - 1"),
            "shown_s": round(statistics.median(shown_s), 3),
            "shown_worst_s": round(max(shown_s), 3),
            "pan_fps": min(pan_fps.values()),
            **{f"pan_{zoom}_fps": fps for zoom, fps in pan_fps.items()},
            "verdict_ms": round(statistics.median(verdict_ms)),
            "verdict_worst_ms": round(max(verdict_ms)),
        }


def _pan_fps(page: Page, keys: str) -> float:
    for key in keys:
        page.keyboard.press(key)
    return round(float(page.evaluate(_PAN, PAN_S)), 1)


def _verdict_delays_ms(page: Page, run: "Run") -> list[float]:
    """From the start of the transaction that changes a branch, to the frame that shows it."""
    from search.engine.edit import editing

    delays = []
    draw = random.Random(0)
    for branch in run.branches.order_by("-pk")[:VERDICTS]:
        page.evaluate(_WATCH, [f"b{branch.pk}", 0.125])
        time.sleep(draw.uniform(0.2, 0.3))  # out of step with the server's poll
        started = time.time()
        with editing(run.pk) as edit:
            edit.update(branch, status="ok", speedup=0.125)
        delays.append(page.evaluate("() => seen") - 1000 * started)
    return delays


if __name__ == "__main__":
    main()
