"""Tells whether two operators compute the same thing, or something akin. The judge has the last word."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache

from gpu_runner.contracts import Admission, Role
from search.library import FOLDER, builtin_sources, source_hash

_SYNONYMS = {"mm": "matmul", "native_layer_norm": "layer_norm", "convolution": "conv2d"}
_FREE = {"contiguous", "clone", "detach", "size", "dim", "shape", "get", "dropout"}  # they compute nothing
_FAMILIES = {
    "product": re.compile(r"matmul|mm$|linear|conv|einsum|attention"),
    "reduction": re.compile(
        r"softmax|norm|^(sum|mean|var|std|a?max|a?min|logsumexp)$|attention|loss|entropy"
    ),
    "window": re.compile(r"conv|pool"),
}
_BUFFER_KEYS = re.compile(r"""\bargs\s*=\s*\[[^\]]*\]|\bbuffer\s*=\s*["']\w+["']""")


@dataclass(frozen=True)
class Operand:
    role: Role
    name: str
    dtype: str
    rank: int | None  # None: any

    def admits(self, other: "Operand") -> bool:
        return (self.role, self.dtype) == (other.role, other.dtype) and self.rank in (None, other.rank)


@dataclass(frozen=True)
class Computation:
    source_hash: str
    operations: frozenset[str]
    operands: tuple[Operand, ...]  # inputs, then weights

    @classmethod
    def of(cls, operator_hash: str, report: Admission) -> "Computation":
        names = (name.strip("_").lower() for name in report.operations)
        buffers = [
            b for role in (Role.INPUT, Role.WEIGHT) if report.signature for b in report.signature.of(role)
        ]
        return cls(
            operator_hash,
            frozenset(_SYNONYMS.get(name, name) for name in names) - _FREE,
            tuple(Operand(b.role, b.name, b.dtype, len(b.shape)) for b in buffers),
        )

    def names_in(self, other: "Computation") -> dict[str, str] | None:
        """What the other calls each of our buffers, if it is the same computation."""
        if self.source_hash == other.source_hash:
            return {}
        if not self.operations or self.operations != other.operations:
            return None
        if len(self.operands) != len(other.operands):
            return None
        pairs = list(zip(self.operands, other.operands, strict=True))
        return {ours.name: its.name for ours, its in pairs} if all(a.admits(b) for a, b in pairs) else None

    def kinship(self, other: "Computation") -> float:
        """From 0, for nothing in common, upwards."""
        ours, theirs = (each.operations | each._families() for each in (self, other))
        same_dtype = {each.dtype for each in self.operands} == {each.dtype for each in other.operands}
        return len(ours & theirs) / (len(ours | theirs) or 1) * (1 if same_dtype else 0.5)

    def _families(self) -> set[str]:
        return {family for family, names in _FAMILIES.items() if any(map(names.search, self.operations))}


@cache
def builtin_computations() -> dict[str, Computation]:
    return {
        name: Computation(
            source_hash(builtin_sources()[name]),
            frozenset(entry["operations"]),
            tuple(
                Operand(role, buffer["name"], entry["dtype"], buffer.get("rank"))
                for role in (Role.INPUT, Role.WEIGHT)
                for buffer in entry.get(role.value, [])
            ),
        )
        for name, entry in tomllib.loads((FOLDER / "computations.toml").read_text("utf-8")).items()
    }


def rename_buffers(source: str, names: dict[str, str]) -> str:
    """Renames buffers where the runner reads their names: in the plan's lists, and in their sizes' names."""
    names = {old: new for old, new in names.items() if old != new}
    if not names:
        return source
    old = "|".join(map(re.escape, names))

    def rename_in(text: str, pattern: str) -> str:
        return re.sub(pattern, lambda match: names[match[0]], text)

    source = rename_in(source, rf"\b(?:{old})(?=_dim\d+\b|_numel\b)")
    return _BUFFER_KEYS.sub(lambda key: rename_in(key[0], rf"""(?<=["'])(?:{old})(?=["'])"""), source)
