"""`gpu-runner worker` with the scripted runner in place of the real one. It imports no Django."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from gpu_runner import cli, worker
from gpu_runner.contracts import Stage, Target
from gpu_runner.plan import kernel_hash
from tests.support.runner import ScriptedRunner


class SteeredRunner(ScriptedRunner):
    """Steered through files in the current folder, and by SCRIPTED_JOB_S and SCRIPTED_TORCH.

    It adds each job that it takes to `taken`. While `hold` exists it keeps a screen in hand, and says so
    with `holding-PID`. A kernel whose hash is in `deadly` kills it.
    """

    def __init__(self, target=Target.CPU):
        super().__init__(torch=os.environ.get("SCRIPTED_TORCH", "2.13.0"))
        self.target = target
        self._closed = threading.Event()

    def close(self):
        self._closed.set()

    def run(self, job):
        hashes = [kernel_hash(task.source) for task in job.kernels]
        with Path("taken").open("a") as taken:
            print(os.getpid(), job.id, job.stage, *hashes, file=taken)
        if Path("deadly").exists() and Path("deadly").read_text() in hashes:
            os.kill(os.getpid(), signal.SIGKILL)
        if hashes and job.stage is Stage.SCREEN:
            self._wait_while_held()
        time.sleep(float(os.environ.get("SCRIPTED_JOB_S", 0)))
        self.jobs.clear()
        return super().run(job)

    def _wait_while_held(self):
        while Path("hold").exists() and not self._closed.is_set():
            Path(f"holding-{os.getpid()}").touch()
            time.sleep(0.02)


if __name__ == "__main__":
    worker.Runner = SteeredRunner
    sys.exit(cli.main(["worker", "--target", "cpu", *sys.argv[1:]]))
