"""What can be known of an operator file, and changed in it, without running it."""

import ast
from collections.abc import Iterator, Mapping

from gpu_runner.contracts import OperatorSpec, Target
from gpu_runner.limits import MAX_SOURCE_BYTES
from gpu_runner.plan.errors import unknown
from gpu_runner.syntax import parse_python, parse_python_expression
from gpu_runner.text import TOO_LARGE, normalise

CPU_SIZES = "CPU_SIZES"
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


class OperatorError(ValueError):
    """The file is not an operator, or an override does not fit it."""


def settable(source: str) -> dict[str, str]:
    """The top-level constants, each with the text of its last value."""
    found: dict[str, str] = {}
    for statement in _parse(source).body:
        found |= dict.fromkeys(_bound(statement), "")
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                found |= _values(target, statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            found |= _values(statement.target, statement.value)
    found.pop(CPU_SIZES, None)
    return found


def effective_overrides(spec: OperatorSpec, target: Target) -> dict[str, str]:
    """The user's overrides, over the small sizes that the file offers for the cpu target."""
    return (_cpu_sizes(spec.source) if target is Target.CPU else {}) | spec.overrides


def override_tree(source: str, overrides: Mapping[str, str]) -> ast.Module:
    """The file's syntax tree, with each override assigned after every statement that binds its name."""
    tree, known = _parse(source), settable(source)
    for name in overrides:
        if name not in known:
            raise OperatorError(f"cannot set {unknown('constant', name, known)}")
    values = {name: _literal(name, text) for name, text in overrides.items()}
    tree.body = _with_overrides(tree.body, values)
    return ast.fix_missing_locations(tree)


def apply_overrides(source: str, overrides: Mapping[str, str]) -> str:
    tree = override_tree(source, overrides)
    return ast.unparse(tree) + "\n" if overrides else normalise(source)


def _parse(source: str) -> ast.Module:
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise OperatorError(TOO_LARGE)
    try:
        return parse_python(normalise(source))
    except SyntaxError as error:
        raise OperatorError(f"the operator is not valid Python: {error.msg}, line {error.lineno}") from None
    except _UNREADABLE as error:
        raise OperatorError(f"the operator is not valid Python: {error}") from None


def _literal(name: str, text: str) -> ast.expr:
    try:
        node = parse_python_expression(text.strip())
        ast.literal_eval(node)
    except _UNREADABLE:
        raise OperatorError(
            f"{name} must be set to a Python literal, such as 64 or (3, 3): {text[:80]!r}"
        ) from None
    return node


def _with_overrides(body: list[ast.stmt], values: Mapping[str, ast.expr]) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for statement in body:
        if not isinstance(statement, _SCOPES):
            for field in ("body", "orelse", "finalbody"):
                if inner := getattr(statement, field, None):
                    setattr(statement, field, _with_overrides(inner, values))
        result.append(statement)
        for name in dict.fromkeys(_bound(statement)):
            if name in values:
                result.append(
                    ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], values[name]), statement)
                )
    return result


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _values(target: ast.expr, value: ast.expr) -> dict[str, str]:
    match target, value:
        case ast.Name(id=name), _:
            return {name: ast.unparse(value)}
        case ast.Tuple(elts=names), ast.Tuple(elts=parts) if len(names) == len(parts):
            return {k: v for pair in zip(names, parts, strict=True) for k, v in _values(*pair).items()}
    return {}


def _cpu_sizes(source: str) -> dict[str, str]:
    for statement in reversed(_parse(source).body):
        if (
            isinstance(statement, ast.Assign | ast.AnnAssign)
            and statement.value
            and CPU_SIZES in _bound(statement)
        ):
            try:
                return {
                    str(name): repr(value) for name, value in dict(ast.literal_eval(statement.value)).items()
                }
            except _UNREADABLE:
                raise OperatorError(f"{CPU_SIZES} must be a literal dict of constants and values") from None
    return {}
