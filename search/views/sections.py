"""The top bar's links."""

from typing import Any, NamedTuple

from django.http import HttpRequest
from django.urls import reverse

# label, route, shortcut, and the first parts of the paths that belong to it
_SECTIONS = (
    ("Home", "home", "g h", ("",)),
    ("Runs", "runs", "g r", ("runs", "prompts")),
    ("Operators", "operators", "g o", ("operators",)),
    ("Review", "reviews", "g v", ("review", "branches")),
    ("Experiments", "experiments", "g e", ("experiments",)),
    ("Runners", "runners", "g u", ("runners",)),
    ("Data", "data", "g d", ("data",)),
)


class Section(NamedTuple):
    label: str
    url: str
    key: str
    current: bool


def sections(request: HttpRequest) -> dict[str, Any]:
    first = request.path_info.strip("/").partition("/")[0]
    return {
        "sections": [Section(label, reverse(name), key, first in own) for label, name, key, own in _SECTIONS]
    }
