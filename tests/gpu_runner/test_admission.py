from dataclasses import replace

import numpy
import pytest

from gpu_runner.contracts import OperatorSpec, Precision, Target
from gpu_runner.limits import Limits
from gpu_runner.runner import Runner
from tests.gpu_runner.kit import Judge, expression_operator, operator

ATTENTION = expression_operator(
    "nn.functional.scaled_dot_product_attention(x, x, x)", "torch.randn(64, 1, 512, 4)"
)


def names(admission):
    return [buffer.name for buffer in admission.signature.buffers]


@pytest.mark.parametrize(
    ("spec", "status", "words"),
    [
        (expression_operator("x * 0"), "degenerate", "zero"),
        (expression_operator("(x - x.mean(1, keepdim=True)).mean(1)"), "degenerate", "zero"),
        (expression_operator("x.softmax(1).sum(1)"), "degenerate", "does not depend"),
        (
            expression_operator("self.w + 0 * x", init="self.w = nn.Parameter(torch.rand(32))"),
            "degenerate",
            "depend",
        ),
        (expression_operator("x + torch.randn_like(x)"), "nondeterministic", "random"),
        (expression_operator("x + 1", "torch.rand(2**20, 2**20)"), "too_large", "--set"),
        (expression_operator("x[:, None] * x", "torch.rand(2**20)"), "too_large", "GiB"),
        (expression_operator("x * x.max().item()", "torch.rand(2**20, 2**20)"), "too_large", "GiB"),
        (expression_operator("x + 1", "torch.rand(4, dtype=torch.float64)"), "unsupported", "x is float64"),
        (
            expression_operator("x[0] + x[1]", "[torch.rand(4), torch.rand(4)]"),
            "unsupported",
            "holds tensors",
        ),
        (expression_operator("x[x > 0.5]"), "unsupported", "changes from call to call"),
        (
            expression_operator("x @ self.w[0]", init="self.w = [torch.rand(32, 4)]"),
            "unsupported",
            "in a list",
        ),
        (expression_operator("3"), "unsupported", "must return a tensor"),
        (expression_operator("x @ x"), "invalid", "in forward, line 12"),
        (expression_operator("x", init="import sys; sys.exit(3)"), "invalid", "SystemExit"),
        (expression_operator("x", arguments="x, y"), "invalid", "does not match forward"),
        (OperatorSpec(name="empty", source="import torch"), "invalid", "does not define Model"),
        (OperatorSpec(name="broken", source="def f(:"), "invalid", "line 1"),
        (operator("relu", depth=3), "invalid", "unknown constant 'depth'"),
    ],
    ids=lambda value: "" if isinstance(value, OperatorSpec) else value,
)
def test_an_operator_that_cannot_be_judged_is_refused_with_the_cause(cpu, spec, status, words):
    admission = cpu.admit(spec)
    assert admission.status == status, admission.message
    assert words in admission.message


def test_a_degenerate_or_huge_operator_is_refused_on_either_target(judge):
    assert judge.admit(expression_operator("x.softmax(1).sum(1)")).status == "degenerate"
    assert judge.admit(expression_operator("x + 1", "torch.rand(2**20, 2**20)")).status == "too_large"


def test_weights_take_their_state_dict_names(judge):
    admission = judge.admit(operator("stateful"))
    weights = ["gain", "net_1_weight", "net_1_bias", "hidden", "net_1_running_mean", "net_1_running_var"]
    assert names(admission) == ["x", *weights, "out"]
    assert admission.signature.buffers[1].shape == []
    assert admission.signature.buffers[-1].shape == [16, 32]


def test_scalars_masks_and_several_outputs_are_in_the_signature(cpu):
    signature = cpu.admit(operator("max_and_index")).signature
    dtypes = {buffer.name: buffer.dtype for buffer in signature.buffers}
    assert dtypes == {"x": "float32", "mask": "bool", "out0": "float32", "out1": "int64"}
    assert (signature.scalars, signature.arguments) == ({"scale": 0.5}, ["x", "mask", "scale"])


