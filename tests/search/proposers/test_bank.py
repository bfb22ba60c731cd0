from dataclasses import replace

import pytest

from gpu_runner.contracts import Buffer, OperatorSpec, Signature, Target
from gpu_runner.plan import parse_plan
from gpu_runner.runner import Runner
from search import engine
from search.engine.delivery import message_for
from search.errors import Refused
from search.library import bank, builtin_sources
from search.library.computation import Computation, builtin_computations, rename_buffers
from search.models import Admission, Category
from search.proposers.bank import retunings
from tests.support.kernels import kernel
from tests.support.runner import CPU, L40S, ScriptedRunner
from tests.support.runs import finished_run, launch

pytestmark = pytest.mark.django_db
OUT_ONLY = Signature(buffers=[Buffer(name="out", role="output", dtype="float32", shape=[512])])


def admission_of(operations, *buffers, dtype="float32"):
    """An operator of the user's own, with these inputs."""
    operator = engine.add_operator("own", builtin_sources()["softmax"] + f"# {operations}\n")
    signature = Signature(
        buffers=[
            Buffer(name=name, role="output" if name == "out" else "input", dtype=dtype, shape=shape)
            for name, shape in buffers
        ]
    )
    report = ScriptedRunner().admit(message_for(launch(operator).admission_job))
    return Admission.of(
        operator, "cpu", report.model_copy(update={"operations": operations, "signature": signature})
    )


def test_every_bank_kernel_states_its_idea_and_category():
    assert all(len(each.idea) > 20 and each.category in Category.values for each in bank.kernels())


def test_the_banks_account_of_each_builtin_operator_is_what_a_runner_finds():
    tiny = {"batch_size": "1", "M": "8", "K": "8", "N": "8"}
    with Runner(Target.CPU) as runner:
        for name, source in builtin_sources().items():
            spec = OperatorSpec(
                name=name, source=source, overrides={k: v for k, v in tiny.items() if f"\n{k} = " in source}
            )
            names = builtin_computations()[name].names_in(
                Computation.of("another source", runner.admit(spec))
            )
            assert names and all(ours == its for ours, its in names.items()), name


def test_the_same_computation_under_other_names_gets_the_kernels_renamed():
    fitting = bank.fitting(admission_of(["mm"], ("B", [64, 32]), ("left", [32, 64]), ("out", [64, 64])))
    plan = parse_plan(next(each for each in fitting if each.name == "row_updates").source)

    assert {each.operator for each in fitting} == {"matmul"}
    assert plan.launch[0].args == ["B", "left", "out"] and plan.define["COLUMNS"] == "left_dim1"


def test_renaming_spares_the_code_and_kernel_names():
    source = 'kernel = "x"\nargs = ["x", "C"]\nextern "C" void x(float* x) { x[x_numel + max_dim0]; }'

    assert rename_buffers(source, {"x": "in", "C": "c"}) == (
        'kernel = "x"\nargs = ["in", "c"]\nextern "C" void x(float* x) { x[in_numel + max_dim0]; }'
    )


@pytest.mark.parametrize(
    ("operations", "shape", "dtype"),
    [
        (["softmax", "mul"], [8, 64], "float32"),
        (["softmax"], [2, 8, 64], "float32"),
        (["softmax"], [8, 64], "float16"),
    ],
)
def test_another_computation_gets_no_kernel_but_learns_from_its_kin(operations, shape, dtype):
    admission = admission_of(operations, ("x", shape), ("out", shape), dtype=dtype)

    assert bank.fitting(admission) == []
    assert bank.related(admission)[0].operator == "softmax"


def test_a_matmul_is_offered_to_a_convolution():
    related = bank.related(admission_of(["conv1d"], ("x", [2, 3, 64]), ("out", [2, 3, 64])))

    assert "matmul" in {each.operator for each in related} and "softmax" not in {
        each.operator for each in related
    }


def test_kernels_whose_limits_the_sizes_break_are_left_out():
    odd, even = (
        bank.fitting(admission_of(["softmax"], ("x", [8, n]), ("out", [8, n]))) for n in (1001, 4096)
    )

    assert 0 < len(odd) < len(even)


def test_a_kernel_of_a_looser_class_is_not_offered():
    admission = admission_of(["softmax"], ("x", [8, 64]), ("out", [8, 64]))
    fits = bank.find("softmax/vector_exp.cpp")

    assert bank.fit(fits, admission) and not bank.fit(replace(fits, precision="tf32"), admission)


def test_an_approved_kernel_joins_the_bank_and_leaves_it_again():
    found = finished_run("attention", rounds=1)
    assert not bank.covers(found.operator, "cpu")
    with pytest.raises(Refused):
        bank.add(found.best.results.get(stage="screen"))

    bank.add(found.best.result)
    again = finished_run("attention", proposer="bank", overrides={"batch_size": "3"})

    assert (again.best.kernel, again.best.idea.text) == (found.best.kernel, found.best.idea.text)
    bank.remove(found.best.result)
    assert not bank.covers(found.operator, "cpu")


@pytest.mark.parametrize(
    ("params", "lists"),
    [
        ({"SIZE": 256, "MODE": 1}, [{"SIZE": [512, 1024], "MODE": [1]}]),
        ({"SIZE": 64, "MODE": 0}, [{"SIZE": [32, 16], "MODE": [0]}]),
        ({"SIZE": 128, "MODE": 1}, []),
    ],
)
def test_a_size_that_won_at_an_end_of_its_list_is_taken_further(params, lists):
    source = kernel().replace("[[launch]]", "tune = { SIZE = [128, 64, 256], MODE = [0, 1] }\n[[launch]]")

    assert [parse_plan(each.source).tune for each in retunings(source, params, OUT_ONLY, CPU)] == lists


@pytest.mark.parametrize(
    ("limit", "block"),
    [
        ('requires = ["out_numel % SIZE == 0"]', "32"),
        ('define = { N = "1 // (512 // SIZE)" }', "32"),
        ("", "2 * SIZE"),
    ],
)
def test_values_that_the_plan_or_the_device_refuses_are_not_offered(limit, block):
    plan = f'{limit}\ntune = {{ SIZE = [128, 256] }}\n[[launch]]\ngrid = [1]\nblock = ["{block}"]'
    [offered] = retunings(kernel().replace("[[launch]]", plan), {"SIZE": 256}, OUT_ONLY, L40S)

    assert parse_plan(offered.source).tune == {"SIZE": [512]} and offered.idea.endswith("try 512.")
