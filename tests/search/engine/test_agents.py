import pytest

from search import engine
from search.engine import advancing, results
from search.errors import Conflict, Refused
from tests.support.model import ideas_reply
from tests.support.runs import admitted_run, answer_prompts, run_jobs

pytestmark = pytest.mark.django_db
IDEAS = ideas_reply(2, 1)


def test_a_prompt_is_claimed_by_one_agent_at_a_time():
    admitted_run()
    claimed = engine.claim_prompt(by="first")

    assert engine.claim_prompt(by="second") is None
    for attempt in (
        lambda: engine.claim_prompt(claimed, by="second"),
        lambda: engine.answer_prompt(claimed, IDEAS),
    ):
        with pytest.raises(Conflict, match="first has claimed"):
            attempt()
    assert engine.answer_prompt(claimed, IDEAS, attempt=claimed.attempt).state == "used"


def test_a_released_claim_can_no_longer_answer():
    admitted_run()
    claimed = engine.claim_prompt(by="first")
    engine.release_prompt(claimed)

    with pytest.raises(Conflict, match="has ended"):
        engine.answer_prompt(claimed, IDEAS, attempt=claimed.attempt)
    assert engine.claim_prompt(by="second") == claimed


def test_a_claim_does_not_expire(settings):
    settings.LEASE_S = 0
    admitted_run()
    claimed = engine.claim_prompt(by="slow")
    engine.sweep()

    assert engine.open_prompts().get().attempt == claimed.attempt


def test_a_prompt_is_answered_once():
    run = admitted_run()
    prompt = engine.open_prompts().get()
    engine.answer_prompt(prompt, IDEAS)

    with pytest.raises(Conflict, match="not open"):
        engine.answer_prompt(prompt, IDEAS)
    assert run.ideas.count() == 2


def test_a_useless_reply_is_kept_and_the_prompt_is_asked_again_with_the_cause():
    admitted_run()
    failed = engine.answer_prompt(engine.open_prompts().get(), "Let me think\0 about \ud800 that.")

    assert (failed.state, failed.reply) == ("failed", "Let me think about ? that.")
    assert engine.open_prompts().get().prompt.endswith(failed.error)


def test_counts_that_an_agent_leaves_out_are_estimated_and_say_so():
    counted, guessed = admitted_run(), admitted_run()
    engine.answer_prompt(
        engine.open_prompts(counted).get(), IDEAS, model="gpt-4o", tokens_in=900, tokens_out=100
    )
    engine.answer_prompt(engine.open_prompts(guessed).get(), IDEAS)
    counted.refresh_from_db()
    guessed.refresh_from_db()

    assert (counted.tokens, counted.tokens_estimated, counted.cost_unknown) == (1000, False, False)
    assert guessed.tokens > 1000 and guessed.tokens_estimated and guessed.cost_unknown


@pytest.mark.parametrize(
    "bad", [{"reply": " "}, {"tokens_in": -1}, {"tokens_out": 10**400}, {"cost_usd": float("nan")}]
)
def test_a_bad_answer_leaves_the_prompt_open(bad):
    admitted_run()
    with pytest.raises(Refused):
        engine.answer_prompt(engine.open_prompts().get(), **{"reply": IDEAS} | bad)

    assert engine.open_prompts().get().reply == ""


def test_an_endpoints_prompts_are_not_for_agents(endpoint):
    run = admitted_run(proposer="openai")

    assert not engine.open_prompts().exists()
    with pytest.raises(Conflict):
        engine.answer_prompt(run.exchanges.get(), IDEAS)


def test_a_command_does_not_leave_between_a_verdict_and_the_step_that_follows(monkeypatch):
    run = admitted_run(rounds=1, ideas=1, branches=1)
    monkeypatch.setattr(results, "advance_unless_queued", lambda run_id: None)
    while answer_prompts() + run_jobs():
        advancing.has_work_here(run, agents_too=False)

    run.refresh_from_db()
    assert run.state == "finished"
