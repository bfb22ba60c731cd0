"""One scripted search that can be stopped in mid-round, and what must be true of it afterwards."""

import threading
from collections import Counter
from dataclasses import dataclass

from tests.support.endpoint import FakeEndpoint
from tests.support.model import scripted_reply
from tests.support.services import WAIT_S, wait_until

WIDTH = {"rounds": 2, "ideas": 3, "branches": 2}
FORM = {"proposer": "openai", "code_models": "fake-model", "use_bank": "", "grace_s": 3600, **WIDTH}
FLAGS = ["softmax", "--target", "cpu", "--proposer", "openai", "--model", "fake-model", "--no-bank", "--json"]
FLAGS += [word for name, value in WIDTH.items() for word in (f"--{name}", value)]


class Script(FakeEndpoint):
    """The model. Told to, it keeps back the replies for one idea of round 2, and has the runners hold."""

    def __init__(self, folder):
        super().__init__(self._answer)
        self.folder = folder
        self.held = []
        self._released = threading.Event()
        self._released.set()

    def begin(self, *, hold=False):
        self.release()
        for path in [*self.folder.glob("holding-*"), self.folder / "taken", self.folder / "deadly"]:
            path.unlink(missing_ok=True)
        self.requests.clear()
        self.held = []
        if hold:
            self._released = threading.Event()

    def wait_for_mid_round(self, site):
        """Then four replies of the round are stored, two are awaited, and a runner has a job in hand."""
        unstored = "SELECT count(*) FROM search_exchange WHERE state IN ('waiting', 'open', 'claimed')"
        in_hand = "SELECT count(*) FROM search_job WHERE state = 'running' AND kind = 'screen'"
        wait_until(lambda: len(self.held) >= 2 and self.holders(), "the middle of round 2")
        wait_until(lambda: site.query(unstored) == [(2,)] and site.query(in_hand) != [(0,)], "its replies")

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)
        self.release_replies()

    def release_replies(self):
        self._released.set()

    def holders(self):
        """The process ids of the runners that have held a job."""
        return {int(path.name.removeprefix("holding-")) for path in self.folder.glob("holding-*")}

    def taken(self):
        """Each job that a runner took: its process id, the job's id, its stage and its kernels' hashes."""
        return [line.split() for line in (self.folder / "taken").read_text().splitlines()]

    def asked_twice(self):
        return {prompt for prompt, times in Counter(self.prompts).items() if times > 1}

    def _answer(self, prompt):
        if not self._released.is_set():
            if "This is round 2" in prompt:
                (self.folder / "hold").touch()
            elif "The idea: Try design d2x2" in prompt:
                self.held.append(prompt)
                self._released.wait(WAIT_S)
        return scripted_reply(prompt)


@dataclass
class Outcome:
    """All of a run that must not depend on the order or the luck of its messages."""

    state: str
    tokens: int
    best: str
    exchanges: list
    branches: dict  # key -> Branch

    @dataclass
    class Branch:
        idea: str
        seed: str | None
        kernel: str
        status: str
        time_ms: float | None
        screens: int
        confirmations: int


def outcome(site, run_id):
    stage_count = "SELECT count(*) FROM search_benchmarkresult WHERE branch_id = b.id AND stage"
    branches = site.query(
        f"""SELECT b.key, i.text, seed.key, k.hash, b.status, b.time_ms,
            ({stage_count} = 'screen'), ({stage_count} = 'confirm')
        FROM search_branch b JOIN search_idea i ON i.id = b.idea_id
        LEFT JOIN search_branch seed ON seed.id = i.parent_id LEFT JOIN search_kernel k ON k.id = b.kernel_id
        WHERE b.run_id = {run_id}"""
    )
    [run] = site.query(
        f"""SELECT r.state, r.tokens_in + r.tokens_out, b.key
        FROM search_run r LEFT JOIN search_branch b ON b.id = r.best_id WHERE r.id = {run_id}"""
    )
    exchanges = sorted(site.query(f"SELECT key, state FROM search_exchange WHERE run_id = {run_id}"))
    return Outcome(*run, exchanges, {key: Outcome.Branch(*rest) for key, *rest in branches})


def check_unbroken(unbroken):
    """The run that the others are compared with has to be worth comparing."""
    statuses = Counter(branch.status for branch in unbroken.branches.values())
    assert unbroken.state == "finished" and statuses["ok"] == 12 and statuses.total() > 12
    return unbroken
