import pytest

from gpu_runner.limits import MAX_SOURCE_BYTES
from gpu_runner.text import SourceError, decode_source

TEXT = "# Café © 2026\nrows = 4\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_files_read_the_same_however_they_were_saved(encoding, ending):
    assert decode_source(TEXT.replace("\n", ending).encode(encoding)) == TEXT


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x7fELF\x02\x01\x00\x00abcdefgh", "binary"),
        (b"\xff\xfea", "utf-16"),
        (b"a" * (MAX_SOURCE_BYTES + 1), "256 KiB"),
    ],
    ids=["binary", "cut", "large"],
)
def test_what_is_no_source_file_is_refused(data, words):
    with pytest.raises(SourceError, match=words):
        decode_source(data)
