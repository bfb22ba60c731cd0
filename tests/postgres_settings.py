"""The tests' settings, on a PostgreSQL of their own: pytest --ds tests.postgres_settings tests/search"""

import atexit

from tests.settings import *  # noqa: F403
from tests.settings import DATA_DIR, environment
from tests.support.services import Postgres

_server = Postgres().__enter__()
atexit.register(_server.__exit__)
DATABASES = {"default": environment.database(_server.create_database("kernelweb"), DATA_DIR)}
