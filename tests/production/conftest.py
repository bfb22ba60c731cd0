import subprocess
from pathlib import Path

import pytest

from tests.support.services import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def shared_library(tmp_path_factory):
    """Compiles one of this folder's C++ files, into a folder of its own."""

    def compiled(source, name):
        path = tmp_path_factory.mktemp("library") / name
        subprocess.run(
            ["g++", "-shared", "-fPIC", "-o", path, Path(__file__).parent / source, "-ldl"], check=True
        )
        return path

    return compiled
