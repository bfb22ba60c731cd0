"""The hook is private to torch, so this is what notices when it moves."""

from types import SimpleNamespace

from torch._inductor.runtime.benchmarking import benchmarker

from gpu_runner.judge.compile_tuning import tune_with


def test_torch_compile_times_a_configuration_with_the_judges_timer(monkeypatch):
    monkeypatch.setattr(benchmarker, "benchmark_gpu", benchmarker.benchmark_gpu)  # to have it put back
    times_ms = [50, 50, 2, 2, 2, 2, 2, 1, 1, 1]  # a first call loads its code, and one more is held up
    tune_with(SimpleNamespace(time_call=lambda name, prepare, call, collect: call()))

    assert benchmarker.benchmark(fn=lambda: times_ms.pop(0), device="cuda", rep=40) == 2
