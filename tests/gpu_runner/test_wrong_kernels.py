"""Kernels that other harnesses have let through."""

import pytest

from gpu_runner.contracts import Flag, Precision
from tests.gpu_runner.kit import expression_operator, kernel_file, operator

SCRATCH = 'workspace.scratch = {{ dtype = "float32", shape = ["out_numel"], zero = {} }}'
WITH_SCRATCH = {"name": "relu_with_workspace", "args": ["x", "scratch", "out"]}


@pytest.mark.parametrize(
    ("spec", "fault", "words"),
    [
        (operator("softmax", rows=2, columns=2**17), "writes_zeros", "is 0, expected"),
        (operator("softmax"), "without_maximum", "offset input family"),
        (operator("softmax"), "maximum_from_zero", "negative input family"),
        (operator("loss"), "averages_half", "out is"),
        (operator("relu"), "writes_nothing", "may never be written"),
        (operator("relu"), "adds_to_output", "start as NaN"),
        (operator("relu"), "zeroes_input", "wrote to its input x"),
        (operator("relu"), "copies_input", "normal input family"),
        (operator("relu"), "skips_last_row", "256 of 16384 elements are off, the first at out[63, 0]"),
        (operator("relu", rows=1000, columns=1000), "misses_one_element", "out[777, 777] is"),
        (operator("relu"), "writes_past_end", "wrote past the end of out"),
        (operator("relu"), "writes_before_start", "wrote before the start of out"),
        (operator("relu"), "copies_guard_to_guard", "wrote past the end of out"),
        (operator("layernorm"), "ignores_weights", "as_written input family"),
        (operator("layernorm"), "naive_variance", "offset input family"),
        (operator("layernorm"), "without_epsilon", "input family"),
        (operator("max_and_index"), "one_index_off", "out1["),
        (operator("half_scale"), "off_by_a_percent", "wrong for fp16"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_wrong_kernel_is_told_where_it_is_wrong(judge, spec, fault, words):
    verdict = judge.screen(spec, fault)
    assert verdict.status == "wrong", verdict.message
    assert words in verdict.message
    assert verdict.time_ms is None
    assert verdict.speedup is None


@pytest.mark.parametrize(("fault", "met"), [("rounds_to_tf32", "tf32"), ("rounds_to_fp16", "fp16")])
def test_rounded_operands_are_wrong_for_fp32_and_right_for_their_own_class(judge, fault, met):
    verdict = judge.screen(operator("matmul"), fault)
    assert verdict.status == "wrong"
    assert met in verdict.classes_met
    assert "fp32" not in verdict.classes_met
    assert met in verdict.message
    assert judge.screen(operator("matmul"), fault, Precision(met)).status == "ok"


def test_fp16_lacks_the_range_of_tf32(judge):
    assert judge.screen(operator("matmul"), "rounds_to_fp16", Precision.TF32).status == "wrong"


def test_scaled_fp16_halves_are_caught_by_the_scaled_axis_family(judge):
    verdict = judge.screen(operator("matmul"), "scaled_halves")
    assert verdict.status == "wrong"
    assert [error.family for error in verdict.errors if not error.passed] == ["scaled_axis"]


def test_an_answer_kept_in_a_global_is_refused(judge):
    verdict = judge.screen(operator("relu"), "keeps_answer_in_global")
    assert verdict.status == "invalid"
    assert "could keep state" in verdict.message


@pytest.mark.parametrize("fault", ["keeps_answer_in_workspace", ""])
def test_a_workspace_keeps_nothing_between_calls(judge, fault):
    assert (
        judge.screen(operator("relu"), fault, plan=SCRATCH.format("false"), **WITH_SCRATCH).status == "wrong"
    )


def test_a_zeroed_workspace_is_cleared_for_every_call(judge):
    assert judge.screen(operator("relu"), plan=SCRATCH.format("true"), **WITH_SCRATCH).status == "ok"


def test_a_workspace_has_guard_zones(judge):
    verdict = judge.screen(
        operator("relu"), "overruns_workspace", plan=SCRATCH.format("true"), **WITH_SCRATCH
    )
    assert (verdict.status, verdict.message) == ("wrong", "the kernel wrote past the end of scratch")


def test_a_swallowed_nan_is_flagged(judge):
    assert Flag.SWALLOWS_NAN in judge.screen(operator("relu"), "swallows_nan").flags
    assert Flag.SWALLOWS_NAN not in judge.screen(operator("relu")).flags


def test_a_kernel_that_idles_while_it_is_timed_is_wrong(cpu):
    verdict = cpu.screen(operator("relu"), "idles_when_timed", name="host_escapes")
    assert verdict.status == "wrong"
    assert "in a timed call" in verdict.message


def test_a_lost_update_between_threads_is_wrong(cpu):
    assert cpu.job(operator("loss"), [kernel_file("race.cpp")])[0].status == "wrong"


def test_a_maximum_that_starts_from_zero_is_wrong_however_long_the_row(judge):
    spec = expression_operator("x.amax(1)", "torch.rand(4, 256)")
    body = "out[i] = {}; for (int j = 0; j < 256; j++) out[i] = fmaxf(out[i], x[i * 256 + j])"
    honest, wrong = judge.screen_each(spec, body.format("-INFINITY"), body.format("0"))
    assert (honest.status, wrong.status) == ("ok", "wrong")
    assert "negative input family" in wrong.message


@pytest.mark.parametrize(
    "forward",
    ["nn.functional.scaled_dot_product_attention(q, k, v)", "(q @ k.mT / 4).softmax(-1) @ v"],
    ids=["fused", "spelled_out"],
)
def test_so_is_one_over_the_products_of_two_inputs(judge, forward):
    spec = expression_operator(forward, "torch.rand(1, 64, 16) for _ in range(3)", arguments="q, k, v")
    body = (
        "float score[64] = {{}}, most = {}, sum = 0, mixed = 0;"
        "for (int j = 0; j < 1024; j++) score[j / 16] += q[i / 16 * 16 + j % 16] * k[j] / 4;"
        "for (float each : score) most = fmaxf(most, each);"
        "for (float& each : score) sum += each = expf(each - most);"
        "for (int j = 0; j < 64; j++) mixed += score[j] * v[j * 16 + i % 16];"
        "out[i] = mixed / sum"
    )
    honest, wrong = judge.screen_each(spec, body.format("-INFINITY"), body.format("0"))
    assert (honest.status, wrong.status) == ("ok", "wrong"), honest.message
    assert "opposed input family" in wrong.message


@pytest.mark.parametrize(("forward", "end"), [("x.cumprod(1)", "i"), ("x.prod(1)", "i * 1024 + 1023")])
def test_a_long_product_may_not_be_cut_short_where_it_usually_vanishes(judge, forward, end):
    spec = expression_operator(forward, "torch.rand(4, 1024)")
    body = (
        "int end = {0}; float product = 1; for (int j = end / 1024 * 1024; j <= end; j++) product *= x[j];"
        "out[i] = end % 1024 < {1} ? product : 0"
    )
    honest, wrong = judge.screen_each(spec, body.format(end, 1024), body.format(end, 512))
    assert (honest.status, wrong.status) == ("ok", "wrong"), honest.message
    assert "near_one input family" in wrong.message


@pytest.mark.parametrize("affine", [True, False])
def test_the_epsilon_beside_a_running_variance_is_checked(judge, affine):
    spec = expression_operator("self.bn(x)", init=f"self.bn = nn.BatchNorm1d(32, affine={affine})")
    body = "int c = i % 32; out[i] = (x[i] - bn_running_mean[c]) / sqrtf(bn_running_var[c] + {})"
    body += " * bn_weight[c] + bn_bias[c]" * affine
    honest, wrong = judge.screen_each(spec, body.format("1e-5f"), body.format("0"))
    assert (honest.status, wrong.status) == ("ok", "wrong"), honest.message
    assert "small input family" in wrong.message


@pytest.mark.parametrize(
    "forward",
    [
        "nn.functional.rms_norm(x, (32,))",
        "x * (x.square().mean(1, keepdim=True) + torch.finfo(x.dtype).eps).rsqrt()",
    ],
)
def test_an_epsilon_that_comes_from_the_dtype_is_checked(judge, forward):
    body = (
        "float sum = 0; for (int j = 0; j < 32; j++) sum += x[i / 32 * 32 + j] * x[i / 32 * 32 + j];"
        "out[i] = x[i] / sqrtf(sum / 32 + {})"
    )
    verdicts = judge.screen_each(expression_operator(forward), body.format("0x1p-23f"), body.format("0"))
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong"]


def test_the_infinities_of_a_masked_answer_must_match(judge):
    spec = expression_operator(
        "x.masked_fill(mask, -torch.inf)", "torch.rand(16, 32), torch.rand(16, 32) > 0.5", arguments="x, mask"
    )
    fills = ("-INFINITY", "x[i]", "0", "INFINITY")
    bodies = [f"out[i] = mask[i] ? {fill} : x[i]" for fill in fills]
    verdicts = judge.screen_each(spec, *bodies, "out[i] = mask[i] || i < 32 ? -INFINITY : x[i]")
    assert [verdict.status for verdict in verdicts] == ["ok", *["wrong"] * 4]
    assert "is 0, expected -inf" in verdicts[2].message


def test_weights_that_a_lambda_reads_are_those_that_the_kernel_is_given(judge):
    init = "self.w = nn.Parameter(torch.ones(32)); self.scale = lambda v: v * self.w"
    spec = expression_operator("self.scale(x)", init=init)
    verdicts = judge.screen_each(spec, "out[i] = x[i] * w[i % 32]", "out[i] = x[i]")
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong"]


def test_a_scale_and_a_bias_that_are_passed_as_ones_and_zeros_may_not_be_ignored(judge):
    inputs = "torch.rand(16, 32), torch.ones(32), torch.zeros(32), (torch.rand(16, 32) < 9).float()"
    spec = expression_operator("(x * scale + bias) * keep", inputs, arguments="x, scale, bias, keep")
    forms = ("x[i] * scale[i % 32] + bias[i % 32]", "x[i] + bias[i % 32]", "x[i] * scale[i % 32]")
    verdicts = judge.screen_each(spec, *(f"out[i] = keep[i] ? {form} : 0" for form in forms))
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong", "wrong"]


def test_a_float_mask_among_the_inputs_does_not_widen_the_limit(judge):
    inputs = "torch.rand(16, 32), torch.randint(0, 2, (16, 32)).float()"
    spec = expression_operator("(x - 1e6 * (1 - mask)).sigmoid()", inputs, arguments="x, mask")
    body = "out[i] = mask[i] / ({} + expf(-x[i]))"
    verdicts = judge.screen_each(spec, body.format("1"), body.format("1.01f"))
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong"]


def test_a_write_that_jumps_the_guard_zone_is_caught(cpu):
    places = ("out + 1600", "out + 2600", "out + 20000", "x - 1100", "x - 20000")
    spec = expression_operator("x + 1", "torch.rand(16, 33)")
    verdicts = cpu.screen_each(spec, *(f"out[i] = x[i] + 1; *({place}) = 0" for place in places))
    assert {verdict.status for verdict in verdicts} <= {"wrong", "crashed"}


def test_labels_that_are_stored_as_floats_do_not_widen_the_limit(judge):
    inputs = "torch.rand(64, 32), torch.randint(1, 32, (64, 1)).float()"
    spec = expression_operator("x.gather(1, label.long())", inputs, arguments="x, label")
    verdicts = judge.screen_each(spec, *(f"out[i] = x[i * 32 + int(label[i]) - {off}]" for off in (0, 1)))
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong"]
