"""Small operators and kernels of our own, and a judge that admits each operator once."""

import json
from pathlib import Path

from gpu_runner.contracts import Job, KernelTask, OperatorSpec, Stage, Target

HERE = Path(__file__).parent
_C_TYPES = {"float32": "float", "int64": "long long", "bool": "bool"}


def operator(name, **overrides):
    source = (HERE / "operators" / f"{name}.py").read_text()
    return OperatorSpec(name=name, source=source, overrides={k: repr(v) for k, v in overrides.items()})


def expression_operator(forward, inputs="torch.rand(16, 32)", init="pass", arguments="x"):
    """An operator that differs from the others only in a line or two."""
    template = (HERE / "operators" / "template.txt").read_text()
    source = template.format(forward=forward, inputs=inputs, init=init, arguments=arguments)
    return OperatorSpec(name="expression", source=source)


def kernel_file(name, fault=""):
    return (f"#define {fault}\n" if fault else "") + (HERE / "kernels" / name).read_text()


def portable_kernel(name, target, args, fault="", plan="", prelude=""):
    """kernels/NAME.h for either target, with `fault` switched on."""
    shape = "grid = [64]\nblock = [128]\n" if target is Target.CUDA else ""
    launch = f'[[launch]]\nkernel = "kernel"\n{shape}args = {json.dumps(args)}'
    code = kernel_file("portable.h") + kernel_file(f"{name}.h", fault)
    return f"/* plan\n{plan}\n{launch}\n*/\n{prelude}\n{code}"


class Judge:
    def __init__(self, runner):
        self.runner = runner
        self.target = runner.target
        self._admissions = {}

    def admit(self, spec, precision=None):
        key = (spec.model_dump_json(), precision)
        if key not in self._admissions:
            self._admissions[key] = self.runner.admit(spec, precision)
        return self._admissions[key]

    def source(self, spec, fault="", name=None, args=None, **parts):
        buffers = self.admit(spec).signature.buffers
        args = args or [buffer.name for buffer in buffers]
        return portable_kernel(name or spec.name, self.target, args, fault, **parts)

    def job(self, spec, sources, precision=None, **fields):
        admission = self.admit(spec, precision)
        assert admission.status == "ok", admission.message
        kernels = [KernelTask(id=str(at), source=source) for at, source in enumerate(sources)]
        result = self.runner.run(
            Job(id="test", target=self.target, operator=spec, admission=admission, kernels=kernels, **fields)
        )
        assert not result.error
        return result.verdicts

    def screen(self, spec, fault="", precision=None, **parts):
        return self.job(spec, [self.source(spec, fault, **parts)], precision)[0]

    def screen_each(self, spec, *bodies):
        """Screens kernels that are one line each: statements that set `out[i]`."""
        buffers = self.admit(spec).signature.buffers
        pointers = ", ".join(f"{_C_TYPES[buffer.dtype]}* {buffer.name}" for buffer in buffers)
        preludes = [f"#define BUFFERS {pointers}\n#define BODY {body}" for body in bodies]
        return self.job(spec, [self.source(spec, prelude=prelude) for prelude in preludes])

    def confirm(self, spec, source, **fields):
        return self.job(spec, [source], stage=Stage.CONFIRM, **fields)[0]
