"""A run small enough to work its evidence out by hand. The scripted baseline takes 2 ms."""

import json

from search import engine
from tests.support import runs
from tests.support.kernels import fenced, kernel

IDEAS = [
    {"category": "memory", "idea": "Read each row once, with wide loads."},
    {"category": "compute", "idea": "Use a polynomial for the exponential."},
]


def known_run():
    """Memory: 1 ms by `big`, 4 ms by `small`. Compute: 1.6 ms by `big`, wrong by `small`."""
    run = runs.admitted_run(rounds=1, repairs=0)
    _answer(run, json.dumps(IDEAS), "planner", 1001, 0.5)
    _answer(run, fenced(kernel(1.0)), "big", 100, 0.25)
    _answer(run, fenced(kernel(4.0)), "small", 10, None)
    _answer(run, fenced(kernel(1.6)), "big", 200, 0.25)
    _answer(run, fenced(kernel(0.1, "wrong")), "small", 20, 0.125)
    return runs.drive(run)


def _answer(run, reply, model, tokens, cost_usd):
    prompt = engine.open_prompts(run).first()
    engine.answer_prompt(prompt, reply, model=model, tokens_in=tokens - 1, tokens_out=1, cost_usd=cost_usd)
