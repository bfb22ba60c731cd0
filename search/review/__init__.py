"""Deciding on kernels. Each action checks its user's permission, and raises PermissionDenied or Refused."""

from search.review.decisions import after_job, approve, approve_shapes, comment, reject, revoke
from search.review.measuring import MAX_SHAPES, check_again, check_all_again, measure_again, try_shapes
from search.review.queue import approved, queue
from search.review.rules import MAX_TEXT_CHARS, can_take_part
from search.review.standing import ShapeStanding, Standing, State, standing_of, standings_of

__all__ = [
    "MAX_SHAPES",
    "MAX_TEXT_CHARS",
    "ShapeStanding",
    "Standing",
    "State",
    "after_job",
    "approve",
    "approve_shapes",
    "approved",
    "can_take_part",
    "check_again",
    "check_all_again",
    "comment",
    "measure_again",
    "queue",
    "reject",
    "revoke",
    "standing_of",
    "standings_of",
    "try_shapes",
]
