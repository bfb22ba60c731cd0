"""The usual way to judge a candidate, as the evaluator benchmark's baseline.

A process of its own builds the kernel with `load_inline`, checks it five times with `allclose`, and times it
100 times. Inputs are drawn on the GPU and PyTorch itself is not timed, both of which favour this baseline.

    python extension_harness.py OPERATOR.py FOLDER

FOLDER holds extension.cu, which defines `run`, and receives the build.
"""

import json
import os
import runpy
import statistics
import sys
from pathlib import Path

from filelock import FileLock

from gpu_runner.contracts import Role, Signature
from gpu_runner.plan import Resolved, translation_unit

_DECLARATION = "torch::Tensor run(std::vector<torch::Tensor> given)"


def extension_source(source: str, resolved: Resolved, signature: Signature) -> str:
    """The same device code, with the host code that its plan stands for."""
    given = [buffer for buffer in signature.buffers if buffer.role is not Role.OUTPUT]
    lines = [f"auto {buffer.name} = given[{at}];" for at, buffer in enumerate(given)]
    for buffer in (*signature.of(Role.OUTPUT), *resolved.workspace):
        factory = "zeros" if buffer.name in resolved.zeroed else "empty"
        options = f"given[0].options().dtype(torch::k{buffer.dtype.capitalize()})"
        lines.append(f"auto {buffer.name} = torch::{factory}({{{str(buffer.shape)[1:-1]}}}, {options});")
    dtypes = {buffer.name: buffer.dtype for buffer in (*signature.buffers, *resolved.workspace)}
    for launch in resolved.launches:
        pointers = [
            f"{name}.data_ptr<{'double' if dtypes[name] == 'float64' else 'float'}>()" for name in launch.args
        ]
        lines.append(f"{launch.kernel}<<<dim3{launch.grid}, dim3{launch.block}>>>({', '.join(pointers)});")
    return "\n".join([translation_unit(source, resolved), _DECLARATION + " {", *lines, "return out;", "}"])


def main(operator: str, folder: Path) -> None:
    import torch
    from torch.utils.cpp_extension import load_inline

    os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    cuda_source = (folder / "extension.cu").read_text()
    module = load_inline(
        "candidate", _DECLARATION + ";", cuda_source, functions=["run"], build_directory=str(folder)
    )
    names = runpy.run_path(operator)
    torch.backends.cudnn.allow_tf32 = False
    with FileLock(folder.parent / "gpu.lock"), torch.no_grad(), torch.device("cuda"):
        model = names["Model"](*names["get_init_inputs"]())
        for _ in range(5):
            inputs = names["get_inputs"]()
            given = [*inputs, *model.parameters()]
            if not torch.allclose(module.run(given), model(*inputs), rtol=1e-4, atol=1e-4):
                raise SystemExit("the candidate is wrong")
        times_ms = []
        for _ in range(100):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            module.run(given)
            end.record()
            end.synchronize()
            times_ms.append(start.elapsed_time(end))
    print(json.dumps({"time_ms": statistics.median(times_ms)}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