def test_a_model_may_have_hundreds_of_buffers_with_leading_digits(cpu):
    spec = expression_operator(
        "x + sum(layer(x) for layer in self.children())",
        init="for at in range(314): self.add_module(str(at), nn.Linear(4, 4))",
        inputs="torch.rand(3, 4)",
    )
    signature = cpu.runner.signature(spec, Target.CPU)
    assert len(signature.buffers) == 630
    assert (signature.buffers[1].name, signature.buffers[1].path) == ("p_0_weight", "0.weight")


def test_a_signature_of_billions_of_elements_allocates_nothing(cpu):
    spec = expression_operator(
        "x * self.k", "torch.rand(2**16, 2**17)", "self.k = torch.linspace(0, 1, 3)[1].item()"
    )
    assert (
        cpu.runner.signature(expression_operator("x + 1", "torch.rand(2**16, 2**17)"), Target.CUDA)
        .buffers[0]
        .numel
        == 2**33
    )
    assert cpu.admit(spec).status == "too_large"


@pytest.mark.parametrize(
    "spec",
    [
        expression_operator("x * self.k", init="self.k = torch.linspace(0, 1, 3)[1].item()"),
        expression_operator("x + torch.ones(32) @ torch.eye(32)", "torch.rand(4, 32, device='cuda')"),
        expression_operator(
            "self.rnn(x)[0]", "torch.rand(5, 2, 8)", "self.rnn = nn.LSTM(8, 8, 2, dropout=0.5)"
        ),
        expression_operator("x + torch.arange(32).cuda() + torch.ones(1, device='cuda')"),
        expression_operator("x[0] - x[1]", "torch.rand(8), torch.rand(8)", arguments="*x"),
        expression_operator("x.cumsum(0)", "torch.randint(0, 9, (100,))"),
        expression_operator("x > 0.5"),
        expression_operator("x.sin()", "(torch.manual_seed(0), torch.rand(64))[1]"),
        expression_operator("x.sin()", "torch.from_numpy(numpy.random.rand(64)).float()"),
        expression_operator("x.sin()", "nn.init.trunc_normal_(torch.empty(64))"),
        expression_operator(
            "self.conv(x)", "torch.rand(2, 3, 9, 9).bfloat16()", "self.conv = nn.Conv2d(3, 4, 3).bfloat16()"
        ),
    ],
    ids=[
        "item",
        "devices",
        "lstm",
        "cuda_in_forward",
        "variadic",
        "integers",
        "bool",
        "seeded",
        "numpy",
        "truncated",
        "bf16",
    ],
)
def test_operators_as_people_write_them_are_admitted(judge, spec):
    admission = judge.admit(spec)
    assert admission.status == "ok", admission.message


def test_real_tensors_from_a_file_are_varied_directly(cpu, tmp_path):
    numpy.save(tmp_path / "x.npy", numpy.ones((64, 256), "float32"))
    spec = expression_operator("x.relu()", f"torch.from_numpy(numpy.load({str(tmp_path / 'x.npy')!r}))")
    assert cpu.screen(spec, name="relu").status == "ok"
    assert cpu.screen(spec, "copies_input", name="relu").status == "wrong"


def test_families_that_pytorch_cannot_handle_are_dropped_and_listed(judge):
    assert "not finite" in judge.admit(expression_operator("x.log()")).dropped_families["normal"]
    # On a GPU this one trips a device assertion, which costs the process.
    spec = expression_operator(
        "nn.functional.binary_cross_entropy(x, y)", "torch.rand(999), torch.rand(999)", arguments="x, y"
    )
    admission = judge.admit(spec)
    assert admission.status == "ok", admission.message
    assert [limit.family for limit in admission.families] == ["as_written"]
    assert {"normal", "offset", "nan"} <= set(admission.dropped_families)


