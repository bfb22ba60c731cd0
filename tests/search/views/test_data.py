import json

from django.core.files.uploadedfile import SimpleUploadedFile

from search import engine, evidence
from search.library import builtin_sources
from search.models import Operator, Provenance, Run
from tests.support.elsewhere import file_of, foreign_lines
from tests.support.pages import Page, text_of, url
from tests.support.runs import finished_run


def upload(web, content):
    return web.post(url("import_run"), {"file": SimpleUploadedFile("run.xz", content)}, follow=True)


def test_training_data_is_the_same_as_the_filter_gives(web, run):
    finished_run(rounds=1)
    query = {"format": "chat", "runs": [run.pk], "statuses": ["ok"], "min_speedup": 1.5}
    lines = b"".join(web.get(url("training"), query).streaming_content).splitlines(keepends=True)
    assert lines == list(evidence.training_lines(evidence.TrainingFilter(**query)))
    assert "messages" in json.loads(lines[0])
    assert "greater than or equal to 0" in text_of(web.get(url("training"), query | {"min_speedup": -1}))


def test_a_file_that_cannot_be_imported_says_why(web, run):
    exported = b"".join(web.get(url("export_run", run.pk)).streaming_content)
    assert "already here" in text_of(upload(web, exported))
    assert upload(web, b"not a run").context["importing"].errors
    assert Run.objects.count() == 1


def test_an_imported_run_is_labelled_and_offers_no_steering_or_decision(web, run):
    response = upload(web, file_of(foreign_lines(run)).read())
    imported = Run.objects.get(provenance=Provenance.IMPORTED)
    assert "An imported run. It was measured elsewhere, on Scripted CPU." in text_of(response)
    for path in (
        url("run", imported.pk),
        url("node", imported.pk, f"b{imported.best_id}"),
        url("review", imported.best_id),
    ):
        actions = [each["hx-post"] for _, each in Page(web.get(path)).tags if "hx-post" in each]
        assert set(actions) <= {url("comment", imported.best_id)}


def test_a_recorded_run_is_labelled_as_model_written_with_its_card(web, run):
    recorded = evidence.import_run(file_of(foreign_lines(run)), provenance=Provenance.RECORDED)
    text = text_of(web.get(url("run", recorded.pk)))
    assert (
        "A recorded run. Its ideas and kernels are model-written, and were measured on Scripted CPU." in text
    )
    assert web.get(url("home")).context["recorded"] == [recorded]


def test_an_imported_operator_is_not_offered_until_an_author_adds_it(web):
    operator = engine.import_operator("theirs", builtin_sources()["softmax"])
    assert "no runner executes it" in text_of(web.get(url("operator", operator.pk)))
    assert "theirs" not in text_of(web.get(url("launch")))
    web.post(url("permit", operator.pk))
    assert Operator.objects.get(pk=operator.pk).permitted
    assert "theirs" in text_of(web.get(url("launch")))
