import copy
import io
import json
import lzma
import uuid

import pytest
from django.apps import apps
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_runner.plan import kernel_hash
from search import accounts, engine, evidence, review
from search.errors import Conflict, Refused
from search.evidence.run_file import importing, reading
from search.library import builtin_sources
from search.models import Approval, BenchmarkResult, Job, Kernel, Provenance, Run, RunState
from tests.support import runs
from tests.support.elsewhere import file_of, foreign_lines, lines_of
from tests.support.kernels import kernel

pytestmark = pytest.mark.django_db


@pytest.fixture
def run():
    return runs.finished_run()


def first(lines, kind, **having):
    return next(line for line in lines if line.get("type") == kind and having.items() <= line.items())


def row_counts():
    return {model: model.objects.count() for model in apps.get_app_config("search").get_models()}


def test_an_imported_run_exports_to_the_same_lines(run):
    engine.submit_kernel(run, kernel(0.4), parent=run.best)
    engine.add_idea(run, "Keep a row in registers: é, 行, \u2028.", parent=run.best)
    run = runs.drive(run)
    lines = foreign_lines(run)
    imported = evidence.import_run(file_of(lines))
    assert {line.get("type") for line in lines} >= {"round", "idea", "branch", "exchange", "kernel", "result"}
    assert lines_of(imported) == lines
    assert (imported.best.speedup, imported.branch_count, imported.round_number) == (5, run.branch_count, 2)
    assert evidence.run_yield(imported) == evidence.run_yield(run)


def test_what_is_imported_is_marked_as_measured_elsewhere_and_cannot_be_steered_or_approved(run):
    imported = evidence.import_run(file_of(foreign_lines(run)))
    assert imported.provenance == Provenance.IMPORTED
    assert imported.admission.elsewhere and not imported.admission.request_key
    assert {result.elsewhere for result in BenchmarkResult.objects.filter(branch__run=imported)} == {True}
    with pytest.raises(Conflict, match="elsewhere"):
        review.approve(imported.best, user=accounts.owner(), reason="fast")
    with pytest.raises(Conflict, match="elsewhere"):
        engine.add_idea(imported, "More.")


def test_a_local_run_never_uses_an_imported_admission_or_verdict():
    with transaction.atomic():
        lines = foreign_lines(runs.finished_run())
        transaction.set_rollback(True)
    local = runs.drive(engine.clone(evidence.import_run(file_of(lines))))
    assert not local.admission.elsewhere
    assert local.best and not local.branches.filter(result__elsewhere=True).exists()


@pytest.mark.parametrize("name", ["theirs", "softmax"])
def test_an_imported_operator_reaches_no_runner(run, name):
    lines = foreign_lines(run)
    lines[1]["operator"] = {"name": name, "source": builtin_sources()["softmax"] + "\nimport os\n"}
    imported = evidence.import_run(file_of(lines))
    for attempt in (
        lambda: engine.clone(imported),
        lambda: engine.request_admission(imported.operator, imported.settings),
        lambda: engine.measure(imported.best),
    ):
        with pytest.raises(Refused):
            attempt()
    assert not Job.objects.filter(operator=imported.operator).exists()
    assert engine.find_operator("softmax") == run.operator


def test_an_imported_operator_runs_once_someone_adds_it(run):
    lines = foreign_lines(run)
    lines[1]["operator"]["name"] = "theirs"
    imported = evidence.import_run(file_of(lines))
    engine.add_operator("theirs", imported.operator.source, user=accounts.owner())
    assert runs.drive(engine.clone(imported)).state == RunState.FINISHED


def test_an_approval_travels_as_a_comment_and_approves_nothing(run):
    review.comment(run.best, user=accounts.owner(), text="Reads once.")
    review.approve(run.best, user=accounts.owner(), reason="Checked.")
    imported = evidence.import_run(file_of(foreign_lines(run)))
    assert [(each.username, each.text) for each in imported.best.comments.all()] == [
        ("owner (elsewhere)", "Reads once."),
        ("owner (elsewhere)", "Approved where it was measured: Checked."),
    ]
    assert not Approval.objects.filter(branch__run=imported).exists()


