"""What the benchmarks of the runner share."""

import json
from pathlib import Path

from gpu_runner.contracts import Admission, Job, KernelTask, OperatorSpec, Precision, Target, Verdict
from gpu_runner.runner import Runner

Line = dict[str, object]
LIBRARY = Path(__file__).parent.parent / "search" / "library"
CANDIDATES = Path(__file__).parent / "candidates"


def operator(name: str, folder: Path = LIBRARY / "operators") -> OperatorSpec:
    return OperatorSpec(name=name, source=(folder / f"{name}.py").read_text())


def busy_kernel(target: Target, links: int) -> str:
    """A kernel for candidates/relu.py whose time grows with `links`."""
    shape = "grid = [16]\nblock = [256]\n" if target is Target.CUDA else ""
    launch = f'[[launch]]\nkernel = "busy"\n{shape}args = ["x", "out"]'
    return f"/* plan\ndefine.LINKS = {links}\n{launch}\n*/\n{(CANDIDATES / 'busy.h').read_text()}"


class Admitted:
    def __init__(self, runner: Runner, spec: OperatorSpec, precision: Precision | None = None) -> None:
        self.runner = runner
        self.spec = spec
        self.admission: Admission = runner.admit(spec, precision)
        if self.admission.status != "ok":
            raise SystemExit(f"{spec.name} was not admitted: {self.admission.message}")

    def judge(self, kernels: list[KernelTask], **fields: object) -> list[Verdict]:
        job = Job(id="", target=self.runner.target, operator=self.spec, kernels=kernels)
        return list(self.runner.verdicts(job.model_copy(update=fields), self.admission))

    def passing(self, sources: list[str], **fields: object) -> list[Verdict]:
        """A benchmark that timed failures would flatter us, since they end early."""
        verdicts = self.judge([KernelTask(source=source) for source in sources], **fields)
        for verdict in verdicts:
            if verdict.status != "ok":
                raise SystemExit(f"a {self.spec.name} candidate is {verdict.status}: {verdict.message}")
        return verdicts


def report(line: Line, as_json: bool) -> None:
    words = (
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in line.items()
    )
    print(json.dumps(line) if as_json else ", ".join(words), flush=True)
