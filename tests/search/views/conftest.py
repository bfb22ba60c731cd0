import pytest

from search import accounts
from tests.support.runs import finished_run


@pytest.fixture
def owner(db):
    return accounts.owner()


@pytest.fixture
def web(client, owner):
    """A client that is logged in as the owner."""
    client.force_login(owner)
    return client


@pytest.fixture
def run(db):
    return finished_run()