def test_a_run_exported_in_mid_round_arrives_ended_with_no_open_work():
    run = runs.admitted_run()
    runs.answer_prompts()
    claim = engine.claim_prompt(by="an agent on host gpu-7")
    lines = foreign_lines(run)
    assert claim.attempt not in json.dumps(lines) and "gpu-7" not in json.dumps(lines)
    imported = evidence.import_run(file_of(lines))
    assert imported.state == RunState.CANCELLED
    assert set(imported.branches.values_list("state", flat=True)) == {"cancelled"}
    assert set(imported.exchanges.values_list("state", flat=True)) == {"used", "cancelled"}


def test_a_run_that_was_never_admitted_travels_too():
    assert evidence.import_run(file_of(foreign_lines(runs.launch()))).admission is None


def test_neither_the_key_nor_the_endpoints_address_is_in_any_export(endpoint):
    run = runs.finished_run(proposer="openai", rounds=1)
    exported = json.dumps(lines_of(run)).encode()
    for form in evidence.TrainingFormat:
        exported += b"".join(evidence.training_lines(evidence.TrainingFilter(format=form)))
    assert run.best and b"fake-model" in exported
    assert not [value for value in endpoint.variables.values() if value.encode() in exported]


def test_a_kernel_is_stored_under_the_hash_of_its_source_whatever_the_file_says(run):
    lines = foreign_lines(run)
    first(lines, "kernel").update(source=kernel(tag=99), hash=run.best.kernel.hash)
    evidence.import_run(file_of(lines))
    assert all(row.hash == kernel_hash(row.source) for row in Kernel.objects.all())
    assert Kernel.objects.filter(source=kernel(tag=99)).exists()


def test_a_run_is_not_imported_twice(run):
    with pytest.raises(Conflict, match=f"already here, as run {run.pk}"):
        evidence.import_run(file_of(lines_of(run)))


def test_a_file_unpacked_and_saved_on_windows_with_a_later_releases_fields_imports(run):
    lines = foreign_lines(run)
    lines[1] |= {"mood": "good", "reason": "a\0b \\u0000"}
    lines.insert(2, {"type": "something_new"})
    text = "\ufeff" + "\r\n".join(map(json.dumps, lines)) + "\r\n\r\n"
    imported = evidence.import_run(io.BytesIO(text.encode()))
    assert (imported.best.speedup, imported.reason) == (run.best.speedup, "a\ufffdb \\u0000")


DAMAGE = {
    "has version 2": lambda lines: lines[0].update(version=2),
    "cut short": lambda lines: lines.pop(),
    "goes on after its end": lambda lines: lines.append(lines[1]),
    "does not begin with its run": lambda lines: lines.pop(1),
    "holds the run twice": lambda lines: lines.insert(1, lines[1]),
    "refers to kernel 999": lambda lines: first(lines, "branch").update(kernel_id=999),
    "round number 1 twice": lambda lines: first(lines, "round", number=2).update(number=1),
    "hangs under itself": lambda lines: first(lines, "idea").update(parent_id=0),
    "itself a repeat": lambda lines: first(lines, "branch").update(duplicate_of_id=0),
    r"\(exchange\): tokens_in": lambda lines: first(lines, "exchange").update(tokens_in=10**30),
    "is not JSON": lambda lines: first(lines, "branch").update(speedup=float("nan")),
    "not those of its verdict": lambda lines: first(lines, "branch", confirmed=True).update(speedup=99),
    "has no confirmation": lambda lines: first(lines, "branch", confirmed=False).update(confirmed=True),
    "lacks its device": lambda lines: first(lines, "admission")["report"].update(signature=None),
    "KernelBench's format": lambda lines: lines[1]["operator"].update(source="x = 1"),
}


