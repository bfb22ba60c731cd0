"""Reads a run file's lines, within limits on every size."""

import io
import lzma
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import from_json

from search.errors import Refused
from search.evidence.problems import describe
from search.evidence.run_file import records

MAX_RUN_FILE_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_LINE_BYTES = 16 * 2**20
MAX_LINES = 500_000

_XZ_MARK = b"\xfd7zXZ\x00"
_XZ_MEMORY_BYTES = 128 * 2**20  # enough for `xz -9`
_NUL = re.compile(rb"\\\\|\\u0000")
_TYPES: dict[str, type[records.Record]] = {
    record.TYPE: record for record in records.Record.__subclasses__() if hasattr(record, "TYPE")
}

R = TypeVar("R", bound=records.Record)


class Malformed(Refused):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The run file cannot be imported: {problem}.", "file")


class Contents:
    """A file's records, by their type."""

    def __init__(self, found: Iterator[records.Record]) -> None:
        self.by_type: dict[str, list[records.Record]] = defaultdict(list)
        for record in found:
            self.by_type[record.TYPE].append(record)

    def of(self, record_type: type[R]) -> list[R]:
        return cast(list[R], self.by_type.get(record_type.TYPE, []))


def read_records(file: IO[bytes]) -> Iterator[records.Record]:
    """The file may have been unpacked. It must be seekable."""
    lines = enumerate(_lines(_unpacked(file)), start=1)
    _check_header(next(lines, (1, b""))[1])
    for number, text in lines:
        line = _parse(text, number) if text.strip() else {}
        kind = str(line.get("type"))
        if kind == "end":
            if any(rest.strip() for _, rest in lines):  # reading on also verifies xz's checksum
                raise Malformed(f"it goes on after its end, at line {number}")
            return
        if kind in _TYPES:
            try:
                yield _TYPES[kind].model_validate(line)
            except ValidationError as error:
                raise Malformed(f"line {number} ({kind}): {describe(error.errors())}") from None
    raise Malformed("it is cut short")


def _check_header(text: bytes) -> None:
    try:
        header = _parse(text.removeprefix(b"\xef\xbb\xbf"), 1)
    except Malformed:
        header = {}
    if header.get("format") != records.FORMAT:
        raise Malformed(f"it is not a KernelWeb run file (their names end in {records.SUFFIX})")
    if header.get("version") != records.VERSION:
        version = str(header.get("version"))[:20]
        raise Malformed(f"it has version {version}, and this release reads version {records.VERSION}")


def _parse(text: bytes, number: int) -> dict[str, Any]:
    if b"\\u0000" in text:  # PostgreSQL cannot store a NUL
        text = _NUL.sub(lambda found: found[0].replace(b"0000", b"fffd"), text)
    try:
        line = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Malformed(f"line {number} is not JSON: {error}") from None
    if not isinstance(line, dict):
        raise Malformed(f"line {number} is not a JSON object")
    return line


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    size_bytes = 0
    for _ in range(MAX_LINES):
        if not (line := file.readline(MAX_LINE_BYTES + 1)):
            return
        size_bytes += len(line)
        if len(line) > MAX_LINE_BYTES:
            raise Malformed(f"a line is over the limit of {MAX_LINE_BYTES // 2**20} MiB")
        if size_bytes > MAX_UNPACKED_BYTES:
            raise Malformed(f"unpacked, it is over the limit of {MAX_UNPACKED_BYTES // 2**20} MiB")
        yield line
    raise Malformed(f"it is over the limit of {MAX_LINES:,} lines")


def _unpacked(file: IO[bytes]) -> IO[bytes]:
    if file.seek(0, io.SEEK_END) > MAX_RUN_FILE_BYTES:
        raise Malformed(f"it is over the limit of {MAX_RUN_FILE_BYTES // 2**20} MiB")
    file.seek(0)
    packed = file.read(len(_XZ_MARK)) == _XZ_MARK
    file.seek(0)
    return io.BufferedReader(_Xz(file)) if packed else file


class _Xz(io.RawIOBase):
    """`lzma.open` takes no memory limit, and a file may ask for a dictionary of gigabytes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_XZ_MEMORY_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._decompressor.eof:
            packed = b""
            if self._decompressor.needs_input and not (packed := self._file.read(2**16)):
                raise Malformed("it is cut short")
            try:
                data = self._decompressor.decompress(packed, len(buffer))
            except lzma.LZMAError as error:
                raise Malformed(f"it cannot be unpacked ({error})") from None
        buffer[: len(data)] = data
        return len(data)
