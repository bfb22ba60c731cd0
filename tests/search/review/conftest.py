import pytest

from search import accounts, engine, review
from search.accounts import Role
from tests.support.runs import finished_run, run_jobs


@pytest.fixture
def ada(db):
    return accounts.create_user("ada", [Role.APPROVER])


@pytest.fixture
def bo(db):
    return accounts.create_user("bo", [Role.APPROVER])


@pytest.fixture
def branch(db):
    """A confirmed bank kernel that offers tuning values, and needs rows that are a multiple of 16."""
    run = finished_run(proposer="bank", rounds=1)
    return confirmed(
        run.branches.get(kernel__source__contains="softmax_pipeline", parent=None, round__number=1)
    )


@pytest.fixture
def approved(branch, ada):
    review.approve(branch, user=ada, reason="Read it through.")
    return branch


def confirmed(branch):
    engine.measure(branch)
    run_jobs()
    branch.refresh_from_db()
    return branch
