"""The package's two operators. `forward` chooses between the kernel and PyTorch; `launch` is the kernel."""

import hashlib
import math
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
import torch.compiler.config
from torch.utils._pytree import tree_leaves

from . import cuda, shapes
from .fallback import fall_back
from .manifest import Buffer
from .shapes import ALL_SHAPES, ARGUMENTS, INPUTS, MANIFEST, ORIGINALS

_FIRST = MANIFEST.shapes[0]
# A schema has no type for an argument such as a string or a tuple, so `forward` takes the approved one.
_PARAMETERS = [name for name in ARGUMENTS if name in INPUTS or name in _FIRST.scalars]
_VERSION = hashlib.sha256(repr(MANIFEST).encode()).hexdigest()[:16]
_reference_lock = threading.Lock()


def _launch(index: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    # A saved graph reaches this without `choose`, and a kernel given other tensors would corrupt memory.
    if cause := shapes.obstacle(index, tensors) if shapes.fits(index, tensors) else "the shapes differ":
        raise RuntimeError(f"{MANIFEST.name}::launch cannot take these tensors: {cause}")
    shape, device = MANIFEST.shapes[index], tensors[0].device
    operands = zip((*shape.inputs, *shape.weights), tensors, strict=True)
    buffers = {buffer.name: _aligned(tensor, buffer) for buffer, tensor in operands}
    buffers |= {buffer.name: _allocate(buffer, device) for buffer in (*shape.outputs, *shape.workspace)}
    addresses = {name: tensor.data_ptr() for name, tensor in buffers.items()}
    program = shapes.program(index, device.index or 0)
    if isinstance(program, cuda.Program):
        program.run(addresses, torch.cuda.current_stream(device).cuda_stream)
    else:
        program.run(addresses)
    return [buffers[output.name] for output in shape.outputs]


def _launch_differentiable(index: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """`choose` cannot see gradients through torch.vmap, and a saved graph does not ask it."""
    if cause := shapes.gradients_wanted(tensors):
        fall_back(cause)
        return _reference(index, dict(zip(INPUTS, tensors, strict=False)), tensors[len(INPUTS) :])
    with torch._C._AutoDispatchBelowAutograd():
        outputs: list[torch.Tensor] = launch(index, tensors)
    return outputs


def _launch_fake(index: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    outputs = MANIFEST.shapes[index].outputs
    return [tensors[0].new_empty(output.shape, dtype=getattr(torch, output.dtype)) for output in outputs]


def _launch_mapped(
    info: Any, axes: tuple[None, list[int | None]], index: int, tensors: list[torch.Tensor]
) -> tuple[list[torch.Tensor], int]:
    """torch.vmap's rule: one launch for each item."""
    operands = list(zip(tensors, axes[1], strict=True))
    items = [
        launch(index, [tensor if axis is None else tensor.select(axis, item) for tensor, axis in operands])
        for item in range(info.batch_size)
    ]
    return [torch.stack(outputs) for outputs in zip(*items, strict=True)], 0


def _allocate(buffer: Buffer, device: torch.device) -> torch.Tensor:
    """From torch's allocator at each call, which is what makes streams, threads and CUDA graphs safe."""
    dtype, alignment = getattr(torch, buffer.dtype), MANIFEST.alignment_bytes
    tensor = torch.empty(buffer.shape, dtype=dtype, device=device)
    if tensor.data_ptr() % alignment:
        size_bytes = math.prod(buffer.shape) * dtype.itemsize
        storage = torch.UntypedStorage(size_bytes + alignment, device=device)
        start = -storage.data_ptr() % alignment
        tensor.set_(storage[start : start + size_bytes], 0, tensor.shape, tensor.stride())
    return tensor.zero_() if buffer.zero else tensor


def _aligned(tensor: torch.Tensor, buffer: Buffer) -> torch.Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % MANIFEST.alignment_bytes == 0:
        return tensor
    return _allocate(buffer, tensor.device).copy_(tensor)


def _forward(*values: Any) -> Any:
    # torch.compile's cache knows this operator only by name, and would keep an earlier version's choice of
    # shape. Each thread has a tag of its own, and this runs in the one that compiles, before the look-up.
    if _VERSION not in torch.compiler.config.cache_key_tag:
        torch.compiler.config.cache_key_tag += _VERSION
    given = dict(zip(_PARAMETERS, values, strict=False))
    weights = list(values[-1]) if _FIRST.weights else []
    tensors = [given[name] for name in INPUTS] + weights
    index, cause = shapes.choose(ALL_SHAPES, tensors, given)
    if cause:
        fall_back(cause)
    outputs = _reference(_shape_with(weights), given, weights) if cause else launch(index, tensors)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _shape_with(weights: list[torch.Tensor]) -> int:
    sizes = [list(weight.shape) for weight in weights]
    fitting = (at for at in ALL_SHAPES if [each.shape for each in MANIFEST.shapes[at].weights] == sizes)
    return next(fitting, 0)


def _reference(index: int, given: Mapping[str, Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
    paths = [buffer.path for buffer in MANIFEST.shapes[index].weights]
    if len(paths) != len(weights):
        raise ValueError(f"weights must hold these {len(paths)} tensors, in order: {', '.join(paths)}")
    known = {**ORIGINALS[index].constants, **given}
    with _reference_lock:  # functional_call swaps the model's weights while it runs
        named = dict(zip(paths, weights, strict=True))
        result = torch.func.functional_call(_model(index), named, tuple(known[name] for name in ARGUMENTS))
    return [leaf for leaf in tree_leaves(result) if leaf is not None]


@cache
def _model(index: int) -> torch.nn.Module:
    # A new thread is outside the caller's tracing, in which the model would be built of fake tensors.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ORIGINALS[index].build).result()


def _forward_schema() -> str:
    parameters = [f"{'Tensor' if name in INPUTS else 'Scalar'} {name}" for name in _PARAMETERS]
    if _FIRST.weights:  # as a list, since an operator can have only 64 arguments
        parameters.append(f"Tensor[] {'model_weights' if 'weights' in ARGUMENTS else 'weights'}")
    return f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * len(_FIRST.outputs))})"


_LAUNCH, _FORWARD = f"{MANIFEST.name}::launch", f"{MANIFEST.name}::forward"
torch.library.define(_LAUNCH, "(int shape, Tensor[] tensors) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
torch.library.impl(_LAUNCH, "CompositeExplicitAutograd", _launch)
torch.library.impl(_LAUNCH, "Autograd", _launch_differentiable)
torch.library.register_fake(_LAUNCH, _launch_fake)
torch.library.register_vmap(_LAUNCH, _launch_mapped)
# Autograd and torch.compile look inside a composite operator, so they see the kernel or PyTorch's own steps.
torch.library.define(_FORWARD, _forward_schema(), tags=torch.Tag.pt2_compliant_tag)
torch.library.impl(_FORWARD, "CompositeImplicitAutograd", _forward)

launch = getattr(torch.ops, MANIFEST.name).launch.default
forward = getattr(torch.ops, MANIFEST.name).forward.default
