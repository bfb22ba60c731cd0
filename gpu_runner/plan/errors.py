import difflib
from collections.abc import Iterable


class PlanError(ValueError):
    """The kernel file breaks the format, or does not fit the operator or the device."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Says that `name` is not known, and what could have been meant."""
    names = list(known)
    if len(names) > 24:
        names = difflib.get_close_matches(name[:80], names, n=8, cutoff=0)
    return f"unknown {kind} {name[:80]!r}; known: {', '.join(names) or 'none'}"
