"""Reads ideas as models write them: JSON or a list, with prose and stray code around them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from search.models import Category
from search.prompts import idea_json, idea_lists
from search.prompts.replies import Unusable, final_answer, split_blocks
from search.text import shorten, storable

MAX_IDEA_CHARS = 6000  # a whole design, with its layouts, runs to about 3,000
_MIN_IDEA_CHARS = 8
_REPEAT_OVERLAP = 0.85

_KEYWORDS = {
    Category.ASYNCHRONY: r"async|latency|pipelin|double.buffer|prefetch|overlap|\btma\b",
    Category.PRECISION: r"precision|data.?type|fp16|bf16|tf32|\bhalf|quantiz",
    Category.MEMORY: r"memory|cache|coalesc|\btil(?:e|ing)|\bloads?\b|\bstores?\b|bank conflict|layout",
    Category.PARALLELISM: r"parallel|occupancy|thread|\bblocks?\b|\bsplit|persistent|\bgrid|openmp",
    Category.COMPUTE: r"comput|instruction|tensor.core|mma|\bfma|intrinsic|simd|avx|vector|shuffle",
    Category.CONTROL: r"control|index|unroll|\bbranch|diverg|\bloop",
}
_PLAIN_LANGUAGES = ("json", "jsonl", "", "text", "markdown", "md")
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
    prose, blocks = split_blocks(final_answer(reply))
    plain = [block.text for block in blocks if block.language in _PLAIN_LANGUAGES]
    lists = [prose, *(text for text in plain if not re.search(r"[;{]\s*$|/\*", text, re.MULTILINE))]
    readings = chain(
        (map(_from_json, items) for items in idea_json.readings([prose, *(each.text for each in blocks)])),
        (map(_from_prose, items) for items in idea_lists.readings(lists)),
    )
    for reading in readings:
        if proposals := [each for each in reading if len(each.text) >= _MIN_IDEA_CHARS]:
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


def _from_json(item: idea_json.Item | str) -> Proposal:
    return _from_prose(item) if isinstance(item, str) else _proposal(item.text, item.category, item.seed)


def _from_prose(text: str) -> Proposal:
    text = text.replace("**", "")
    tag, seed = _CATEGORY_TAG.search(text), _SEED_TAG.search(text)
    named = (tag[1] or tag[2]) if tag else ""
    if tag and categorise(named):
        text = text.replace(tag[0], " ", 1)
    return _proposal(_SEED_TAG.sub(" ", text).strip(" \n:-–—"), named, seed[1] if seed else "")
