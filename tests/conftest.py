import os
import signal

import pytest

from gpu_runner.contracts import Target
from gpu_runner.runner import default_target

# torch.compile takes 10 to 30 s for each operator, so only the tests that are about it turn it on.
os.environ.setdefault("GPU_RUNNER_TORCH_COMPILE", "0")
os.environ.setdefault("GPU_RUNNER_CONFIRM_S", "0.2")
# Tests share the cores, and a thread that spins would starve the one that it waits for.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    if default_target() is not Target.CUDA:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and PyCUDA"))
