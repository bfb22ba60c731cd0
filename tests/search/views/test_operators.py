import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from search import engine
from search.library import builtin_sources
from search.models import Operator
from tests.support.pages import text_of, url
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import finished_run, run_jobs

SOURCE = builtin_sources()["softmax"]


def add(web, **typed):
    return web.post(url("add_operator"), {"device": "cpu"} | typed, follow=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_upload_takes_its_files_name_however_it_was_saved(web, encoding):
    add(web, file=SimpleUploadedFile("my op.py", SOURCE.replace("\n", "\r\n").encode(encoding)))
    assert Operator.objects.get(name="my op").source == SOURCE


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("ok", "has to beat 2.00 ms , the fastest PyTorch in fp32"),
        ("degenerate", "does not depend on its input"),
        ("too_large", "Give it smaller sizes"),
    ],
)
def test_a_pasted_operators_admission_is_shown_in_plain_words(web, status, words):
    response = add(web, name="mine", source=SOURCE)
    assert "Waiting for a cpu runner" in text_of(response)
    run_jobs(ScriptedRunner(admission_status=status))
    assert words in text_of(web.get(response.redirect_chain[-1][0]))


@pytest.mark.parametrize(
    ("typed", "field", "words"),
    [
        ({"name": "a", "source": "def (:"}, "source", "not valid Python"),
        ({"name": "a", "source": "x = 1"}, "source", "defines no Model"),
        ({"name": "softmax", "source": SOURCE + "# mine"}, "name", "built-in"),
        ({"source": SOURCE}, "name", "Give the operator a name"),
        ({"file": SimpleUploadedFile("a.py", bytes(range(256)))}, "file", "binary"),
    ],
)
def test_a_bad_operator_is_refused_beside_the_field_at_fault(web, typed, field, words):
    errors = add(web, **typed).context["form"].errors
    assert (list(errors), words in errors[field][0]) == ([field], True)
    assert not Operator.objects.filter(builtin=False).exists()


def test_each_device_has_its_own_best_kernel_whatever_the_number_of_runs(web):
    finished_run(rounds=1)
    on_cpu = finished_run(rounds=3).best
    on_gpu = finished_run(runner=ScriptedRunner(L40S), target="cuda", rounds=1).best
    response = web.get(url("operators"), {"q": "softmax"})
    assert response.context["rows"] == [(engine.find_operator("softmax"), [on_cpu, on_gpu])]
    assert f"{3 / on_gpu.time_ms:.2f}× {2 / on_gpu.time_ms:.2f}× {0.25 / on_gpu.time_ms:.0%}" in text_of(
        response
    )
