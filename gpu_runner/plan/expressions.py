"""The integer expressions of a plan. They are parsed and walked here, never given to `eval`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from gpu_runner.limits import MAX_EXPRESSION_CHARS
from gpu_runner.plan.errors import PlanError, unknown
from gpu_runner.syntax import parse_python_expression

Expression = int | str

_ARITHMETIC: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type[ast.AST], Callable[[int, int], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NODES = (ast.BinOp, ast.Compare, ast.BoolOp, ast.UnaryOp, ast.Name, ast.Load, ast.And, ast.Or, ast.USub)
_GRAMMAR = "integers, names, + - * // %, comparisons, and, or, min(a, b), max(a, b) and cdiv(a, b)"
# Refused before Python's parser sees them: strings, and digits run into a keyword, on which it warns.
_FOREIGN = re.compile(r"[^\w\s()+\-*/%<>=!,]|\b\d[\d_]*+(?![xX][\da-fA-F]+\b)[^\W\d]")
_MAX_STEPS = 500_000


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_CHARS:
        raise PlanError(f"an expression is over the limit of {MAX_EXPRESSION_CHARS} characters")
    refusal = PlanError(f"{text!r} is not a plan expression, which has only {_GRAMMAR}")
    if _FOREIGN.search(text):
        raise refusal
    try:
        tree = parse_python_expression(" ".join(text.split()))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refusal from None
    if not all(_allowed(node) for node in ast.walk(tree)):
        raise refusal
    return tree


def _allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", None)
        return len(node.args) == 2 if name == "cdiv" else name in ("min", "max") and len(node.args) >= 2
    return isinstance(node, _NODES) or type(node) in _ARITHMETIC or type(node) in _COMPARISONS


class Scope:
    """Evaluates expressions over a signature's constants, one set of tuning values and the defines.

    Defines are worked out when first used, so `requires` can rule out values on which one would fail.
    """

    def __init__(self, constants: Mapping[str, int | float], defines: Mapping[str, Expression]) -> None:
        self._constants = constants
        self._defines = defines
        self._values: dict[str, int] = {}
        self._open: set[str] = set()
        self._steps = 0

    def tune(self, params: Mapping[str, int]) -> None:
        self._values = dict(params)
        self._open = set()

    def evaluate(self, expression: Expression) -> int:
        try:
            return (
                _bounded(expression)
                if isinstance(expression, int)
                else self._walk(parse_expression(expression))
            )
        except ZeroDivisionError:
            raise PlanError(f"{expression!r} divides by zero") from None
        except OverflowError:
            raise PlanError(f"{expression!r} does not fit in 64 bits") from None
        except RecursionError:
            raise PlanError("the plan's expressions nest too deeply") from None

    def defines(self) -> dict[str, int]:
        return {name: self._look_up(name) for name in self._defines}

    def _look_up(self, name: str) -> int:
        if name in self._values:
            return self._values[name]
        if name in self._defines:
            if name in self._open:
                raise PlanError(f"define {name} depends on itself")
            self._open.add(name)
            self._values[name] = self.evaluate(self._defines[name])
            return self._values[name]
        if name not in self._constants:
            raise PlanError(unknown("name", name, {**self._constants, **self._values, **self._defines}))
        value = self._constants[name]
        if not isinstance(value, int):
            raise PlanError(f"{name} is a float, and a plan's expressions are integer")
        return value

    def _walk(self, node: ast.expr) -> int:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise PlanError("the plan takes too long to work out; offer fewer tuning values")
        match node:
            case ast.Constant(value=int(value)):
                return _bounded(value)
            case ast.Name(id=name):
                return self._look_up(name)
            case ast.UnaryOp(operand=operand):
                return -self._walk(operand)
            case ast.BinOp(left=left, op=op, right=right):
                return _bounded(_ARITHMETIC[type(op)](self._walk(left), self._walk(right)))
            case ast.BoolOp(op=op, values=operands):
                for operand in operands:
                    if bool(result := self._walk(operand)) == isinstance(op, ast.Or):
                        break
                return result
            case ast.Compare(left=left, ops=ops, comparators=others):
                sides = [self._walk(side) for side in (left, *others)]
                return int(all(_COMPARISONS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops)))
            case ast.Call(func=ast.Name(id=name), args=args):
                values = [self._walk(arg) for arg in args]
                if name == "cdiv":
                    return -(-values[0] // values[1])
                return min(values) if name == "min" else max(values)
        raise AssertionError(f"parse_expression let {ast.dump(node)} through")


def _bounded(value: int) -> int:
    if abs(value) >= 2**63:
        raise OverflowError
    return value
