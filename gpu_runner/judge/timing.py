"""Times contenders in turns, on a new input for every turn."""

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

from gpu_runner.contracts import Timing
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.contenders import Contender
from gpu_runner.judge.operators import Case

Samples = dict[str, list[float]]
_WARM_UP_TURNS, _WARM_UP_S = 3, 0.5
_SLOW_TURNS, _SLOW_S = 3, 20  # a contender that takes seconds is not worth more turns
_MORE_SPELLS = 4
_SURPRISE = 0.9
_RESOLUTION_MS = 1e-4


@dataclass(frozen=True)
class Effort:
    least_turns: int
    most_turns: int
    budget_s: float
    random_checks: int = 0


def time_in_turns(
    bench: Bench,
    contenders: Sequence[Contender],
    draw: Callable[[], Case],
    effort: Effort,
    check: Callable[[Case], None] | None = None,
    is_enough: Callable[[Samples], bool] = lambda samples: False,
) -> Samples:
    """`check` examines what the first contender has just written.

    It is called on turns chosen at random, and on every call much faster than any checked before, so the time
    that is reported is close to that of a call whose answer is known to be right.
    """
    bench.successor.wait_until_done()
    chance = random.SystemRandom()
    for _ in range(_WARM_UP_TURNS):
        case = draw()
        if sum(contender.run(case) for contender in contenders) > _WARM_UP_S * 1e3:
            break
    samples: Samples = {contender.name: [] for contender in contenders}
    chosen = chance.sample(range(effort.least_turns), effort.random_checks)
    checked_ms, began = float("inf"), perf_counter()
    for turn in range(effort.most_turns):
        case = draw()
        for contender in chance.sample(contenders, len(contenders)):
            time_ms = max(contender.run(case), _RESOLUTION_MS)
            samples[contender.name].append(time_ms)
            if check and contender is contenders[0] and (turn in chosen or time_ms < _SURPRISE * checked_ms):
                paused = perf_counter()
                check(case)
                checked_ms, began = min(checked_ms, time_ms), began + perf_counter() - paused
        spent_s = perf_counter() - began
        if turn + 1 >= effort.least_turns and (spent_s > effort.budget_s or is_enough(samples)):
            break
        if turn + 1 >= _SLOW_TURNS and spent_s > _SLOW_S:
            break
    return samples


def in_spells(spell: Callable[[], Samples], needs_more: Callable[[Samples], bool], spell_s: float) -> Samples:
    """On a noisy device one spell of turns is too few to see a small gain, so a few more may follow."""
    last_start = perf_counter() + _MORE_SPELLS * spell_s
    samples = spell()
    for _ in range(_MORE_SPELLS):
        if perf_counter() > last_start or not needs_more(samples):
            break
        samples = {name: samples[name] + more for name, more in spell().items()}
    return samples


def summarise(samples: Samples) -> list[Timing]:
    return [
        Timing(
            name=name, time_ms=statistics.median(times), samples_ms=[float(f"{time:.5g}") for time in times]
        )
        for name, times in samples.items()
    ]