@pytest.mark.parametrize(
    ("forward", "extra"),
    [
        ("x + y", set()),
        ("(x + y).amax(1)", {"negative", "opposed"}),
        ("(x * y).cumprod(1)", {"near_one"}),
        ("nn.functional.scaled_dot_product_attention(x, y, y)", {"opposed"}),
    ],
)
def test_a_family_is_kept_for_the_operators_that_it_can_tell_something_about(cpu, forward, extra):
    spec = expression_operator(forward, "torch.rand(1, 16, 8), torch.rand(1, 16, 8)", arguments="x, y")
    families = {limit.family for limit in cpu.admit(spec).families}
    assert families & {"negative", "opposed", "near_one"} == extra


def test_one_input_has_nothing_to_oppose(cpu):
    assert "opposed" not in [limit.family for limit in cpu.admit(operator("softmax")).families]


def test_small_running_variances_do_not_overflow_a_deep_network(cpu):
    init = "self.net = nn.Sequential(*(nn.BatchNorm1d(32) for _ in range(30)))"
    admission = cpu.admit(expression_operator("self.net(x)", init=init))
    assert "small" in [limit.family for limit in admission.families]


def test_the_scaled_axis_is_the_one_that_is_contracted(cpu):
    [axis] = cpu.admit(operator("matmul", M=32, K=32, N=32)).shared_axes
    assert (axis.first, axis.first_axis, axis.second, axis.second_axis) == ("draw 0", 1, "draw 1", 0)
    assert not cpu.admit(operator("triangular")).shared_axes


def test_the_floor_counts_bytes_and_flops(cpu):
    floor = cpu.admit(operator("matmul")).floor
    assert (floor.size_bytes, floor.flops) == (4 * (2 * 32 * 256 + 32 * 32), 2 * 32 * 256 * 32)
    assert floor.time_ms == pytest.approx(
        1e3 * max(floor.size_bytes / floor.bytes_per_s, floor.flops / floor.flops_per_s)
    )


@pytest.mark.gpu
def test_the_floor_in_tf32_allows_for_scaled_fp16(cuda):
    tf32, fp16 = (cuda.admit(operator("matmul"), each).floor for each in (Precision.TF32, Precision.FP16))
    assert tf32.flops_per_s > 0.75 * fp16.flops_per_s  # the tf32 unit has half the rate


def test_a_lower_class_is_timed_with_its_casts_and_beside_fp32(judge):
    admission = judge.admit(operator("matmul"), Precision.FP16)
    assert [timing.name for timing in admission.baselines] == ["eager", "eager_fp32"]
    assert admission.baseline_ms == min(timing.time_ms for timing in admission.baselines)
    assert "fp16 is not finite" in admission.dropped_families["huge"]


@pytest.mark.parametrize("target", [Target.CPU, pytest.param(Target.CUDA, marks=pytest.mark.gpu)])
def test_torch_compile_is_a_baseline(target):
    with Runner(target, replace(Limits.from_environment(), torch_compile=1)) as runner:
        judge, spec = Judge(runner), operator("relu")
        assert [timing.name for timing in judge.admit(spec).baselines] == ["eager", "compile"]
        verdict = judge.confirm(spec, judge.source(spec))
    assert [comparison.against for comparison in verdict.comparisons] == ["eager", "compile"], verdict.message
    assert "no_compiled_baseline" not in verdict.flags


def test_references_that_would_not_fit_are_computed_in_pieces_where_the_values_allow():
    mixes_rows = expression_operator("(x[:, None] * x[:, :, None]).softmax(0).sum(2)", "torch.randn(64, 512)")
    with Runner(Target.CPU, replace(Limits.from_environment(), memory_gib=0.2)) as runner:
        admission = runner.admit(ATTENTION)
        assert admission.status == "ok", admission.message
        assert (admission.pieces.inputs, admission.pieces.rows < 64) == (["x"], True)
        assert runner.admit(mixes_rows).status == "too_large"
