"""Has torch.compile choose among its GPU kernels' configurations with the timer that will judge the result.

Its own timers count the host's gaps. For a short kernel those hide the difference between configurations, and
a poor choice, which it then caches, can weaken the baseline by a quarter.
"""

import statistics

from gpu_runner.targets.backend import Action, Backend

_CALLS = 9


def tune_with(backend: Backend) -> None:
    from torch._inductor.runtime.benchmarking import benchmarker  # slow to import

    def time_ms(call: Action, *_: object, **__: object) -> float:
        times_ms = [backend.time_call("compile's tuning", tuple, call, tuple) for _ in range(1 + _CALLS)]
        return statistics.median(times_ms[1:])

    benchmarker.benchmark_gpu = time_ms  # type: ignore[method-assign]
