"""Whether another round should open: a function of plain data."""

from search.models import Budget
from search.text import count

MIN_GAIN = 1.01


def reason_to_stop(
    budget: Budget, round_number: int, speedups: list[float | None], floor_share: float | None
) -> str:
    """`speedups` holds the run's best at the close of each round so far, and `floor_share` its best's."""
    if budget.floor_share and floor_share and floor_share >= budget.floor_share:
        return f"The best kernel has reached {floor_share:.0%} of the hardware's floor."
    if round_number >= budget.rounds:
        return f"Searched {count(round_number, 'round')}."
    flat = budget.plateau_rounds
    if flat and len(speedups) > flat:
        before, now = speedups[-flat - 1], speedups[-1]
        if before and now and now < before * MIN_GAIN:
            return f"The last {count(flat, 'round')} gained under {MIN_GAIN - 1:.0%}."
    return ""
