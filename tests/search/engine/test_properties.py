"""Whatever order things happen in, a run ends, within its budget, with a consistent tree."""

import random
from contextlib import suppress

import pytest

from search import engine
from search.engine import results
from search.engine.delivery import message_for
from search.errors import Refused
from search.models import Branch, Exchange, Job, Run, RunState
from search.models.choices import OPEN_BRANCH_STATES, OPEN_JOB_STATES
from tests.support.kernels import fenced, kernel
from tests.support.model import ideas_reply
from tests.support.runner import ScriptedRunner
from tests.support.runs import launch

pytestmark = pytest.mark.django_db
MAX_STEPS = 1500


class World:
    def __init__(self, seed, folder):
        self.random, self.folder = random.Random(seed), folder
        self.runner = ScriptedRunner(elapsed_s=0.4)
        self.delivered = []
        self.interventions = 6
        pick = self.random.choice
        self.run = launch(
            proposer=pick(["agent"] * 5 + ["bank"]),
            strategy=pick(["branching", "branching", "sequential", "best-of-n"]),
            transport=pick(["broker", "broker", "files"]),
            rounds=pick([1, 2, 3]),
            ideas=pick([1, 2]),
            branches=pick([1, 2]),
            repairs=pick([0, 1, 2]),
            max_reply_tokens=500,
            max_tokens=pick([None, None, 5_000, 20_000]),
            max_gpu_s=pick([None, None, 2, 5]),
        )

    def step(self):
        usual = (
            [self.reply] * 6 + [self.verdict] * 6 + [self.duplicate, self.lose_job, self.resume, engine.sweep]
        )
        rare = [self.pause, self.steer, self.steer, self.steer, self.cancel]
        if self.interventions and self.random.random() < 0.1:
            self.interventions -= 1
            usual = rare
        with suppress(Refused):
            self.random.choice(usual)()
        self.run = Run.objects.get(pk=self.run.pk)

    def any_of(self, rows):
        return self.random.choice(list(rows.order_by("id")) or [None])

    def any_kernel(self):
        status, confirm = self.random.choices(["ok", "wrong", "crashed", "runner_error"], [8, 2, 1, 1], k=2)
        return kernel(self.random.randint(5, 20) / 10, status, confirm)

    def reply(self):
        if prompt := self.any_of(engine.open_prompts()):
            text = (
                ideas_reply(2, self.random.randint(1, 4))
                if prompt.kind == "ideas"
                else fenced(self.any_kernel())
            )
            engine.answer_prompt(prompt, "No." if self.random.random() < 0.15 else text)

    def open_job(self):
        if self.run.settings.transport == "files":
            engine.export_jobs(self.folder)
        return self.any_of(Job.objects.filter(state__in=OPEN_JOB_STATES))

    def verdict(self):
        if job := self.open_job():
            self.delivered.append(self.runner.run(message_for(job)))
            engine.accept_result(self.delivered[-1])

    def lose_job(self):
        if job := self.open_job():
            self.delivered.append(self.runner.run(message_for(job)))  # and may turn up later
            results.lose(job, "lost")

    def duplicate(self):
        if self.delivered:
            with pytest.raises(results.Dropped):
                engine.accept_result(self.random.choice(self.delivered))

    def pause(self):
        engine.pause(self.run)

    def resume(self):
        if self.run.state in (RunState.PAUSED, RunState.CANCELLED):
            engine.resume(self.run)

    def cancel(self):
        if self.random.random() < 0.4:
            engine.cancel(self.run)

    def steer(self):
        node = self.any_of(self.run.branches.all())
        actions = [
            lambda: engine.add_idea(self.run, "An idea of my own.", parent=node),
            lambda: engine.submit_kernel(self.run, self.any_kernel(), parent=node),
        ]
        if node:
            actions += [lambda act=act: act(node) for act in (engine.pin, engine.prune, engine.search_on)]
        self.random.choice(actions)()


@pytest.mark.parametrize("seed", range(30))
def test_a_run_always_ends_within_its_budget_with_a_consistent_tree(seed, tmp_path):
    world = World(seed, tmp_path)
    for _ in range(MAX_STEPS):
        world.step()
        if world.run.ended and world.random.random() < 0.1:
            break
    run, settings = world.run, world.run.settings
    branches = list(Branch.objects.select_related("idea", "parent", "result"))
    exchanges = list(Exchange.objects.all())

    assert run.ended, run.waiting_for
    assert run.round_number <= settings.rounds
    assert (
        run.tokens
        == sum(each.tokens_in + each.tokens_out for each in exchanges)
        <= (settings.max_tokens or 1e9)
    )
    assert run.gpu_s == pytest.approx(sum(job.elapsed_s for job in run.jobs.all()))
    assert run.gpu_s <= (settings.max_gpu_s or 1e9) + 1e-6

    assert not [each for each in branches if each.state in OPEN_BRANCH_STATES]
    assert {each.state for each in exchanges} <= {"used", "failed", "cancelled"}
    assert not run.jobs.filter(state__in=OPEN_JOB_STATES).exists()
    assert not run.rounds.exclude(state="closed").exists()

    assert sorted(each.number for each in branches) == list(range(1, run.branch_count + 1))
    assert all(each.parent.idea == each.idea for each in branches if each.parent)
    assert all(each.repairs <= settings.repairs for each in branches)
    assert all(each.results.filter(stage="screen").count() <= 1 for each in branches)
    leaders = [each for each in branches if each.confirmed and not each.pruned]
    assert all(each.status == "ok" and each.result.confirmed for each in leaders)
    assert run.best == min(leaders, key=lambda each: (each.time_ms, each.pk), default=None)
    assert list(run.events.order_by("number").values_list("number", flat=True)) == list(
        range(1, run.last_event + 1)
    )
