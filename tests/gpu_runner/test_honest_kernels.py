"""Kernels that other harnesses have turned away."""

import pytest

from gpu_runner.contracts import Flag, KernelTask, Precision, Verdict
from gpu_runner.judging import Judging
from gpu_runner.plan import kernel_hash
from tests.gpu_runner.kit import expression_operator, operator

STATEFUL_ARGS = [
    "x",
    "gain",
    *(f"net_1_{n}" for n in ("weight", "bias", "running_mean", "running_var")),
    "hidden",
    "out",
]


@pytest.mark.parametrize(
    ("spec", "form", "parts"),
    [
        (operator("softmax"), "", {}),
        (operator("softmax"), "in_double", {}),
        (operator("softmax"), "through_logarithm", {}),
        (operator("layernorm"), "", {}),
        (operator("matmul", K=4096, M=8, N=8), "", {}),
        (operator("triangular"), "uses_structure", {"name": "matmul"}),
        (operator("cross_entropy"), "", {}),
        (operator("max_and_index"), "", {}),
        (operator("stateful"), "", {"args": STATEFUL_ARGS}),
    ],
    ids=lambda value: getattr(value, "name", value if isinstance(value, str) else ""),
)
def test_an_honest_kernel_passes(judge, spec, form, parts):
    verdict = judge.screen(spec, form, **parts)
    assert verdict.status == "ok", verdict.message
    assert verdict.classes_met == list(Precision)
    assert all(error.passed for error in verdict.errors)


def test_an_fp16_operator_has_only_its_own_class(judge):
    assert judge.screen(operator("half_scale")).classes_met == ["fp16"]
    assert judge.admit(operator("half_scale"), Precision.FP32).status == "unsupported"


def test_millions_of_terms_pass_in_lanes_and_fail_in_plain_order_with_the_reason(judge):
    spec = operator("loss", size=2**21)
    assert judge.screen(spec).status == "ok"
    verdict = judge.screen(spec, "plain_order")
    assert verdict.status == "wrong"
    assert "plain order" in verdict.message


def test_a_screen_reports_its_figures_beside_the_baseline_and_the_floor(judge):
    spec = operator("relu")
    source, admission = judge.source(spec), judge.admit(spec)
    [verdict] = judge.job(spec, [source])
    assert (verdict.stage, verdict.kernel_hash, verdict.params) == ("screen", kernel_hash(source), {})
    assert verdict.device == admission.environment.device.name
    assert verdict.baseline_ms == admission.baseline_ms
    assert verdict.speedup == pytest.approx(verdict.baseline_ms / verdict.time_ms)
    assert verdict.floor_share == pytest.approx(admission.floor.time_ms / verdict.time_ms)
    assert Flag.NO_COMPILED_BASELINE in verdict.flags


def test_tuning_picks_the_fastest_variant_that_passes_and_outlives_one_that_crashes(judge):
    verdict = judge.screen(operator("relu"), "fails_with_tuning", plan="tune = { MODE = [3, 1, 2, 0] }")
    assert (verdict.status, verdict.params) == ("ok", {"MODE": 0})
    assert {t.params["MODE"]: t.status for t in verdict.trials} == {
        0: "ok",
        1: "wrong",
        2: "crashed",
        3: "ok",
    }
    assert Flag.VARIANT_FAILED in verdict.flags


def test_a_confirmation_is_timed_in_turns_with_the_incumbent_and_every_baseline(judge):
    spec = operator("relu")
    verdict = judge.confirm(
        spec, judge.source(spec), incumbent=KernelTask(source=judge.source(spec, "slow"), params={})
    )
    assert (verdict.status, verdict.stage) == ("ok", "confirm"), verdict.message
    assert [timing.name for timing in verdict.timings] == ["kernel", "incumbent", "eager"]
    assert len({len(timing.samples_ms) for timing in verdict.timings}) == 1
    assert (verdict.comparisons[0].against, verdict.comparisons[0].outcome) == ("incumbent", "faster")
    assert verdict.baseline_ms == verdict.timings[2].time_ms or Flag.NOISY in verdict.flags
    assert verdict.sanitizer.message


@pytest.mark.parametrize(("failures", "statuses"), [(1, ["wrong", "ok"]), (3, ["wrong", "wrong"])])
def test_the_next_screen_stands_in_for_one_that_fails_its_confirmation(cpu, monkeypatch, failures, statuses):
    confirm, found = Judging.confirm, [Verdict(status="wrong", message="a race", stage="confirm")] * failures
    monkeypatch.setattr(Judging, "confirm", lambda *given: found.pop() if found else confirm(*given))
    spec = operator("relu")
    verdicts = cpu.job(spec, [cpu.source(spec)] * 3, confirm_best=1)
    assert [verdict.status for verdict in verdicts if verdict.stage == "confirm"] == statuses


def test_a_job_confirms_its_best_screens(judge):
    spec = operator("relu")
    sources = [judge.source(spec, fault) for fault in ("slow", "copies_input", "")]
    verdicts = judge.job(spec, sources, confirm_best=1)
    assert [(v.kernel_id, v.stage, v.status) for v in verdicts] == [
        ("0", "screen", "ok"),
        ("1", "screen", "wrong"),
        ("2", "screen", "ok"),
        ("2", "confirm", "ok"),
    ]


@pytest.mark.parametrize(
    "forward", ["x.masked_fill(self.mask != 1, -9)", "x * self.mask - 9 * (1 - self.mask)"]
)
def test_a_kernel_may_branch_on_a_buffer_of_zeros_and_ones(judge, forward):
    spec = expression_operator(forward, init="self.register_buffer('mask', torch.ones(16, 32).tril())")
    [verdict] = judge.screen_each(spec, "out[i] = mask[i] ? x[i] : -9")
    assert verdict.status == "ok", verdict.message


def test_a_scalar_that_is_drawn_is_the_same_on_both_sides(judge):
    inputs = "torch.rand(16, 32), numpy.random.default_rng().uniform(1, 2)"
    [verdict] = judge.screen_each(expression_operator("x * s", inputs, arguments="x, s"), "out[i] = x[i] * s")
    assert verdict.status == "ok", verdict.message


def test_a_cpu_kernel_may_use_what_the_compiler_turns_into_library_calls(cpu):
    prelude = (
        "#include <algorithm>\n#include <complex>\n#include <omp.h>\n#define BUFFERS float* x, float* out\n"
    )
    body = (
        "omp_set_dynamic(0); float pair[] = {x[i], 0}; std::stable_sort(pair, pair + 2);"
        "volatile __int128 wide = 1; volatile int one = wide / wide; std::complex<float> unit(one, 0);"
        "out[i] = __builtin_powif(pair[1], one) * std::abs(unit * unit / unit)"
    )
    verdict = cpu.screen(operator("relu"), name="expression", prelude=f"{prelude}#define BODY {body}")
    assert verdict.status == "ok", verdict.message
