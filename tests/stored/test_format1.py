"""What the first release stored must open whole. Mend the code or add a migration, never the files."""

import json
import lzma

import pytest
from django.conf import global_settings

from kernelweb.database import backups
from search import accounts, engine, evidence, review
from search.models import Admission, BenchmarkResult, Run, RunState
from tests.stored.contents import contents
from tests.support import elsewhere, runs
from tests.support.pages import text_of
from tests.support.runner import ScriptedRunner

pytestmark = pytest.mark.django_db(transaction=True)

RUN_PAGES = ("", "tree.json", "table/", "story/", "progress/", "prompts/", "details/")


@pytest.fixture
def facts(format1, old_database):
    """Restoring migrates the old file, as opening it in a data folder does."""
    backups.restore(old_database)
    return json.loads((format1 / "facts.json").read_text())


def differences(old, new, place=""):
    """Where `new` lacks or has changed what `old` holds. It may hold more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key in old for found in differences(old[key], new.get(key, ...), f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return differences(dict(enumerate(old)), dict(enumerate(new)), place)
    return [] if old == new else [place]


def test_every_value_of_the_database_reads_as_it_was_written(format1, facts):
    written = json.loads(lzma.decompress((format1 / "contents.json.xz").read_bytes()))
    assert [table for table, rows in written.items() if table.startswith("search.") and not rows] == []
    assert differences(written, contents()) == []
    assert {result.verdict.status for result in BenchmarkResult.objects.all()} > {"ok"}
    assert all(admission.report.signature for admission in Admission.objects.all())


def test_its_password_token_pages_and_approval_still_work(client, facts, settings):
    settings.PASSWORD_HASHERS = global_settings.PASSWORD_HASHERS
    assert accounts.user_for_token(facts["token"]).username == facts["user"]
    assert client.login(username=facts["user"], password=facts["password"])
    paths = ["/", "/runners/", "/review/", "/experiments/1/", "/operators/"]
    paths += [f"/runs/{run.pk}/{page}" for run in Run.objects.all() for page in RUN_PAGES]
    assert [path for path in paths if client.get(path).status_code != 200] == []
    best = Run.objects.get(pk=facts["run"]).best
    assert "The fastest." in text_of(client.get(f"/branches/{best.pk}/"))
    assert len(review.standing_of(best).approved_shapes) == 2


def test_its_interrupted_run_goes_on_with_the_judge_that_admitted_it(facts):
    run = runs.drive(Run.objects.get(state=RunState.RUNNING), ScriptedRunner(judge=1))
    assert (run.state, run.round_number, run.best.confirmed) == (RunState.FINISHED, 2, True)


def test_todays_judge_takes_no_job_of_its_interrupted_run_but_finishes_a_clone(facts):
    interrupted = Run.objects.get(state=RunState.RUNNING)
    judged = interrupted.branches.exclude(result=None).count()
    assert runs.drive(engine.clone(interrupted)).best.confirmed
    assert interrupted.branches.exclude(result=None).count() == judged


def test_the_run_file_imports_whole(format1):
    path = format1 / "softmax.run.jsonl.xz"
    with path.open("rb") as file:
        run = evidence.import_run(file)
    written = [json.loads(line) for line in lzma.decompress(path.read_bytes()).splitlines()]
    assert run.branch_count > 10
    changed = differences(written[1:], elsewhere.lines_of(run)[1:])
    assert [place for place in changed if not place.endswith("/username")] == []  # marked as from elsewhere
