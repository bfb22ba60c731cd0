"""An installation whose parts are real processes, started as docs/deployment.md starts them."""

import json
import os
import secrets
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.services import WAIT_S, Process, free_port
from tests.support.visitor import Visitor

ROOT = Path(__file__).resolve().parents[2]


class Deployment:
    """With no URLs it is the embedded set-up. It knows of no model endpoint but one among `variables`."""

    def __init__(self, folder, redis_url="", database_url="", **variables):
        self.folder = folder
        self.data = folder / "data"
        self.database_url = database_url
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes = {}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("KERNELWEB_", "OPENAI_"))}
        self.variables = inherited | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "DJANGO_SETTINGS_MODULE": "kernelweb.settings",
            "KERNELWEB_DATA": str(self.data),
            "KERNELWEB_REDIS_URL": redis_url,
            "KERNELWEB_DATABASE_URL": database_url,
            "KERNELWEB_SECRET_KEY": secrets.token_urlsafe(50) if redis_url or database_url else "",
            **{name: str(value) for name, value in variables.items()},
        }

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for process in self.processes.values():
            process.kill()

    @property
    def logs(self):
        paths = [process.log_path for process in self.processes.values()]
        return "\n".join(f"--- {path.stem}\n{path.read_text(errors='replace')[-2000:]}" for path in paths)

    def start(self, name, *words, **variables):
        """Starts `python -m WORDS`, in place of any earlier process of this name."""
        if name in self.processes:
            self.processes[name].kill()
        command, log_path = [sys.executable, "-m", *words], self.folder / f"{name}.log"
        self.processes[name] = Process(command, log_path, env=self.variables | variables, cwd=self.folder)
        return self.processes[name].start()

    def call(self, *words, **variables):
        """Runs `python -m WORDS` to its end."""
        command = [sys.executable, "-m", *map(str, words)]
        options = {"capture_output": True, "text": True, "timeout": WAIT_S, "cwd": self.folder}
        return subprocess.run(command, env=self.variables | variables, stdin=subprocess.DEVNULL, **options)

    def kernelweb(self, *words):
        """The lines of a command that has to succeed."""
        done = self.call("kernelweb", *words, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def start_web(self):
        return self.start("web", "kernelweb", "web", "--port", self.port)

    def start_worker(self, *options, name="worker"):
        return self.start(name, "celery", "-A", "kernelweb.celery", "worker", *options)

    def start_sweep(self):
        return self.start("sweep", "kernelweb", "sweep")

    def start_scripted_runner(self, name, broker_url="", heartbeat_s=0.5, **variables):
        options = [
            "--broker",
            broker_url or self.variables["KERNELWEB_REDIS_URL"],
            "--heartbeat",
            heartbeat_s,
        ]
        return self.start(name, "tests.support.runner_process", "--name", name, *options, **variables)

    def owner(self):
        """A visitor who is logged in, once the web server is up."""
        link = self.kernelweb("user", "link", "--url", self.url)[0]["url"]
        self.processes["web"].wait_for_output("KernelWeb is at")
        visitor = Visitor(self.url)
        visitor.get(link.removeprefix(self.url))
        return visitor

    def query(self, statement):
        """Reads the database directly, so that it works while any process is down."""
        if self.database_url:
            import psycopg  # a GPU host need not have it

            connection = psycopg.connect(self.database_url)
        else:
            connection = sqlite3.connect(
                f"file:{self.data / 'kernelweb.sqlite3'}?mode=rw", uri=True, timeout=60
            )
        with closing(connection):
            return connection.execute(statement).fetchall()
