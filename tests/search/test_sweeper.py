import threading

from django.db import OperationalError

from search import sweeper


def test_leases_are_extended_at_the_start_and_after_an_outage_inside_one_sweep(
    transactional_db, settings, monkeypatch
):
    settings.EMBEDDED, settings.SWEEP_S = False, 0
    steps, enough = [], threading.Event()

    def sweep():
        steps.append("sweep")
        if steps.count("sweep") == 2:
            raise OperationalError("server closed the connection unexpectedly")
        if steps.count("sweep") == 4:
            enough.set()

    monkeypatch.setattr(sweeper.sweeping, "sweep", sweep)
    monkeypatch.setattr(sweeper.sweeping, "extend_leases", lambda: steps.append("extend"))
    with sweeper.running():
        assert enough.wait(60)
    assert steps[:6] == ["extend", "sweep", "sweep", "extend", "sweep", "sweep"]
