from django.db import connection
from django.test.utils import CaptureQueriesContext

from search import review
from tests.support.runs import finished_run


def queued():
    return [standing.branch for standing in review.queue()]


def test_each_runs_best_waits_until_someone_decides(ada, settings):
    first, second, third = (finished_run(rounds=1).best for _ in range(3))
    assert queued() == [third, second, first]
    review.approve(first, user=ada, reason="Good.")
    review.reject(second, user=ada, reason="Unclear.")
    settings.SECOND_APPROVER = True
    review.approve(third, user=ada, reason="Good.")
    assert queued() == [third]
    assert [standing.branch for standing in review.approved()] == [first]


def test_its_queries_do_not_grow_with_the_kernels(ada):
    counts = []
    for _ in range(3):
        review.approve(finished_run(rounds=1).best, user=ada, reason="Good.")
        with CaptureQueriesContext(connection) as queries:
            review.queue()
        counts.append(len(queries))
    assert len(set(counts)) == 1
