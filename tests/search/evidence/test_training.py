import json

import pytest

from search import engine, evidence
from search.errors import Refused
from search.evidence import batches
from tests.support import runs
from tests.support.kernels import fenced, kernel
from tests.support.known_run import IDEAS, known_run

pytestmark = pytest.mark.django_db


def lines(**wanted):
    return [json.loads(line) for line in evidence.training_lines(evidence.TrainingFilter(**wanted))]


def test_a_chat_example_is_the_exact_prompt_and_reply_with_its_outcome():
    run = known_run()
    ideas, fast, *others = lines()
    exchange = run.best.exchange
    assert fast["messages"] == [
        {"role": "system", "content": exchange.system},
        {"role": "user", "content": exchange.prompt},
        {"role": "assistant", "content": fenced(kernel(1.0))},
    ]
    assert (fast["version"], fast["model"], fast["outcome"]["speedup"]) == (1, "big", 2.0)
    assert (fast["run"]["device"], fast["run"]["measured_elsewhere"]) == ("Scripted CPU", False)
    assert [idea["text"] for idea in ideas["ideas"]] == [idea["idea"] for idea in IDEAS]
    assert ideas["outcome"] == fast["outcome"]
    assert [line["outcome"]["status"] for line in others] == ["ok", "ok", "wrong"]


def test_filters_pick_by_run_status_and_speedup():
    run, other = known_run(), runs.finished_run(rounds=1)

    def picked(**wanted):
        return [line["outcome"]["branch"] for line in lines(format="records", runs=[run.pk], **wanted)]

    assert picked() == [1, 2, 3, 4]
    assert picked(statuses=["wrong"]) == [4]
    assert picked(min_speedup=1.2) == [1, 3]
    assert [line["kind"] for line in lines(runs=[run.pk], min_speedup=1.5)] == ["ideas", "code"]
    assert lines(min_speedup=100) == []
    assert {line["run"]["uid"] for line in lines()} == {str(run.uid), str(other.uid)}


def test_a_pair_puts_a_passing_kernel_over_a_failed_or_slower_one_of_the_same_idea():
    known_run()
    pairs = [(line["chosen"][0]["content"], line["rejected"][0]["content"]) for line in lines(format="pairs")]
    assert pairs == [
        (fenced(kernel(1.0)), fenced(kernel(4.0))),
        (fenced(kernel(1.6)), fenced(kernel(0.1, "wrong"))),
    ]
    assert len(lines(format="pairs", min_speedup=1.5)) == 1


def test_noise_a_repeat_and_a_runners_fault_make_no_pair():
    run = runs.admitted_run(rounds=1, ideas=1, branches=4, repairs=0)
    runs.answer_prompts()
    sources = [kernel(1.0), kernel(1.02), kernel(1.0), kernel(9.0, "runner_error")]
    for prompt, source in zip(engine.open_prompts(), sources, strict=True):
        engine.answer_prompt(prompt, fenced(source))
    assert runs.drive(run).best
    assert lines(format="pairs") == []


def test_a_record_holds_the_idea_the_kernel_its_verdict_and_its_exchanges():
    run = known_run()
    record = lines(format="records")[0]
    assert (record["source"], record["idea"]["category"]) == (run.best.kernel.source, "memory")
    assert (record["verdict"]["stage"], record["verdict"]["time_ms"]) == ("confirm", 1.0)
    assert [exchange["tokens_in"] for exchange in record["exchanges"]] == [99]


def test_rows_are_read_only_as_lines_are_taken(monkeypatch):
    run = known_run()
    whole = lines()
    monkeypatch.setattr(batches, "BATCH_ROWS", 2)
    assert lines() == whole
    stream = evidence.training_lines(evidence.TrainingFilter())
    next(stream)
    run.exchanges.update(model="changed since")
    assert json.loads(list(stream)[-1])["model"] == "changed since"


def test_an_unknown_run_is_refused_before_the_first_line():
    with pytest.raises(Refused, match="no run 404"):
        evidence.training_lines(evidence.TrainingFilter(runs=[404]))
