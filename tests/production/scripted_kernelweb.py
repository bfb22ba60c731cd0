"""The `kernelweb` command with the scripted runner in place of the real one."""

import sys

from gpu_runner import runner
from tests.support.runner_process import SteeredRunner

if __name__ == "__main__":
    runner.Runner = SteeredRunner
    runner.default_target = lambda: runner.Target.CPU
    from kernelweb.cli import main

    sys.exit(main())
