"""Processes, Redis and PostgreSQL of the tests' own, on loopback. benchmarks/load.py uses them too."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import redis

WAIT_S = 120
# So that nothing is left running when the tests themselves are killed.
_DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []


def wait_until(condition, what, timeout_s=WAIT_S):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_alive(process: psutil.Process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def program(name, package):
    """Debian keeps PostgreSQL's server programs off the PATH."""
    folders = [os.environ["PATH"], *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)]
    if not (path := shutil.which(name, path=os.pathsep.join(folders))):
        raise RuntimeError(f"these tests need {name}, as from: apt install {package}")
    return path


class Process:
    """Can be started again after it has ended. All its output goes to one file."""

    def __init__(self, command, log_path, **options):
        self.command = [*_DIES_WITH_US, *map(str, command)]
        self.log_path = log_path
        self.options = options
        self.popen = None
        self._log_start = 0

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    @property
    def output(self):
        """Since it was last started."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self):
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.popen = subprocess.Popen(self.command, start_new_session=True, **streams, **self.options)
        return self

    def wait_until(self, condition, what):
        def holds():
            ended = not self.running
            if not (value := condition()) and ended:
                raise RuntimeError(f"{self.log_path.stem} ended before {what}:\n{self.output[-4000:]}")
            return value

        return wait_until(holds, f"{self.log_path.stem}: {what}")

    def wait_for_output(self, text):
        self.wait_until(lambda: text in self.output, f"it said {text!r}")

    def wait(self):
        return self.popen.wait(WAIT_S)

    def send(self, number):
        """Returns the exit status."""
        self.popen.send_signal(number)
        return self.wait()

    def kill(self):
        if self.running:
            self.send(signal.SIGKILL)


class Redis:
    """It saves nothing, so a restart loses all its data."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", folder]
        self._process = Process([program("redis-server", "redis-server"), *options], folder / "redis.log")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *details):
        self.kill()

    def start(self):
        self._process.start().wait_for_output("Ready to accept connections")

    def kill(self):
        self._process.kill()

    def client(self, database=0):
        return redis.Redis("127.0.0.1", self.port, database)


class Postgres:
    def __init__(self):
        # Not under pytest's folder, which another user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="kernelweb-postgres-"))
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self._folder, "nobody")
            self._as_user["user"] = "nobody"
        self.port = free_port()
        options = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F", "-c", "lc_messages=C"]
        command = [program("postgres", "postgresql"), *options]
        self._process = Process(command, self._folder / "postgres.log", **self._as_user)

    def __enter__(self):
        options = ["-D", "data", "-U", "kernelweb", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"]
        command = [program("initdb", "postgresql"), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as_user)
        self.start()
        return self

    def __exit__(self, *details):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._process.start().wait_for_output("ready to accept connections")

    def crash(self):
        """With no checkpoint and no farewell to its clients, so the next start is a recovery."""
        if self._process.running:
            self._process.send(signal.SIGQUIT)

    def create_database(self, name):
        """Returns its URL."""
        server = ["-h", "127.0.0.1", "-p", str(self.port), "-U", "kernelweb"]
        subprocess.run([program("createdb", "postgresql"), *server, name], check=True)
        return f"postgresql://kernelweb@127.0.0.1:{self.port}/{name}"
