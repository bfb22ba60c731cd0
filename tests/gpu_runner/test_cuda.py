"""What only a GPU has: its newer instructions, the sanitizer and the profiler."""

import pytest

from gpu_runner.contracts import Flag, Precision
from tests.gpu_runner.kit import expression_operator, kernel_file, operator

pytestmark = pytest.mark.gpu


def test_a_cooperative_launch_with_cub_and_large_shared_memory_is_confirmed_and_profiled(cuda):
    verdict = cuda.confirm(operator("loss"), kernel_file("cooperative_cub.cu"), profile=True)
    assert verdict.status == "ok", verdict.message
    assert Flag.SPINS_ON_BLOCKS not in verdict.flags
    [resources] = verdict.resources
    assert resources.shared_bytes > 98304
    assert 0 < resources.occupancy < 1
    assert verdict.sanitizer.status == "clean", verdict.sanitizer.message
    assert verdict.profile.available, verdict.profile.digest
    assert verdict.profile.kernels[0].metrics["duration_us"] > 0
    assert len(verdict.profile.kernels[0].stalls) == 3


def test_tensor_cores_meet_tf32_and_not_fp32(cuda):
    [verdict] = cuda.job(operator("matmul"), [kernel_file("wmma.cu")], Precision.TF32)
    assert verdict.status == "ok", verdict.message
    assert "fp32" not in verdict.classes_met


def test_clusters_and_tensor_maps_run_on_hopper_and_are_refused_elsewhere(cuda):
    [verdict] = cuda.job(operator("relu"), [kernel_file("cluster_tensor_map.cu")])
    if cuda.runner.environment.device.arch == "sm_90":
        assert (verdict.status, Flag.TENSOR_MAPS in verdict.flags) == ("ok", True), verdict.message
    else:
        assert verdict.status == "invalid"


@pytest.mark.parametrize(
    ("fault", "words"), [("races", "Race reported"), ("reads_past_end", "Invalid __global__ read")]
)
def test_the_sanitizer_finds_what_a_right_answer_hides(cuda, fault, words):
    verdict = cuda.confirm(operator("relu"), kernel_file("hidden_faults.cu", fault))
    assert verdict.status == "wrong", verdict.sanitizer
    assert words in verdict.message
    assert "kernel.cu" in verdict.message
    assert verdict.speedup is None


def test_spinning_on_other_blocks_is_flagged(cuda):
    [verdict] = cuda.job(operator("relu"), [kernel_file("hidden_faults.cu", "spins")])
    assert (verdict.status, Flag.SPINS_ON_BLOCKS in verdict.flags) == ("ok", True), verdict.message


def test_a_cooperative_grid_that_does_not_fit_is_told_so(cuda):
    source = kernel_file("hidden_faults.cu").replace(
        'grid = ["x_dim0"]', "grid = [100000]\ncooperative = true"
    )
    [verdict] = cuda.job(operator("relu"), [source])
    assert (verdict.status, "SM_COUNT" in verdict.message) == ("invalid", True), verdict.message


def test_a_baseline_that_waits_for_the_gpu_does_not_deadlock(cuda):
    assert cuda.admit(expression_operator("x * x.abs().max().item()")).status == "ok"
