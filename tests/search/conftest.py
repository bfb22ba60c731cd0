import pytest

from tests.support.endpoint import FakeEndpoint


@pytest.fixture
def endpoint(monkeypatch):
    """A fake endpoint, set as the default one."""
    with FakeEndpoint() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server
