"""A plan as plain numbers, for one signature, device and set of tuning values."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping

from gpu_runner import limits
from gpu_runner.contracts import ITEM_BYTES, Buffer, Device, Record, Role, Signature, Target
from gpu_runner.plan.declarations import declarations
from gpu_runner.plan.errors import PlanError, unknown
from gpu_runner.plan.expressions import Expression, Scope
from gpu_runner.plan.schema import Launch, Plan, TensorMap
from gpu_runner.text import normalise

Dim3 = tuple[int, int, int]
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_CPU_ARGUMENTS = 1024


class ResolvedLaunch(Record):
    kernel: str
    args: list[str]
    grid: Dim3 = (1, 1, 1)
    block: Dim3 = (1, 1, 1)
    shared_bytes: int = 0
    cooperative: bool = False


class ResolvedTensorMap(Record):
    """Dimensions run innermost first. `strides_bytes` has one entry for each but the first."""

    buffer: str
    dtype: str
    dims: list[int]
    strides_bytes: list[int]
    box: list[int]
    swizzle_bytes: int


class Resolved(Record):
    arch: str  # what to compile for
    params: dict[str, int]
    constants: dict[str, int | float]
    workspace: list[Buffer]
    zeroed: list[str]  # the workspaces that are cleared inside every call
    tensor_maps: dict[str, ResolvedTensorMap]
    launches: list[ResolvedLaunch]


def constants(signature: Signature, device: Device) -> dict[str, int | float]:
    """The names that every plan and kernel for this signature may use."""
    values: dict[str, int | float] = {}
    for buffer in signature.buffers:
        values |= {f"{buffer.name}_dim{axis}": size for axis, size in enumerate(buffer.shape)}
        values[f"{buffer.name}_numel"] = buffer.numel
    return values | signature.scalars | {"SM_COUNT": device.sm_count}


def variants(plan: Plan, signature: Signature, device: Device) -> list[dict[str, int]]:
    """The tuning values that meet `requires`, the default first. Raises if the kernel does not fit at all."""
    _arch(plan, device)
    choices = {name: list(dict.fromkeys(values)) for name, values in plan.tune.items()}
    if math.prod(map(len, choices.values())) > limits.MAX_TUNING_PRODUCT:
        raise PlanError(f"tune has more combinations than the limit of {limits.MAX_TUNING_PRODUCT}")
    scope = _scope(plan, signature, device)
    # Nearest to the default first, so that the cap does not leave the first list's other values untried.
    ranks = sorted(itertools.product(*(range(len(values)) for values in choices.values())), key=sum)
    found, complaints = [], []
    for rank in ranks:
        params = {name: values[at] for (name, values), at in zip(choices.items(), rank, strict=True)}
        if complaint := _unmet(plan, scope, params):
            complaints.append(complaint)
        else:
            found.append(params)
        if len(found) == limits.MAX_VARIANTS:
            break
    if not found:
        raise PlanError(complaints[0] + (", nor do other tuning values pass" if len(ranks) > 1 else ""))
    return found


def resolve(plan: Plan, signature: Signature, device: Device, params: Mapping[str, int]) -> Resolved:
    if params.keys() != plan.tune.keys() or any(params[name] not in plan.tune[name] for name in params):
        raise PlanError(f"the plan does not offer the tuning values {dict(params)}")
    scope = _scope(plan, signature, device)
    if complaint := _unmet(plan, scope, params):
        raise PlanError(complaint)
    workspace = _workspace(plan, scope)
    buffers = {buffer.name: buffer for buffer in (*signature.buffers, *workspace)}
    resolved = Resolved(
        arch=_arch(plan, device),
        params=dict(params),
        constants={**constants(signature, device), **params, **scope.defines()},
        workspace=workspace,
        zeroed=[name for name, entry in plan.workspace.items() if entry.zero],
        tensor_maps={
            name: _tensor_map(name, entry, buffers, scope) for name, entry in plan.tensor_map.items()
        },
        launches=[_launch(launch, device, scope) for launch in plan.launch],
    )
    if resolved.tensor_maps and (device.target is Target.CPU or int(device.arch[3:].rstrip("af")) < 90):
        raise PlanError(f"tensor maps need sm_90 or later, and the device is {device.arch}")
    return resolved


def translation_unit(source: str, resolved: Resolved) -> str:
    """The source with its constants before it, keeping its own line numbers."""
    target = Target.CUDA if resolved.arch.startswith("sm_") else Target.CPU
    lines = declarations(resolved.constants, target)
    return "\n".join(
        ['#line 1 "constants"', *lines, f'#line 1 "kernel{target.suffix}"', normalise(source), ""]
    )


def _scope(plan: Plan, signature: Signature, device: Device) -> Scope:
    known = constants(signature, device)
    arguments = [*(buffer.name for buffer in signature.buffers), *plan.workspace, *plan.tensor_map]
    for names in (arguments, [*known, *plan.tune, *plan.define]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise PlanError(f"the name {twice[0]} is already taken")
    for launch in plan.launch:
        for name in launch.args:
            if name in arguments:
                continue
            if name in known or name in plan.tune or name in plan.define:
                raise PlanError(f"{name} is a constexpr in the code; args takes only buffers and tensor maps")
            raise PlanError(f"in the args of {launch.kernel}, {unknown('buffer', name, arguments)}")
    return Scope(known, plan.define)


def _unmet(plan: Plan, scope: Scope, params: Mapping[str, int]) -> str | None:
    scope.tune(params)
    for requirement in plan.requires:
        if not scope.evaluate(requirement):
            return f"the kernel requires {requirement}, which does not hold for this operator"
    return None


def _arch(plan: Plan, device: Device) -> str:
    if not plan.arch:
        return device.arch
    for arch in sorted(plan.arch, reverse=True):
        if arch.rstrip("af") == device.arch.rstrip("af"):
            return arch
    raise PlanError(f"the kernel is for {', '.join(plan.arch)}, and the device is {device.arch}")


def _workspace(plan: Plan, scope: Scope) -> list[Buffer]:
    buffers = []
    for name, entry in plan.workspace.items():
        shape = [scope.evaluate(size) for size in entry.shape]
        if any(size < 0 for size in shape):
            raise PlanError(f"workspace {name} has a negative size: {shape}")
        buffers.append(Buffer(name=name, role=Role.WORKSPACE, dtype=entry.dtype, shape=shape))
    if sum(buffer.size_bytes for buffer in buffers) > limits.MAX_WORKSPACE_BYTES:
        raise PlanError(f"the workspace is over the limit of {limits.MAX_WORKSPACE_BYTES // 2**30} GiB")
    return buffers


def _launch(launch: Launch, device: Device, scope: Scope) -> ResolvedLaunch:
    if device.target is Target.CPU:
        if extra := sorted(launch.model_fields_set - {"kernel", "args"}):
            raise PlanError(f"a cpu launch has only kernel and args, and {launch.kernel} has {extra[0]}")
        if len(launch.args) > _MAX_CPU_ARGUMENTS:
            raise PlanError(f"{launch.kernel} is over the limit of {_MAX_CPU_ARGUMENTS} arguments")
        return ResolvedLaunch(kernel=launch.kernel, args=launch.args)
    block = _extent(f"the block of {launch.kernel}", launch.block, _MAX_BLOCK, scope)
    if math.prod(block) > 1024:
        raise PlanError(f"the block of {launch.kernel} has {math.prod(block)} threads; the limit is 1024")
    shared_bytes = scope.evaluate(launch.shared)
    if shared_bytes < 0 or 0 < device.shared_bytes_per_block < shared_bytes:
        raise PlanError(
            f"{launch.kernel} asks for {shared_bytes} bytes of shared memory, "
            f"and a block on {device.arch} can have 0 to {device.shared_bytes_per_block}"
        )
    return ResolvedLaunch(
        kernel=launch.kernel,
        args=launch.args,
        grid=_extent(f"the grid of {launch.kernel}", launch.grid, _MAX_GRID, scope),
        block=block,
        shared_bytes=shared_bytes,
        cooperative=launch.cooperative,
    )


def _extent(what: str, sizes: list[Expression] | None, most: Dim3, scope: Scope) -> Dim3:
    if sizes is None:
        raise PlanError(f"{what} is missing")
    x, y, z = [*map(scope.evaluate, sizes), 1, 1][:3]
    if not all(1 <= size <= limit for size, limit in zip((x, y, z), most, strict=True)):
        raise PlanError(f"{what} is {[x, y, z]}, outside the limits of 1 to {list(most)}")
    return x, y, z


def _tensor_map(name: str, entry: TensorMap, buffers: dict[str, Buffer], scope: Scope) -> ResolvedTensorMap:
    if entry.buffer not in buffers:
        raise PlanError(f"in tensor map {name}, {unknown('buffer', entry.buffer, buffers)}")
    buffer = buffers[entry.buffer]
    item = ITEM_BYTES[buffer.dtype]
    dims, box = [*map(scope.evaluate, entry.dims)], [*map(scope.evaluate, entry.box)]
    dense = [item * math.prod(dims[:axis]) for axis in range(1, len(dims))]
    strides = dense if entry.strides is None else [*map(scope.evaluate, entry.strides)]
    swizzle = scope.evaluate(entry.swizzle)
    if len(box) != len(dims) or len(strides) != len(dense):
        raise PlanError(
            f"tensor map {name} needs a box size for each dim, and a stride for each but the first"
        )
    reach = dims[0] * item + sum((size - 1) * stride for size, stride in zip(dims[1:], strides, strict=True))
    rules = {
        "dims must be positive": min(dims) > 0,
        "box sizes must be 1 to 256": all(1 <= size <= 256 for size in box),
        "strides must be multiples of 16 bytes": all(s >= 0 and s % 16 == 0 for s in strides),
        "the box's first size must be a multiple of 16 bytes": box[0] * item % 16 == 0,
        "swizzle must be 0, 32, 64 or 128": swizzle in (0, 32, 64, 128),
        "the box's first size must be at most the swizzle, in bytes": not swizzle or box[0] * item <= swizzle,
        f"dims and strides must stay inside {buffer.name}": reach <= buffer.size_bytes,
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise PlanError(f"in tensor map {name}, {broken[0]}")
    return ResolvedTensorMap(
        buffer=buffer.name,
        dtype=buffer.dtype,
        dims=dims,
        strides_bytes=strides,
        box=box,
        swizzle_bytes=swizzle,
    )
