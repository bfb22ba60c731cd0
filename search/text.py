"""Text from people, models and runners, made fit to store and show."""


def storable(text: str) -> str:
    """PostgreSQL refuses a NUL, and no database takes half of a surrogate pair."""
    return text.encode(errors="replace").decode().replace("\0", "")


def shorten(text: str, chars: int) -> str:
    """One line of at most `chars`."""
    line = " ".join(text.split())
    return line if len(line) <= chars else line[: chars - 1] + "…"


def cut_middle(text: str, chars: int) -> str:
    mark = "\n[… left out, to keep within the size limit …]\n"
    if len(text) <= chars:
        return text
    kept = max(chars - len(mark), 0)
    return text[: kept - kept // 3] + mark + text[len(text) - kept // 3 :]


def count(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"
