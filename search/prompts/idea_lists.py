"""Finds ideas that are written as Markdown: under headings, or as a numbered or bulleted list."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_NUMBER = r"\(?\d{1,3}[.):](?!\d)"
_NAMED = r"(?:idea|optimi[sz]ation) *(?:#?\d{1,3}(?:[.):]|(?= *(?:$|[-–—(\[*])))|[a-z][.):])"
_ASIDE = r"(?:analysis|bottleneck|conclusion|note|overview|recommendation|summary)s?\W*$"
# What may open an idea, with the fewest ideas that make it believable. An earlier kind outranks a later one,
# whose lines are then the idea's own steps.
_MARKERS = [
    (re.compile(rf"(?P<indent> {{0,8}}){opening}(?P<text>.*)", re.IGNORECASE), fewest)
    for opening, fewest in (
        (rf"(?:(?P<level>#{{1,6}}) *|[-*] +)?(?:\*\*)?{_NAMED}", 1),
        (rf"(?P<level>#{{1,6}}) *(?:\*\*)?{_NUMBER}(?! *{_ASIDE})", 1),
        (rf"\*\*{_NUMBER}", 1),
        (_NUMBER, 1),
        *((rf"(?P<level>#{{{level}}}) +(?!{_ASIDE})", 2) for level in range(1, 5)),
        (rf"\*\*(?!{_ASIDE})(?=[^*]+\*\*\s*$)", 2),
        (r"[-*•] +", 1),
        (rf"(?P<level>#{{2,6}}) +(?!{_ASIDE})", 1),
    )
]
_HEADING = re.compile(r"#{1,6}(?= )")
_LEAD_IN = re.compile(
    r"^[#* \d.]{0,12}(?:(?:my|the|new|proposed|optimi[sz]ation) ){0,3}(?:ideas|optimi[sz]ations)[*: ]{0,4}$",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass
class _Item:
    level: int  # of its heading; 0 if it has none
    paragraphs: list[list[str]]
    ended: bool = False


def readings(texts: list[str]) -> Iterator[list[str]]:
    """The likeliest first. What follows a line such as "Ideas:" is preferred to the analysis above it."""
    announced = [parts[-1] for text in texts if len(parts := _LEAD_IN.split(text)) > 1]
    for group in (announced, texts):
        for marker, fewest in _MARKERS:
            for text in group:
                if len(items := _items(text, marker)) >= fewest:
                    yield ["\n".join(line for lines in item.paragraphs for line in lines) for item in items]


def _items(text: str, marker: re.Pattern[str]) -> list[_Item]:
    items: list[_Item] = []
    indent, gap = 8, False
    for line in text.split("\n"):
        if (opening := marker.match(line)) and len(opening["indent"]) <= indent:
            indent = len(opening["indent"])
            level = len(opening.groupdict().get("level") or "")
            items.append(_Item(level, [[_first_line(opening["text"], headed=bool(level))]]))
        elif items and line.strip(" -*_"):
            _continue(items[-1], line, gap)
        gap = not line.strip(" -*_")
    if items and not items[-1].level:
        _drop_closing_remark(items)
    return items


def _first_line(text: str, *, headed: bool) -> str:
    """A title is set off from what follows, since an idea is stored as one line."""
    title = headed or text.rstrip().endswith("**")
    text = text.replace("**", "").strip()
    return text + ":" if title and text[-1:].isalnum() else text


def _continue(item: _Item, line: str, gap: bool) -> None:
    heading = _HEADING.match(line)
    item.ended |= bool(heading and len(heading[0]) <= (item.level or 6))
    if item.ended:
        return
    if gap and not re.match(r"\s|[-*•] ", line):
        item.paragraphs.append([])
    item.paragraphs[-1].append(line.strip().lstrip("#").removeprefix("- "))


def _drop_closing_remark(items: list[_Item]) -> None:
    """The last item is taken to have no more paragraphs than another, or than it needs for a sentence."""
    last = items[-1].paragraphs
    sentence = next((at for at, lines in enumerate(last) if lines[-1].endswith((".", "!"))), len(last))
    del last[max([sentence + 1, *(len(item.paragraphs) for item in items[:-1])]) :]
