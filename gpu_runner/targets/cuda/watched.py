"""Has one of NVIDIA's tools watch a kernel's launches."""

import re
import sys
import tempfile
from pathlib import Path

from gpu_runner.build import Build
from gpu_runner.contracts import Buffer, Record, Signature
from gpu_runner.isolation.tools import Confinement, ToolRun, environment_without_secrets, run_tool
from gpu_runner.limits import Limits
from gpu_runner.plan import Resolved

FINISHED = "replay finished"


class Replay(Record):
    cubin: Path
    resolved: Resolved
    buffers: list[Buffer]

    @classmethod
    def of(cls, build: Build, signature: Signature) -> "Replay":
        return cls(
            cubin=build.binary, resolved=build.resolved, buffers=signature.buffers + build.resolved.workspace
        )


def watch(tool: list[str], replay: Replay, samples: Path, limits: Limits) -> ToolRun:
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=samples) as file:
        file.write(replay.model_dump_json())
        file.flush()
        command = [*tool, sys.executable, "-m", "gpu_runner.targets.cuda.replay", file.name]
        return run_tool(command, samples, limits.tool_timeout_s, Confinement(), environment_without_secrets())


def why_unfinished(run: ToolRun, limits: Limits) -> str:
    if run.timed_out:
        return f"it took longer than {limits.tool_timeout_s:g} s"
    lines = [line.strip("= ") for line in run.output.splitlines() if line.strip("= ")]
    return next((line for line in lines if re.search("error|failed", line, re.IGNORECASE)), "no cause given")[
        :300
    ]
