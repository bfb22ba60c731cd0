import re
from html import unescape
from symtable import symtable

import pytest

from gpu_runner.contracts import Flag, Timing
from search import accounts, review
from search.engine.runners import register
from search.errors import Refused
from search.review import State
from search.views.charts import distributions
from search.views.review import parse_sizes
from search.views.source import diff, highlighted
from tests.support.pages import text_of, url
from tests.support.runner import ScriptedRunner
from tests.support.runs import finished_run, run_jobs


@pytest.fixture
def approved(run, owner):
    review.approve(run.best, user=owner, reason="Read it.")
    return run.best


def test_the_page_shows_the_timings_errors_sanitizer_and_profile(web, run):
    text = text_of(web.get(url("review", run.best_id)))
    for words in (
        "torch.compile 2.00 ms faster",
        "1.0e-7 1.0e-5 3.0e-7 2.0e-5 passed",
        "Sanitizer clean",
        "DRAM 61%",
    ):
        assert words in text


def test_calls_that_differ_by_a_percent_are_drawn_apart_however_slow_the_baseline(run):
    timings = [
        Timing(name="eager", time_ms=10, samples_ms=[10] * 19 + [50]),
        Timing(name="kernel", time_ms=1, samples_ms=[0.99, 1, 1.01]),
        Timing(name="incumbent", time_ms=0),
    ]
    ours, _, eager = distributions(run.best.result.verdict.model_copy(update={"timings": timings}))
    assert (ours.samples_at, eager.samples_at[-2:]) == ([10, 50, 90], [50, 100])
    assert (ours.median_at, eager.median_at) == (10, 100)


def test_a_flag_shows_wherever_a_kernel_is_put_forward_as_the_best(web, run):
    paths = [url("home"), url("reviews"), url("operators"), url("run", run.pk)]
    assert not any("Flagged" in text_of(web.get(path)) for path in paths)
    result = run.best.result
    result.data["flags"] = [Flag.BEATS_FLOOR]
    result.save()
    for path in paths:
        assert Flag.BEATS_FLOOR.meaning in text_of(web.get(path)), path


def test_an_approval_is_refused_if_a_newer_result_came_after_the_one_shown(web, run):
    shown = run.best.result_id
    web.post(url("measure_again", run.best_id))
    run_jobs()
    assert web.post(url("approve", run.best_id), {"reason": "Fine.", "result": shown}).status_code == 409
    assert review.standing_of(run.best).state is State.WAITING


def test_with_a_second_person_required_the_first_is_told_so(web, run, settings):
    settings.SECOND_APPROVER = True
    assert "second person" in web.post(url("approve", run.best_id), {"reason": "Fine."}).json()["message"]
    assert "A second person has to agree" in text_of(web.get(url("review", run.best_id)))
    web.force_login(accounts.create_user("ada", [accounts.Role.APPROVER]))
    assert web.post(url("approve", run.best_id), {"reason": "Agreed."}).json()["message"] == "Approved."


def test_a_stale_approval_says_why_and_one_action_checks_it_again(web, approved):
    upgraded = ScriptedRunner(torch="2.14.0")
    register("cpu", upgraded.environment)
    assert "1 approval is stale" in text_of(web.get(url("reviews")))
    assert "2.14.0" in text_of(web.get(url("review", approved.pk)))
    assert web.post(url("check_all_again")).json()["message"] == "Sent 1 check to the runners."
    run_jobs(upgraded)
    assert "stale" not in text_of(web.get(url("reviews")))


def test_a_measurement_says_why_it_gave_no_verdict(web, approved):
    upgraded = ScriptedRunner(torch="2.14.0", admission_status="too_large")
    register("cpu", upgraded.environment)
    web.post(url("check_again", approved.pk))
    run_jobs(upgraded)
    assert "gave no verdict. The operator was not admitted" in text_of(web.get(url("review", approved.pk)))


