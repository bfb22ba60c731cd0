from dataclasses import replace

import pytest

from gpu_runner.contracts import Target
from gpu_runner.limits import Limits
from gpu_runner.runner import Runner
from tests.gpu_runner.kit import Judge


def _judge(target):
    with Runner(target, replace(Limits.from_environment(), call_timeout_s=4)) as runner:
        yield Judge(runner)


@pytest.fixture(scope="session")
def cpu():
    yield from _judge(Target.CPU)


@pytest.fixture(scope="session")
def cuda():
    yield from _judge(Target.CUDA)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def judge(request):
    return request.getfixturevalue(request.param)
