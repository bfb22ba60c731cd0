from collections.abc import Mapping, Sequence
from typing import Any

_SHOWN = 3


def describe(errors: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's errors in one line, without the input, which may be huge."""
    parts = [": ".join(filter(None, [".".join(map(str, error["loc"])), error["msg"]])) for error in errors]
    more = f"; and {len(parts) - _SHOWN} more" if len(parts) > _SHOWN else ""
    return "; ".join(part[:200] for part in parts[:_SHOWN]) + more
