"""The product's settings, on a data folder of the tests' own and with none of the user's variables."""

import atexit
import os
import shutil
import tempfile

for _name in list(os.environ):
    if _name.startswith(("KERNELWEB_", "OPENAI_")):
        del os.environ[_name]
os.environ["KERNELWEB_DATA"] = tempfile.mkdtemp(prefix="kernelweb-tests-")
atexit.register(shutil.rmtree, os.environ["KERNELWEB_DATA"], ignore_errors=True)

from kernelweb.settings import *  # noqa: E402, F403
from kernelweb.settings import DATA_DIR, DATABASES  # noqa: E402

# A file, since threads that share an in-memory database fail on its locks instead of waiting.
DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
MODEL_BACKOFF_S = 0.0
