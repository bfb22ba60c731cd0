"""Reads a kernel's PTX: does it match its plan, can it keep state, does it wait on other blocks?"""

import math
import re
from collections import defaultdict

from gpu_runner.plan import Resolved
from gpu_runner.plan.errors import unknown
from gpu_runner.plan.resolve import ResolvedLaunch
from gpu_runner.targets.compiler import refuse

_COMMENT_OR_LINE_INFO = re.compile(r"//[^\n]*|/\*.*?\*/|^\s*\.(?:loc|file)\s[^\n]*", re.MULTILINE | re.DOTALL)
_FUNCTION_START = re.compile(r"^(?=(?:\.\w+\s+)?\.(?:entry|func)\b)", re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{;]*)")  # name, parameters, directives
_SHAPE = re.compile(r"\.(maxntid|reqnctapercluster)\s+(\d+(?:\s*,\s*\d+)*)")
_GLOBAL = re.compile(r"(?<![\w.:])\.global\s+(?:\.\w+(?:\([^)]*\))?\s+|\d+\s+)*([\w$%]+)")
_LITERAL = re.compile(r"\$str|__unnamed_")  # what printf and assert are handed
_HEAP = re.compile(r"\.extern\s+\.func[^;]*?\b(?:malloc|__nv_aligned_device_malloc\w*)\s*\(")
_INSTRUCTION = re.compile(r"(?:[\s{}]|[\w$]+:\s)*(?:@!?[%\w]+\s+)?([\w.:]+)(.*)", re.DOTALL)
_NAME = re.compile(r"[%\w$]+")
_ONLY_READS = {"ld", "ldu", "prefetch", "setp", "isspacep", ""}
_PASSES_ON = {"mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or"}
_POLL = re.compile(
    r"\bld\.(?!\S*shared)\S*(?:volatile|acquire|relaxed|\.cv)"
    r"|\batom\.(?!\S*shared)(?:\S*cas\S*\s[^;]*\],\s*-?\d|\S*exch|\S*(?:add|or)\S*\s[^;]*\],\s*0\s*;)"
)
_WORK = re.compile(r"\bst\.|\bmma\.|\bfma\.")
_LOOP_LINES = 40


def without_comments(ptx: str) -> str:
    return _COMMENT_OR_LINE_INFO.sub("", ptx)


def check_launches(ptx: str, resolved: Resolved) -> None:
    entries = {name: (params, directives) for name, params, directives in _ENTRY.findall(ptx)}
    for launch in resolved.launches:
        if launch.kernel not in entries:
            raise refuse(f'{unknown("kernel", launch.kernel, entries)}. It must be extern "C" __global__')
        declared, directives = entries[launch.kernel]
        _check_shape(directives, launch)
        params = [part for part in declared.split(",") if part.strip()]
        if len(params) != len(launch.args):
            raise refuse(
                f"{launch.kernel} takes {len(params)} arguments and its launch passes {len(launch.args)}. "
                "Only buffers and tensor maps are passed; sizes are constexpr"
            )
        for place, (param, name) in enumerate(zip(params, launch.args, strict=True), 1):
            if name in resolved.tensor_maps and "[128]" not in param:
                raise refuse(
                    f"argument {place} of {launch.kernel} must be const __grid_constant__ CUtensorMap"
                )
            if name not in resolved.tensor_maps and not re.search(r"\.[ub]64\s", param):
                raise refuse(
                    f"argument {place} of {launch.kernel} must be a pointer, since {name} is a buffer"
                )


def _check_shape(directives: str, launch: ResolvedLaunch) -> None:
    """The driver would refuse these too, but only on a GPU, and without saying which size is wrong."""
    stated = {name: [int(size) for size in sizes.split(",")] for name, sizes in _SHAPE.findall(directives)}
    threads = math.prod(launch.block)
    if threads > (most := math.prod(stated.get("maxntid", [threads]))):
        raise refuse(f"{launch.kernel} has a block of {threads} threads, and __launch_bounds__ of {most}")
    cluster = stated.get("reqnctapercluster", [])
    if any(blocks % size for blocks, size in zip(launch.grid, cluster, strict=False) if size):
        raise refuse(
            f"{launch.kernel} has a grid of {list(launch.grid)}, "
            f"which is no multiple of its __cluster_dims__, {cluster}"
        )


def refuse_hidden_state(ptx: str) -> None:
    """Constant tables live in global memory too, so a variable is state only if it could be written."""
    if _HEAP.search(ptx):
        raise refuse("a kernel may not allocate memory; declare a workspace in the plan")
    variables = {name for name in _GLOBAL.findall(ptx) if not _LITERAL.match(name)}
    in_tables = [name for name in re.findall(r"generic\(([\w$]+)\)", ptx) if name in variables]
    written = [name for function in _FUNCTION_START.split(ptx) for name in _escaping(function, variables)]
    if state := written + in_tables:
        raise refuse(
            f"the global variable {state[0]} could keep state between calls. "
            "Use a workspace for scratch memory, and __constant__ for a table"
        )


def _escaping(function: str, variables: set[str]) -> list[str]:
    """The variables whose address reaches anything but address arithmetic and loads."""
    used = variables.intersection(_NAME.findall(function.partition("{")[2]))
    if not used:
        return []
    flows: defaultdict[str, set[str]] = defaultdict(set)
    sinks: set[str] = set()
    for statement in function.partition("{")[2].split(";"):
        if not (instruction := _INSTRUCTION.match(statement)):
            continue
        opcode, operands = instruction[1].partition(".")[0], _NAME.findall(instruction[2])
        if opcode in _PASSES_ON and not instruction[2].lstrip().startswith("{"):
            for operand in operands[1:]:
                flows[operand].add(operands[0])
        elif opcode not in _ONLY_READS:
            sinks.update(operands)
    return [name for name in sorted(used) if _reached(name, flows) & sinks]


def _reached(start: str, flows: defaultdict[str, set[str]]) -> set[str]:
    reached, waiting = {start}, [start]
    while waiting:
        new = flows[waiting.pop()] - reached
        reached |= new
        waiting.extend(new)
    return reached


def polling_kernels(ptx: str) -> list[str]:
    """The entries with a short loop that does nothing but read global memory afresh. A heuristic."""
    return [
        entry[1] for body in _FUNCTION_START.split(ptx) if (entry := _ENTRY.search(body)) and _polls(body)
    ]


def _polls(body: str) -> bool:
    lines = [line for line in map(str.strip, body.splitlines()) if line and not line.startswith(".")]
    labels: dict[str, int] = {}
    for at, line in enumerate(lines):
        if label := re.match(r"([\w$]+):", line):
            labels[label[1]] = at
        jump = re.search(r"\bbra(?:\.uni)?\s+([\w$]+)", line)
        if jump and at - labels.get(jump[1], -_LOOP_LINES) < _LOOP_LINES:
            loop = "\n".join(lines[labels[jump[1]] : at + 1])
            if _POLL.search(loop) and not _WORK.search(loop):
                return True
    return False
