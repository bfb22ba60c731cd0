"""Highlighted source and diffs. Pygments escapes the text, so its lines are safe to put in a page."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest

from django.utils.safestring import SafeString, mark_safe
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

CONTEXT_LINES = 3
# The C lexers backtrack, so a source past these is shown without colours.
MAX_COLOURED_CHARS = 80_000
MAX_COLOURED_LINE_CHARS = 400
_LEXERS = {"cuda": "cuda", "cpu": "cpp", "python": "python"}


@dataclass(frozen=True)
class Line:
    number: int
    html: SafeString


@dataclass(frozen=True)
class Block:
    """Lines that are the same on both sides, or lines that replace others."""

    changed: bool
    old: list[Line]
    new: list[Line]

    @property
    def pairs(self) -> list[tuple[Line | None, Line | None]]:
        return list(zip_longest(self.old, self.new))


@dataclass(frozen=True)
class Diff:
    hunks: list[list[Block]]
    added: int
    removed: int


@lru_cache(maxsize=64)
def highlighted(source: str, language: str) -> tuple[SafeString, ...]:
    """One string of HTML for each line. `language` is a target or "python"."""
    lines = _lines(source)
    plain = len(source) > MAX_COLOURED_CHARS or max(map(len, lines)) > MAX_COLOURED_LINE_CHARS
    lexer = get_lexer_by_name("text" if plain else _LEXERS.get(language, "text"), stripnl=False)
    html = highlight("\n".join(lines) + "\n", lexer, HtmlFormatter(nowrap=True))
    return tuple(mark_safe(line) for line in html.split("\n")[: len(lines)])


def diff(old: str, new: str, language: str) -> Diff:
    before, after = (
        [Line(number, html) for number, html in enumerate(highlighted(source, language), 1)]
        for source in (old, new)
    )
    groups = SequenceMatcher(None, _lines(old), _lines(new)).get_grouped_opcodes(CONTEXT_LINES)
    hunks = [
        [Block(tag != "equal", before[a:b], after[c:d]) for tag, a, b, c, d in group] for group in groups
    ]
    changes = [block for hunk in hunks for block in hunk if block.changed]
    return Diff(hunks, sum(len(block.new) for block in changes), sum(len(block.old) for block in changes))


def _lines(source: str) -> list[str]:
    return source.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