def test_a_further_shape_that_fails_is_not_held_against_the_kernel_or_counted_as_approved(web, approved):
    web.post(url("try_shapes", approved.pk), {"sizes": "dim=128"})
    assert "Waiting for a cpu runner" in text_of(web.get(url("review", approved.pk)))
    run_jobs(ScriptedRunner(admission_status="too_large"))
    text = text_of(web.get(url("review", approved.pk)))
    assert "dim=128 scripted: too_large" in text
    assert "gave no verdict" not in text
    assert "0 of 1 further shape approved" in text_of(web.get(url("reviews")))


def test_one_further_shape_can_be_revoked_by_itself(web, approved):
    web.post(url("try_shapes", approved.pk), {"sizes": "dim=128\r\n\r\ndim=256, batch_size=8\r\n"})
    run_jobs()
    web.post(url("approve_shapes", approved.pk), {"reason": "Both pass."})
    web.post(url("revoke", approved.pk), {"reason": "Unused.", "shape": approved.shapes.earliest("pk").pk})
    standing = review.standing_of(approved)
    assert [each.state for each in (standing.own, *standing.further)] == [
        State.APPROVED,
        State.REVOKED,
        State.APPROVED,
    ]


def test_only_an_approved_kernel_downloads_as_a_package_but_any_as_a_file(web, run):
    refusal = web.get(url("download", run.best_id, "package"))
    assert (refusal.status_code, "approved" in text_of(refusal)) == (409, True)
    assert web.get(url("download", run.best_id, "source")).content.decode() == run.best.kernel.source


def test_the_usage_example_needs_only_a_model_and_its_inputs_and_turns_gradients_off(web, approved):
    example = unescape(
        re.findall('id="usage">(.*?)</pre>', web.get(url("review", approved.pk)).text, re.S)[0]
    )
    names = symtable(example, "usage", "exec").get_symbols()
    free = {name.get_name() for name in names if not (name.is_imported() or name.is_assigned())}
    assert (free, "torch.no_grad()" in example) == ({"model", "inputs"}, True)


def test_the_evidence_downloads_as_an_attachment(web, approved):
    response = web.get(url("download", approved.pk, "report"))
    assert response["Content-Disposition"].startswith("attachment")
    assert approved.kernel.hash in response.content.decode()


def test_any_two_kernels_can_be_compared(web, run):
    other = finished_run(overrides={"dim": "64"}, rounds=1).branches.get(number=2)
    response = web.get(url("diff", run.best_id), {"run": other.run_id, "number": 2})
    assert response.context["old"] == other
    assert "their times do not compare" in text_of(response)
    assert "no such kernel" in text_of(
        web.get(url("diff", run.best_id), {"run": other.run_id, "number": 999})
    )


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("M=1, N = 2\n\n K=3;", [{"M": "1", "N": "2"}, {"K": "3"}]),
        ("kernel=(3, 3) stride=2", [{"kernel": "(3, 3)", "stride": "2"}]),
    ],
)
def test_sizes_are_read_as_people_type_them(text, sizes):
    assert parse_sizes(text) == sizes


@pytest.mark.parametrize("text", ["M=1\n512", "M=1\nM=", "M=1\n=3", "M=1\n2M=3"])
def test_a_line_that_is_not_sizes_is_named(text):
    with pytest.raises(Refused, match="Line 2"):
        parse_sizes(text)


def test_a_diff_numbers_both_sides_and_leaves_out_distant_lines():
    old = [f"int v{number};" for number in range(20)]
    changes = diff("\n".join(old), "\n".join([*old[:10], "int a;", "int b;", *old[11:]]), "cpu")
    ((before, changed, after),) = changes.hunks
    assert ([line.number for line in changed.old], [line.number for line in changed.new]) == ([11], [11, 12])
    assert (before.old[0].number, after.new[-1].number, changes.added, changes.removed) == (8, 15, 2, 1)


@pytest.mark.parametrize("source", ["", "\n\n/* a\nb */\n\n", "a\r\nb\rc\x0c\u2028d", '"open\n' + "x" * 5000])
def test_highlighting_keeps_the_lines_that_a_compiler_counts(source):
    lines = source.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").count("\n") + 1
    assert len(highlighted(source, "cuda")) == lines
