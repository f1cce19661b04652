"""What happens when. Times are seconds from the start."""

import itertools
import random
from dataclasses import dataclass

FAULTS = ("kill", "stop", "pause", "lose", "fill")


@dataclass(frozen=True)
class Act:
    time: float
    kind: str  # one of FAULTS, "freeze" for the long SIGSTOP, or "turn"
    run: str = ""  # whose turn it is
    seconds: float = 0  # that a pause, a freeze or a full disk lasts


def turn_length(duration: float, runs: int) -> float:
    """Two hours in 72, and about five minutes in a short soak, but each run gets a turn."""
    return duration / (runs * min(max(round(duration / 300 / runs), 1), max(12, round(duration / 7200 / runs))))


def plan(duration: float, runs: list[str], seed: int) -> list[Act]:
    """Two faults a turn, near its ends, so that one process lives long enough in between to show a leak."""
    chance = random.Random(seed)
    turn = turn_length(duration, len(runs))
    kinds = (kind for _ in itertools.count() for kind in chance.sample(FAULTS, len(FAULTS)))
    acts = [Act(duration * 2 / 3 + 1e-3, "freeze", seconds=min(duration / 30, 300))]
    for number in range(round(duration / turn)):
        acts.append(Act(number * turn, "turn", runs[number % len(runs)]))
        for low, high in ((0.1, 0.25), (0.75, 0.85)):
            acts.append(Act((number + chance.uniform(low, high)) * turn, next(kinds), seconds=min(turn / 12, 60)))
    return sorted(acts, key=lambda act: act.time)
