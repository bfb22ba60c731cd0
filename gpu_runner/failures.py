"""The three parties that can be at fault: the kernel, the operator and the runner."""

from gpu_runner.contracts import AdmissionStatus, VerdictStatus


class KernelFailure(Exception):
    def __init__(self, status: VerdictStatus, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class Refusal(Exception):
    """The operator cannot be admitted."""

    def __init__(self, status: AdmissionStatus, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class RunnerError(Exception):
    """The host cannot do the work. It is never held against a kernel."""
