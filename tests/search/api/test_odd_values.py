"""Schemathesis seldom guesses a real id or name, so here each field of a good request is spoilt in turn."""

from django.db import transaction

from search import accounts, engine, review
from search.library import builtin_sources
from tests.support import runs
from tests.support.kernels import kernel
from tests.support.known_run import known_run

TEXTS = ["", " ", "x" * 5000, "\u202e\x1b\n", "../..", "{{ 1 }} %s", "(" * 300, "1e999", "9" * 5000]
ODD = {str: TEXTS, int: [0, 1, 2**31, 2**53], float: [5e-324, 1e308]}


def spoilt(value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: odd} for odd in spoilt(inner))
        yield value | {"self": "1"}
    elif isinstance(value, list):
        yield from ([odd, *value[1:]] for odd in spoilt(value[0]))
        yield []
    else:
        yield from ODD[type(value)]


def good_requests():
    run = known_run()
    review.approve(run.best, user=accounts.owner(), reason="Fast.")
    runs.admitted_run()
    prompt, branch, idea = engine.open_prompts().get().pk, run.best_id, run.best.idea_id
    settings = {"proposer": "agent", "overrides": {"dim": "8"}, "code_models": ["m"], "max_wall_s": 9.0}
    arms = [{"name": "a", "changes": {"ideas": 2, "strategy": "sequential"}}, {"name": "b"}]
    return {
        "/runs": {"operator": "softmax", "name": "n", "settings": settings},
        "/runs/estimate": {"operator": "softmax", "settings": settings | {"max_gpu_s": 9.0}},
        "/operators": {"name": "mine", "source": builtin_sources()["softmax"]},
        "/experiments": {"name": "e", "operators": ["softmax"], "arms": arms, "repeats": 1},
        f"/runs/{run.pk}/resume": {"rounds": 2, "max_gpu_s": 9.0, "max_wall_s": 9.0},
        f"/runs/{run.pk}/ideas": {"text": "Unroll.", "parent_id": branch, "bank_kernel": ""},
        f"/runs/{run.pk}/kernels": {"source": kernel(0.3), "text": "Mine.", "idea_id": idea},
        f"/prompts/{prompt}/answer": {"reply": "1. Tile it.", "model": "m", "tokens_in": 1, "cost_usd": 1.0},
        f"/branches/{branch}/shapes": {"sizes": [{"dim": "8"}]},
        f"/branches/{branch}/revoke": {"reason": "No."},
    }


def test_an_odd_value_is_taken_or_refused_and_never_breaks_the_server(api):
    for path, good in good_requests().items():
        for body in (good, *spoilt(good)):
            with transaction.atomic():
                response = api.client.post(f"/api/v1{path}", body, content_type="application/json")
                transaction.set_rollback(True)
            assert response.status_code in ((200,) if body is good else (200, 404, 409, 422)), (path, body)
