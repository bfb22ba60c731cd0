"""Finds ideas that are written as JSON, or nearly so."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_MAX_STARTS = 200
_START = re.compile(r'\{(?=\s*+")|\[(?=\s*+(?:\{|//))|^\[(?=\s*+")', re.MULTILINE)
# A string ends at the quote that JSON's punctuation follows, since models leave inner ones unescaped.
_STRING = r'(?<=[\[{,:])(?P<space>\s*+)"(?P<inside>(?:\\.|[^"\\]|"(?!\s*+[,:}\]]|[ \t]*+(?:$|//)))*+)'
_COMMENT = r"(?<=[\[{},])\s*+//[^\n]*+"
_TO_MEND = re.compile(rf"{_STRING}|{_COMMENT}|,(?=(?:\s|//[^\n]*+)*+[\]}}])", re.MULTILINE)
_ESCAPE = re.compile(r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|["\\]')
_TITLE_KEYS = ("title", "name", "headline")
_TEXT_KEYS = ("idea", "text", "description", "details", "summary", "optimization", "optimisation")
_REASON_KEYS = ("explanation", "approach", "implementation", "steps", "rationale", "why")


@dataclass(frozen=True)
class Item:
    text: str
    category: str
    seed: str


def readings(texts: list[str]) -> Iterator[list[Item | str]]:
    """The likeliest first: each list, from the last; then every lone object, as in JSON Lines."""
    lone: list[Item | str] = []
    lists = []
    for value in (value for text in texts for value in _values(text)):
        if listed := _listed(value):
            lists.append(listed)
        elif isinstance(value, dict):
            lone += _items([value])
    yield from reversed(lists)
    yield lone


def _values(text: str) -> Iterator[object]:
    decoder, at = json.JSONDecoder(strict=False), 0
    # Mending guesses, so it is left to what follows the first value that cannot be read as it is.
    mended = False
    for _ in range(_MAX_STARTS):
        if not (start := _START.search(text, at)):
            return
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            if mended:
                at = start.end()
            else:
                text, at, mended = _mended(text[start.start() :]), 0, True
        else:
            yield value


def _mended(text: str) -> str:
    """Without comments and trailing commas, and with stray quotes and backslashes escaped."""

    def mend(found: re.Match[str]) -> str:
        if found["inside"] is None:
            return ""
        return f'{found["space"]}"' + _ESCAPE.sub(lambda each: each[1] or "\\" + each[0], found["inside"])

    return _TO_MEND.sub(mend, text)


def _listed(value: object) -> list[Item | str]:
    """The ideas of a list, or of an object that only wraps them."""
    if not isinstance(value, dict):
        return _items(value)
    fields = _lowered(value)
    if "ideas" in fields:
        return _items(fields["ideas"])
    if fields.keys() & {"idea", "category"}:
        return []
    inner = [_items(each) for each in fields.values() if isinstance(each, list)]
    objects = [items for items in inner if any(isinstance(item, Item) for item in items)]
    if objects or _item(fields):
        return objects[-1] if objects else []
    return inner[-1] if inner else _items([each for each in fields.values() if isinstance(each, dict)])


def _items(values: object) -> list[Item | str]:
    if not isinstance(values, list):
        return []
    items = (_item(_lowered(each)) if isinstance(each, dict) else each for each in values)
    return [item for item in items if isinstance(item, Item | str)]


def _item(fields: dict[str, Any]) -> Item | None:
    parts = [part for key in (*_TITLE_KEYS, *_TEXT_KEYS, *_REASON_KEYS) for part in _parts(fields.get(key))]
    if not parts:
        return None
    leading = [part if part.endswith((".", ":", "!")) else part + ":" for part in parts[:-1]]
    seed = fields.get("seed", fields.get("parent", ""))
    return Item(" ".join([*leading, parts[-1]]), str(fields.get("category", "")), str(seed))


def _parts(value: object) -> list[str]:
    inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [each.strip() for each in inner if isinstance(each, str) and each.strip()]


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}
