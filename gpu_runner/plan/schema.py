"""The plan as it is written."""

import hashlib
import json
import tomllib
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from gpu_runner import limits
from gpu_runner.contracts import ITEM_BYTES
from gpu_runner.plan.errors import PlanError, unknown
from gpu_runner.plan.expressions import parse_expression
from gpu_runner.plan.tokens import plan_comment, refuse_host_files, tokens
from gpu_runner.text import TOO_LARGE, normalise


def _expression(value: object) -> object:
    if isinstance(value, str):
        parse_expression(value)
    elif type(value) is not int or abs(value) >= 2**63:
        raise ValueError("must be a 64-bit integer, or an expression in quotes")
    return value


def _dtype(name: str) -> str:
    if name not in ITEM_BYTES:
        raise ValueError(unknown("dtype", name, ITEM_BYTES))
    return name


Expr = Annotated[int | str, BeforeValidator(_expression)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]
Extent = Annotated[list[Expr], Field(min_length=1, max_length=3)]
TuningValues = Annotated[list[Annotated[int, Field(gt=-(2**63), lt=2**63)]], Field(min_length=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Workspace(_Table):
    dtype: Annotated[str, AfterValidator(_dtype)]
    shape: Annotated[list[Expr], Field(max_length=8)]
    zero: bool = False


class TensorMap(_Table):
    buffer: Name
    dims: Annotated[list[Expr], Field(min_length=1, max_length=5)]
    box: list[Expr]
    strides: list[Expr] | None = None
    swizzle: Expr = 0


class Launch(_Table):
    kernel: Name
    args: list[Name]
    grid: Extent | None = None
    block: Extent | None = None
    shared: Expr = 0
    cooperative: bool = False


class Plan(_Table):
    format: Literal[1] = 1
    arch: list[Annotated[str, Field(pattern=r"^sm_\d{2,3}[af]?$")]] = []
    requires: list[Expr] = []
    tune: dict[Name, TuningValues] = {}
    define: dict[Name, Expr] = {}
    workspace: Annotated[dict[Name, Workspace], Field(max_length=limits.MAX_WORKSPACES)] = {}
    tensor_map: Annotated[dict[Name, TensorMap], Field(max_length=limits.MAX_WORKSPACES)] = {}
    launch: Annotated[list[Launch], Field(min_length=1, max_length=limits.MAX_LAUNCHES)]


def parse_plan(source: str) -> Plan:
    """Reads a kernel file's plan, and refuses a file that no compiler should be shown."""
    try:
        if len(source.encode()) > limits.MAX_SOURCE_BYTES:
            raise PlanError(TOO_LARGE)
    except UnicodeEncodeError:
        raise PlanError("the source is not valid Unicode") from None
    if "\0" in source:
        raise PlanError("the source holds a NUL character")
    source = normalise(source)
    text = plan_comment(source)
    if len(text.lstrip()) > limits.MAX_PLAN_BYTES:
        raise PlanError(f"the plan is over the limit of {limits.MAX_PLAN_BYTES // 1024} KiB")
    if any(line.count(".") > 200 for line in text.splitlines()):
        raise PlanError("the plan nests too deeply")  # tomllib's time is quadratic in a dotted key's length
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise PlanError(f"the plan is not valid TOML: {error}") from None
    try:
        plan = Plan.model_validate(table)
    except ValidationError as error:
        raise PlanError("in the plan, " + "; ".join(map(_describe, error.errors()[:5]))) from None
    refuse_host_files(source)
    return plan


def _describe(error: ErrorDetails) -> str:
    place = ".".join(str(part)[:60] for part in error["loc"])
    if error["type"] == "extra_forbidden":
        return f"{place} is an unknown key"
    if error["type"] == "missing":
        return f"{place} is missing"
    if error["type"] == "too_long":
        return f"{place} is over the limit of {error['ctx']['max_length']} entries"
    return f"{place}: {error['msg'].removeprefix('Value error, ')}"


def kernel_hash(source: str) -> str:
    """Names a kernel by its parsed plan and its tokens, so that comments and spacing do not count."""
    try:
        plan = parse_plan(source).model_dump(exclude_defaults=True)
    except PlanError:
        content = normalise(source)  # the fault may lie in a comment, and its repair must get a new name
    else:
        content = json.dumps([plan, list(tokens(normalise(source)))], sort_keys=True)
    return hashlib.sha256(content.encode(errors="surrogatepass")).hexdigest()
