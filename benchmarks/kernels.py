"""Confirms the bank's best kernel for each operator and class, and its best portable one, on the GPU at hand.

    python benchmarks/kernels.py [--json] [--target cpu] [OPERATOR…]

A portable kernel names no `arch`, so it uses only what an L40S (sm_89) has.
"""

import argparse
from collections.abc import Iterator

from judging import LIBRARY, Admitted, Line, operator, report

from gpu_runner.contracts import KernelTask, Precision, Stage, Target, Verdict
from gpu_runner.plan import parse_plan
from gpu_runner.runner import Runner

ROWS = [
    ("softmax", Precision.FP32),
    ("layernorm", Precision.FP32),
    ("conv2d", Precision.TF32),
    ("conv2d", Precision.FP32),
    ("conv2d_relu_maxpool", Precision.TF32),
    ("conv2d_relu_maxpool", Precision.FP32),
    ("matmul", Precision.FP32),
    ("matmul_fp16", Precision.FP16),
    ("attention", Precision.FP16),
    ("fused_mlp", Precision.FP16),
]
_FIGURES = {
    "status",
    "device",
    "time_ms",
    "baseline",
    "baseline_ms",
    "speedup",
    "speedup_eager",
    "params",
    "flags",
}


def bank(name: str, precision: Precision, target: Target) -> list[KernelTask]:
    paths = sorted((LIBRARY / "bank" / name).glob(f"*{target.suffix}"))
    tasks = [KernelTask(id=path.name, source=path.read_text(), trusted=True) for path in paths]
    return [task for task in tasks if f"// precision: {precision}" in task.source]


def row(runner: Runner, name: str, precision: Precision) -> Iterator[Line]:
    if not (tasks := bank(name, precision, runner.target)):
        return
    admitted = Admitted(runner, operator(name), precision)
    screens = sorted(
        zip(tasks, admitted.judge(tasks), strict=True), key=lambda pair: pair[1].time_ms or float("inf")
    )
    portable = [pair for pair in screens if not parse_plan(pair[0].source).arch]
    confirmed: dict[str, Verdict] = {}
    for is_portable, (task, screen) in ((False, screens[0]), (True, portable[0]))[
        : 1 + (runner.target is Target.CUDA)
    ]:
        if task.id not in confirmed:
            frozen = task.model_copy(update={"params": screen.params})
            confirmed[task.id] = (
                admitted.judge([frozen], stage=Stage.CONFIRM)[0] if screen.time_ms else screen
            )
        verdict = confirmed[task.id]
        yield {
            "operator": name,
            "precision": precision.value,
            "portable": is_portable,
            "kernel": task.id,
            **verdict.model_dump(mode="json", include=_FIGURES),
            "floor_share": verdict.floor_share and min(verdict.floor_share, 1.0),
            "rms_error": next(
                (error.rms_error for error in verdict.errors if error.family == "normal"), None
            ),
            "sanitizer": verdict.sanitizer and verdict.sanitizer.message,
            "message": verdict.message,
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--target", type=Target, default=Target.CUDA)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    all_ok = True
    with Runner(args.target) as runner:
        for name, precision in ROWS:
            if name in args.operators or not args.operators:
                for line in row(runner, name, precision):
                    report(line, args.json)
                    all_ok &= line["status"] == "ok"
    return int(not all_ok)


if __name__ == "__main__":
    raise SystemExit(main())
