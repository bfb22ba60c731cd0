import lzma
from pathlib import Path

import pytest


@pytest.fixture
def format1():
    return Path(__file__).parent / "format1"


@pytest.fixture
def old_database(format1, tmp_path):
    path = tmp_path / "old" / "kernelweb.sqlite3"
    path.parent.mkdir()
    path.write_bytes(lzma.decompress((format1 / "kernelweb.sqlite3.xz").read_bytes()))
    return path
