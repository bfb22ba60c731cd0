"""How often a confirmation says "same" of a kernel and itself, and "faster" against a copy with 5% more work.

python benchmarks/comparisons.py [--target cuda|cpu] [--trials 20] [--longer 1] [--json]
"""

import argparse
import statistics
from collections import Counter
from dataclasses import replace

from judging import CANDIDATES, Admitted, busy_kernel, operator, report

from gpu_runner.contracts import KernelTask, Stage, Target
from gpu_runner.limits import Limits
from gpu_runner.runner import Runner, default_target

_LINKS = {Target.CUDA: 100_000, Target.CPU: 3_000_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=Target, default=default_target())
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--longer", type=int, default=1, help="multiplies the kernel's work")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    links = _LINKS[args.target] * args.longer
    # Neither torch.compile nor the sanitizer bears on the comparison of two kernels.
    limits = replace(Limits.from_environment(), torch_compile=0, tool_timeout_s=0)
    with Runner(args.target, limits) as runner:
        admitted = Admitted(runner, operator("relu", CANDIDATES))
        for extra, expected in ((0, "same"), (5, "faster")):
            other = KernelTask(source=busy_kernel(args.target, links * (100 + extra) // 100), params={})
            sources = [busy_kernel(args.target, links)] * args.trials
            verdicts = admitted.passing(sources, stage=Stage.CONFIRM, incumbent=other)
            found = [verdict.comparisons[0] for verdict in verdicts]
            line = {
                "extra_work_percent": extra,
                "expected": expected,
                "right": Counter(str(comparison.outcome) for comparison in found)[expected],
                "trials": args.trials,
                "kernel_ms": statistics.median(verdict.time_ms or 0 for verdict in verdicts),
                "median_ratio": statistics.median(comparison.ratio for comparison in found),
                "device": runner.environment.device.name,
            }
            report(line, args.json)


if __name__ == "__main__":
    main()
