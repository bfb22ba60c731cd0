from statistics import median

import pytest

from gpu_runner.comparison import compare
from gpu_runner.contracts import Admission, Flag, Floor, Sanitizer, Timing, Verdict
from gpu_runner.verdicts import with_sanitizer, with_speed

FLOOR = Floor(time_ms=1, bound="memory", size_bytes=1, flops=0, bytes_per_s=1000, flops_per_s=0)
ADMISSION = Admission(status="ok", message="", precision="fp32", floor=FLOOR)


def confirmed(kernel_ms, **baselines_ms):
    samples = {"kernel": kernel_ms, **baselines_ms}
    timings = [Timing(name=name, time_ms=median(times), samples_ms=times) for name, times in samples.items()]
    comparisons = [compare(name, kernel_ms, times) for name, times in baselines_ms.items()]
    verdict = Verdict(status="ok", message="", timings=timings, comparisons=comparisons)
    return with_speed(verdict, ADMISSION, timings[1:], timings[1].time_ms)


def test_the_speed_up_is_against_the_fastest_baseline_with_eager_beside_it():
    verdict = confirmed([2] * 20, eager=[10] * 20, compile=[3] * 20)
    assert (verdict.baseline, verdict.speedup, verdict.speedup_eager) == ("compile", 1.5, 5)
    assert (verdict.floor_share, verdict.flags) == (0.5, [])
    assert "faster (1.5 to 1.5); 50% of the floor, which memory sets" in verdict.message


def test_a_kernel_that_beats_the_floor_is_flagged():
    assert confirmed([0.5] * 20, compile=[3] * 20).flags == [Flag.BEATS_FLOOR]


def test_a_baseline_that_was_held_up_does_not_become_a_speed_up():
    verdict = confirmed([2] * 20, compile=[100] * 12 + [1.4] * 8)
    assert (verdict.speedup, verdict.flags) == (pytest.approx(0.7), [Flag.NOISY])


@pytest.mark.parametrize(
    ("finding", "uses_mbarriers", "flags", "status"),
    [
        ("racecheck: Race reported", False, [], "wrong"),
        ("racecheck: Race reported", True, [], "ok"),
        ("racecheck: Race reported", True, [Flag.NOT_REPEATABLE], "wrong"),
        ("memcheck: Invalid read", True, [], "wrong"),
    ],
)
def test_only_a_race_among_mbarriers_that_never_shows_is_left_to_the_reviewer(
    finding, uses_mbarriers, flags, status
):
    passing = confirmed([2] * 20, compile=[3] * 20).model_copy(update={"flags": flags})
    verdict = with_sanitizer(passing, Sanitizer(status="errors", message=finding), uses_mbarriers)
    assert verdict.status == status
    assert (verdict.speedup, verdict.flags) == ((1.5, [Flag.POSSIBLE_RACE]) if status == "ok" else (None, []))
