import pytest

from search import engine
from search.models import Branch, BranchStatus
from search.views.failures import failures_of
from search.views.story import story_of
from tests.support.kernels import fenced, kernel
from tests.support.model import ideas_reply
from tests.support.pages import text_of, url
from tests.support.runs import admitted_run, finished_run, launch, run_jobs


@pytest.fixture
def line(db):
    """Three rounds of one idea: 2×, then a failure repaired to 1×, then 4×."""
    run = admitted_run(strategy="sequential", rounds=3)
    for number, kernels in enumerate(
        [[kernel(1.0)], [kernel(status="wrong"), kernel(2.0)], [kernel(0.5)]], 1
    ):
        for reply in [ideas_reply(1, number), *map(fenced, kernels)]:
            engine.answer_prompt(engine.open_prompts(run).get(), reply, tokens_in=90, tokens_out=10)
            while run_jobs():
                pass
    run.refresh_from_db()
    return run


def listed(web, run, **query):
    return [branch.number for branch in web.get(url("run_table", run.pk), query).context["page"]]


def test_the_tree_hangs_a_repair_under_its_failure_and_an_idea_under_its_seed(web, line):
    tree = web.get(url("tree_data", line.pk)).json()
    by_id = {node["id"]: node for node in tree["nodes"]}
    path, node = [], by_id[tree["best"]]
    while node:
        path.append((node["round"], node.get("speedup") or node.get("label", "idea")))
        node = by_id.get(node["parent"])
    assert path == [(3, 4.0), (3, "idea"), (2, 1.0), (2, "wrong"), (2, "idea"), (1, 2.0), (1, "idea")]
    assert tree["number"] == line.last_event


def test_the_story_gives_each_steps_gain_and_counts_the_failures_on_the_way(web, line):
    assert [(step.gain, step.failures) for step in story_of(line.best)] == [(2, 0), (0.5, 1), (4, 0)]
    text = text_of(web.get(url("run_story", line.pk)))
    assert "+100% on PyTorch" in text
    assert "−50% on the step before" in text


def test_a_steps_gain_agrees_with_the_times_when_the_baseline_wavered(line):
    line.branches.filter(pk=line.best_id).update(speedup=0.9)
    assert story_of(line.best)[-1].gain == 4


def test_the_charts_hold_the_best_so_far_with_the_baselines_and_the_floor(web, line):
    rounds, tokens, _ = (chart.data for chart in web.get(url("run_progress", line.pk)).context["charts"])
    assert (rounds["x"], rounds["series"][0]["values"]) == ([1, 2, 3], [2, 2, 4])
    assert (tokens["x"], tokens["series"][0]["values"]) == ([200, 700], [2, 4])
    marks = {mark["label"]: mark["value"] for mark in rounds["marks"]}
    assert marks == {"eager": pytest.approx(2 / 3), "torch.compile": 1, "floor": 8}


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ({}, [4, 1, 3, 2]),
        ({"sort": "-time"}, [3, 1, 4, 2]),
        ({"sort": "number", "show": "faster"}, [1, 4]),
        ({"show": "failed"}, [2]),
        ({"q": "DESIGN d2x0"}, [3, 2]),
        ({"q": "#3"}, [3]),
        ({"q": "%"}, []),
        ({"sort": "kernel__source", "show": "x", "page": "9", "q": "\0"}, [4, 1, 3, 2]),
    ],
)
def test_the_table_sorts_filters_and_searches(web, line, query, numbers):
    assert listed(web, line, **query) == numbers


def test_a_node_shows_its_idea_diff_verdict_prompt_and_reply(web, line):
    repair = line.branches.get(number=3)
    response = web.get(url("node", line.pk, f"b{repair.pk}"))
    assert (response.context["before"].number, response.context["diff"].added) == (2, 1)
    for words in ("Try design d2x0", "repairs kernel 2", "1.00×", "Your task: repair", "Here is the kernel."):
        assert words in text_of(response)


def test_a_node_of_another_run_is_not_shown(web, line):
    assert web.get(url("node", launch().pk, f"b{line.best_id}")).status_code == 404


def test_failures_that_differ_only_in_names_and_numbers_have_one_cause(run):
    messages = [
        (BranchStatus.COMPILE_ERROR, 'kernel.cu(12): error: identifier "lane" is undefined\n  x = lane;'),
        (BranchStatus.COMPILE_ERROR, 'warning: unused\nkernel.cu(7): error: identifier "tid" is undefined'),
        (BranchStatus.COMPILE_ERROR, "kernel.cpp:3:1: error: expected ‘;’ before ‘}’ token"),
        (BranchStatus.WRONG, "on offset, out[3, 7] is nan where 1.5e-05 is expected"),
        (BranchStatus.WRONG, "on offset, out[0] is 0.25 where 3 is expected. So small an error is rounding."),
        (BranchStatus.WRONG, "on offset, out[1] is -1.0 where 2.5 is expected"),
        (BranchStatus.WRONG, "on large, out[0] is inf where 1 is expected"),
    ]
    run.branches.update(status=BranchStatus.OK)
    for number, (status, message) in enumerate(messages, 1):
        Branch.objects.filter(run=run, number=number).update(status=status, message=message)
    causes = failures_of(run).causes
    assert [[number for _, number in cause.kernels] for cause in causes] == [[4, 5, 6], [1, 2], [3], [7]]
    assert causes[1].example == 'identifier "lane" is undefined'


def test_a_run_says_what_it_is_waiting_for(web):
    assert "Waiting for a cuda runner; none is online." in text_of(
        web.get(url("run", launch(target="cuda").pk))
    )
    assert "1 cuda job waits for a runner" in text_of(web.get(url("runners")))
    assert "Answer in the browser" in text_of(web.get(url("run", admitted_run().pk)))


def test_a_run_with_no_model_says_so_and_if_it_found_nothing_how_to_connect_one(web):
    found, empty = (
        text_of(web.get(url("run", finished_run(name, proposer="bank").pk)))
        for name in ("softmax", "fused_mlp")
    )
    assert "No model is involved" in found
    assert "OPENAI_BASE_URL" in empty


def test_estimated_tokens_are_marked(web, run, line):
    assert "Tokens, estimated ≈" in text_of(web.get(url("run", run.pk)))
    assert "Tokens 700" in text_of(web.get(url("run", line.pk)))


def test_the_list_of_runs_filters_and_searches(web, run):
    live = launch("layernorm")
    for query, expected in (({"show": "live"}, [live]), ({"q": "SOFT"}, [run]), ({}, [live, run])):
        assert list(web.get(url("runs"), query).context["page"]) == expected