def test_a_damaged_file_is_refused_with_its_cause_and_nothing_is_imported(run):
    whole, before = foreign_lines(run), row_counts()
    for cause, damage in DAMAGE.items():
        lines = copy.deepcopy(whole)
        damage(lines)
        with pytest.raises(Refused, match=cause):
            evidence.import_run(file_of(lines))
    packed = file_of(whole).read()
    for cause, data in [
        ("not a KernelWeb run file", b""),
        ("not a KernelWeb run file", b"PK\x03\x04\xff"),
        ("not a KernelWeb run file", b"[" * 100_000),
        ("cut short", packed[: len(packed) // 2]),
        ("cut short", packed[:-4]),
        ("cannot be unpacked|not JSON", packed[:2000] + b"junk" + packed[2004:]),
    ]:
        with pytest.raises(Refused, match=cause):
            evidence.import_run(io.BytesIO(data))
    assert row_counts() == before


def test_a_failure_in_mid_import_leaves_nothing(run, monkeypatch):
    lines = foreign_lines(run)
    lines[1]["operator"]["name"] = "theirs"
    before = row_counts()

    def full_disk(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(importing._Import, "_link", full_disk)
    with pytest.raises(OSError, match="No space"):
        evidence.import_run(file_of(lines))
    assert row_counts() == before


@pytest.mark.parametrize("limit", ["MAX_RUN_FILE_BYTES", "MAX_UNPACKED_BYTES", "MAX_LINE_BYTES", "MAX_LINES"])
def test_a_file_past_a_limit_is_refused(limit, monkeypatch):
    header = json.dumps({"format": "kernelweb-run", "version": 1}).encode()
    bomb = lzma.compress(header + b"\n" + (b" " * 200 + b"\n") * 1000, preset=0)
    monkeypatch.setattr(reading, limit, 100)
    with pytest.raises(Refused, match="over the limit"):
        evidence.import_run(io.BytesIO(bomb))


def test_any_changed_field_either_imports_and_exports_again_or_is_refused():
    whole = foreign_lines(runs.finished_run(rounds=1, ideas=1))
    places = [(at, name) for at, line in enumerate(whole) for name in line]
    values = [
        None,
        True,
        -1,
        0,
        1,
        2**70,
        1e300,
        "",
        "x" * 300,
        "\ud800",
        [],
        [7],
        {},
        "0001-01-01T00:00:00Z",
    ]

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(places), st.sampled_from(values))
    def check(place, value):
        lines = [dict(line) for line in whole]
        lines[1]["uid"] = str(uuid.uuid4())
        lines[place[0]][place[1]] = value
        before = Run.objects.count()
        try:
            imported = evidence.import_run(file_of(lines))
        except Refused:
            assert Run.objects.count() == before
        else:
            assert lines_of(imported)[1]["uid"] == lines[1]["uid"]

    check()


def test_recorded_runs_are_imported_once_and_a_bad_one_is_passed_over(run, tmp_path, caplog):
    (tmp_path / "a.run.jsonl.xz").write_bytes(b"broken")
    (tmp_path / "b.run.jsonl.xz").write_bytes(file_of(foreign_lines(run)).read())
    (recorded,) = evidence.import_recorded(tmp_path)
    assert (recorded.provenance, recorded.admission.device) == (Provenance.RECORDED, "Scripted CPU")
    assert "a.run.jsonl.xz" in caplog.text
    assert evidence.import_recorded(tmp_path) == []


def test_the_runs_that_ship_open_whole_on_the_built_in_operator():
    runs = evidence.import_recorded()

    assert sorted((run.operator.name, run.branches.count()) for run in runs) == [
        ("conv2d", 4),
        ("conv2d", 32),
        ("conv2d_relu_maxpool", 32),
        ("layernorm", 32),
    ]
    assert {run.best.result.verdict.device for run in runs} == {"NVIDIA H200"}
    assert all(run.tokens_estimated and not run.settings.use_bank for run in runs)
    assert all(run.operator == engine.find_operator(run.operator.name) for run in runs)
