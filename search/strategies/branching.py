"""The best few seed the next round, with room for a slower kernel of a new kind."""

from search.strategies.base import Candidate, Strategy

# A new design often starts out slower than the tuned one that it will beat, but not hopelessly so.
MAX_NEWCOMER_SLOWDOWN = 4


def seeds(candidates: list[Candidate], count: int) -> list[Candidate]:
    chosen = [each for each in candidates if each.pinned]
    leaders = _best_of_each_idea([each for each in candidates if not each.pinned], chosen)
    room = count - len(chosen)
    if room <= 0:
        return chosen
    chosen += leaders[: room - 1]
    rest = leaders[room - 1 :]
    newcomer = _newcomer(rest, chosen, candidates) if room > 1 else None
    return chosen + ([newcomer] if newcomer else rest[:1])


def _best_of_each_idea(candidates: list[Candidate], chosen: list[Candidate]) -> list[Candidate]:
    seen, leaders = {each.idea_id for each in chosen}, []
    for candidate in candidates:
        if candidate.idea_id not in seen:
            seen.add(candidate.idea_id)
            leaders.append(candidate)
    return leaders


def _newcomer(rest: list[Candidate], chosen: list[Candidate], everyone: list[Candidate]) -> Candidate | None:
    latest = max((each.round_number for each in everyone), default=0)
    fresh = [
        each
        for each in rest
        if each.round_number == latest and each.time_ms <= MAX_NEWCOMER_SLOWDOWN * everyone[0].time_ms
    ]
    kinds = {each.category for each in chosen}
    return min(fresh, key=lambda each: (each.category in kinds, each.time_ms), default=None)


STRATEGY = Strategy(
    summary="The best few kernels seed the next round, with room for a slower one of a new kind.",
    seeds=seeds,
    width=lambda asked: asked,
)
