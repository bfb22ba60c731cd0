"""Reads source files as editors really save them."""

import codecs
from pathlib import Path

from gpu_runner.limits import MAX_SOURCE_BYTES

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# UTF-32 spends four bytes on a character, so a file within the limit may be this large on disk.
_MAX_FILE_BYTES = 4 * MAX_SOURCE_BYTES + 4
TOO_LARGE = f"the source is over the limit of {MAX_SOURCE_BYTES // 1024} KiB"


class SourceError(ValueError):
    """The bytes are not a source file that we accept."""


def normalise(text: str) -> str:
    """Drops a byte order mark and DOS's end mark, and makes every line end in LF."""
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def decode_source(data: bytes) -> str:
    if len(data) > _MAX_FILE_BYTES:
        raise SourceError(TOO_LARGE)
    try:
        text = normalise(_decode(data))
    except UnicodeDecodeError as error:
        raise SourceError(f"the file is not valid {error.encoding} text, at byte {error.start}") from None
    if "\0" in text:
        raise SourceError("the file is binary, not text")
    if len(text.encode()) > MAX_SOURCE_BYTES:
        raise SourceError(TOO_LARGE)
    return text


def read_source(path: Path) -> str:
    with path.open("rb") as file:
        return decode_source(file.read(_MAX_FILE_BYTES + 1))


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    # Source code is mostly ASCII, so UTF-16 without a mark shows as zeros in every other byte.
    for zeros, encoding in ((data[1::2], "utf-16-le"), (data[0::2], "utf-16-be")):
        if zeros.count(0) > 0.6 * len(zeros):
            return data.decode(encoding)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
