"""Carries every message between the engine, its worker and its runners, and mistreats some."""

import base64
import json
import threading
import time

WORKER_QUEUE = "relayed"
RUNNER_DATABASE = 1
KINDS = {"call", "job", "heartbeat", "report"}


class Relay:
    """`delays(kind, first)` says after how many seconds each copy of a message arrives."""

    def __init__(self, redis):
        self._engine, self._runners = redis.client(), redis.client(RUNNER_DATABASE)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self.late = []
        self.treat(lambda kind, first: [0])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *details):
        self._closing.set()
        self._thread.join()

    def treat(self, delays):
        self.delays, self.seen = delays, set()

    def _carry(self):
        while not self._closing.wait(0.02):
            for queue in self._engine.keys("runner.*"):
                self._move(self._engine, queue, self._runners, queue)
            self._move(self._engine, "kernelweb.models", self._engine, WORKER_QUEUE)
            self._move(self._runners, "kernelweb", self._engine, WORKER_QUEUE)
            for parcel in [parcel for parcel in self.late if parcel[0] <= time.monotonic()]:
                parcel[1].lpush(*parcel[2:])
                self.late.remove(parcel)

    def _move(self, source, queue, target, target_queue):
        while message := source.rpop(queue):
            kind = _kind(message)
            for delay_s in self.delays(kind, kind not in self.seen) if kind else [0]:
                if delay_s:
                    self.late.append((time.monotonic() + delay_s, target, target_queue, message))
                else:
                    target.lpush(target_queue, message)
            self.seen |= {kind} - {None}


def _kind(message):
    """None for a heartbeat that names no job."""
    body = json.loads(base64.b64decode(json.loads(message)["body"]))
    if isinstance(body, dict):
        return "job"
    [argument] = body[0]
    if isinstance(argument, int):
        return "call"
    said = json.loads(argument)
    return said["kind"] if said.get("job_id") != "" else None
