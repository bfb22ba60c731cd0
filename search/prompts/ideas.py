"""Reads ideas as models write them: JSON or a list, with prose and stray code around them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from search.models import Category
from search.prompts.replies import Unusable, final_answer, split_blocks
from search.text import shorten, storable

MAX_IDEA_CHARS = 6000  # a whole design, with its layouts, runs to about 3,000
_MAX_JSON_STARTS = 200
_REPEAT_OVERLAP = 0.85

_KEYWORDS = {
    Category.ASYNCHRONY: r"async|latency|pipelin|double.buffer|prefetch|overlap|\btma\b",
    Category.PRECISION: r"precision|data.?type|fp16|bf16|tf32|\bhalf|quantiz",
    Category.MEMORY: r"memory|cache|coalesc|\btil(?:e|ing)|\bloads?\b|\bstores?\b|bank conflict|layout",
    Category.PARALLELISM: r"parallel|occupancy|thread|\bblocks?\b|\bsplit|persistent|\bgrid|openmp",
    Category.COMPUTE: r"comput|instruction|tensor.core|mma|\bfma|intrinsic|simd|avx|vector|shuffle",
    Category.CONTROL: r"control|index|unroll|\bbranch|diverg|\bloop",
}
_PLAIN_LANGUAGES = ("json", "jsonl", "", "text", "markdown")
_TEXT_KEYS = ("idea", "text", "description", "details", "summary", "optimization", "optimisation")
_NUMBERED = re.compile(
    r"( {0,8})(?:#{1,6} *)?(?:\*\*)?"
    r"(?:(?:idea|optimi[sz]ation) *#?\d{1,3}\b[.):]?|\(?\d{1,3}[.):](?!\d))(.*)",
    re.I,
)
_BULLET = re.compile(r"( {0,8})(?:[-*•]|#{2,6}) +(.*)")
_CATEGORY_TAG = re.compile(
    r"[\[(]?\bcategory *: *([a-z ,&/]{1,40})[\])]?|^\W{0,3}\[([a-z ,&/]{1,40})\]", re.I
)
_SEED_TAG = re.compile(r"[\[(]?\bseed *: *(?:kernel *)?(\d{1,9})[\])]?", re.I)


@dataclass(frozen=True)
class Proposal:
    text: str
    category: str = ""
    seed: int | None = None  # the number of the kernel that it builds on


def ideas_in(reply: str) -> list[Proposal]:
    answer = final_answer(reply)
    prose, blocks = split_blocks(answer)
    plain = [block.text for block in blocks if block.language in _PLAIN_LANGUAGES]
    lists = [prose, *(text for text in plain if not re.search(r"[;{]\s*$|/\*", text, re.MULTILINE))]
    for found in (
        *(_from_json(text) for text in (*reversed(plain), prose)),
        *(_from_list(text, marker) for marker in (_NUMBERED, _BULLET) for text in lists),
    ):
        if proposals := [each for each in found if len(each.text) >= 8]:
            return proposals
    raise Unusable("The reply holds no ideas: neither a JSON list nor a numbered list.")


def categorise(text: str) -> str:
    """The category that the text names, or else the one whose words it uses most."""
    name = text.strip().lower()
    for category in Category:
        if name in (category.value, category.label):
            return category.value
    hits = {category.value: len(re.findall(words, name)) for category, words in _KEYWORDS.items()}
    return max(hits, key=hits.__getitem__) if any(hits.values()) else ""


def without_repeats(proposals: list[Proposal], earlier: Iterable[str]) -> list[Proposal]:
    """An idea is a repeat if it has nearly the same words as another, and just the same numbers."""
    seen = [_words(text) for text in earlier]
    fresh = []
    for proposal in proposals:
        words = _words(proposal.text)
        if not any(_alike(words, other) for other in seen):
            seen.append(words)
            fresh.append(proposal)
    return fresh


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.lower())) - {"a", "an", "the", "to", "of", "and", "use"}


def _alike(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    shared = len(ours & theirs)
    if shared < _REPEAT_OVERLAP * (len(ours) + len(theirs) - shared):
        return False
    return not any(char.isdigit() for word in ours ^ theirs for char in word)


def _proposal(text: str, category: str = "", seed: str = "") -> Proposal:
    text = shorten(storable(text), MAX_IDEA_CHARS)
    number = re.search(r"\d{1,9}", seed)
    return Proposal(text, categorise(category) or categorise(text), int(number[0]) if number else None)


def _from_json(text: str) -> Iterator[Proposal]:
    """The last list of ideas, or else every lone object, as in JSON Lines or a list that is broken."""
    text = re.sub(r",(?=\s*+[\]}])", "", text)
    lists: list[list[Proposal]] = []
    lone: list[Proposal] = []
    decoder, end = json.JSONDecoder(strict=False), 0
    starts = re.finditer(r'\{(?=\s*+")|\[(?=\s*+\{)|^\[(?=\s*+")', text, re.MULTILINE)
    for start in islice((each for each in starts if each.start() >= end), _MAX_JSON_STARTS):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if isinstance(value, dict) and (idea := _from_value(value)):
            lone.append(idea)
            continue
        for items in value.values() if isinstance(value, dict) else [value]:
            if isinstance(items, list) and (ideas := list(filter(None, map(_from_value, items)))):
                lists.append(ideas)
    yield from lists[-1] if lists else lone


def _from_value(value: object) -> Proposal | None:
    if isinstance(value, str):
        return _from_prose(value)
    if not isinstance(value, dict) or isinstance(value.get("ideas"), list):
        return None
    fields = {key.lower(): item for key, item in value.items() if isinstance(item, str | int)}
    parts = [str(fields[key]) for key in ("title", "name", *_TEXT_KEYS) if fields.get(key)]
    text = ": ".join(part.rstrip(".:") for part in parts[:-1]) + ": " * (len(parts) > 1) + "".join(parts[-1:])
    seed = fields.get("seed", fields.get("parent", ""))
    return _proposal(text, str(fields.get("category", "")), str(seed)) if text else None


def _from_list(text: str, marker: re.Pattern[str]) -> Iterator[Proposal]:
    items: list[list[str]] = []
    indent: int | None = None
    ended = gap = False
    for line in text.split("\n"):
        if (item := marker.match(line)) and (indent is None or len(item[1]) <= indent):
            indent, ended = len(item[1]), False
            items.append([item[2]])
        elif items and line.strip():
            # After a gap, plain prose is a closing remark, unless the item so far is only a heading.
            heading = len(items[-1]) == 1 and not items[-1][0].rstrip().endswith((".", "!"))
            ended |= gap and not heading and line[0] not in " \t-*"
            if not ended:
                items[-1].append(line.strip().removeprefix("- "))
        gap = not line.strip()
    for item_lines in items:
        yield _from_prose("\n".join(item_lines))


def _from_prose(text: str) -> Proposal:
    text = text.replace("**", "")
    tag, seed = _CATEGORY_TAG.search(text), _SEED_TAG.search(text)
    named = (tag[1] or tag[2]) if tag else ""
    if tag and categorise(named):
        text = text.replace(tag[0], " ", 1)
    return _proposal(_SEED_TAG.sub(" ", text).strip(" \n:-–—"), named, seed[1] if seed else "")
