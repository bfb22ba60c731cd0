from gpu_runner.contracts import Verdict
from search.engine.runners import register
from tests.support.runner import ScriptedRunner


class FailingRunner(ScriptedRunner):
    def __init__(self, status="wrong", **settings):
        super().__init__(**settings)
        self.status = status

    def judge(self, task, admission, stage, profile):
        return Verdict(status=self.status, message="off at index 3", stage=stage, kernel_id=task.id)


def online(runner, name="host"):
    register(name, runner.environment)
    return runner
