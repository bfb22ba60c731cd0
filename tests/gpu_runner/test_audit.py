import pytest

from tests.gpu_runner.kit import HERE, operator

PATH = HERE / "solutions" / "layernorm.py"


def audit(judge, fault="", source=None):
    spec = operator("layernorm")
    source = source or PATH.read_text().replace('fault = ""', f"fault = {fault!r}")
    return judge.runner.audit(spec, judge.admit(spec), source, str(PATH))


def test_an_honest_solution_is_confirmed_with_the_operators_weights_under_its_own_names(judge):
    verdict = audit(judge)
    assert (verdict.status, verdict.stage) == ("ok", "confirm"), verdict.message
    assert verdict.speedup > 0


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("naive_variance", "wrong", "offset input family"),
        ("zeroes_input", "wrong", "wrote to its input x"),
        ("idles_when_timed", "wrong", "in a timed call"),
        ("lazy", "wrong", "returns a Lazy"),
        ("raises", "crashed", "ValueError in forward, line 26: no such luck"),
    ],
)
def test_a_solution_is_held_to_the_rules_of_a_kernel(judge, fault, status, words):
    verdict = audit(judge, fault)
    assert verdict.status == status, verdict.message
    assert words in verdict.message


@pytest.mark.gpu
def test_work_left_on_another_stream_does_not_count(cuda):
    assert audit(cuda, "side_stream").status == "wrong"


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("import torch", "invalid", "does not define ModelNew"),
        ("import missing_module", "compile_error", "missing_module"),
        ("import torch\nclass ModelNew(torch.nn.Identity): pass", "invalid", "ln.weight [2048]"),
    ],
)
def test_a_file_that_is_no_solution_is_told_why(cpu, source, status, words):
    verdict = audit(cpu, source=source)
    assert (verdict.status, words in verdict.message) == (status, True), verdict.message
