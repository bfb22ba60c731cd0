import pytest

from search import engine, evidence
from tests.support import runs
from tests.support.kernels import kernel
from tests.support.known_run import known_run

pytestmark = pytest.mark.django_db


def figures(rows):
    names = ("name", "ideas", "branches", "passed", "improved", "tokens", "cost_usd")
    return [tuple(getattr(row, name) for name in names) for row in rows]


def test_each_model_is_credited_with_what_it_wrote_and_spent():
    found = evidence.run_yield(known_run()).models
    assert figures(found) == [
        ("big", 0, 2, 2, 2, 300, 0.5),
        ("small", 0, 2, 1, 0, 30, None),
        ("planner", 2, 0, 0, 0, 1001, 0.5),
    ]
    assert (found[0].best_speedup, found[2].best_speedup) == (2.0, None)


def test_categories_share_the_call_that_gave_their_ideas():
    assert figures(evidence.run_yield(known_run()).categories) == [
        ("memory", 1, 2, 2, 1, 501 + 110, None),
        ("compute", 1, 2, 1, 1, 500 + 220, 0.625),
    ]


def test_a_kernel_under_another_improves_only_by_beating_it():
    run = known_run()
    engine.submit_kernel(run, kernel(1.5), parent=run.best, text="Slower than its parent.")
    engine.submit_kernel(run, kernel(0.5), parent=run.best, text="Faster than its parent.")
    people = evidence.run_yield(runs.drive(run)).models[0]
    assert figures([people]) == [("person", 2, 2, 2, 1, 0, 0)]
    assert "no model" in people.label


def test_both_tables_add_up_to_the_run_with_useless_replies_and_repairs():
    run = runs.admitted_run()
    engine.answer_prompt(engine.open_prompts().get(), "?")
    run = runs.drive(run)
    found = evidence.run_yield(run)
    for rows in (found.models, found.categories):
        assert sum(row.tokens for row in rows) == run.tokens
        assert sum(row.branches for row in rows) == run.branch_count
        assert sum(row.calls for row in rows) == run.exchanges.count()
        assert all(row.tokens_estimated for row in rows)
