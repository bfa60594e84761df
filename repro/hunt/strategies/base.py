"""The definition of a hunt strategy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from repro.hunt.state import HuntState
from repro.hunt.trial import TrialGroup


class Phase(Enum):
    """The stage of a hunt in which a strategy runs. The phases run in this order, and the hunt ends as soon as a cause is confirmed."""

    # Tests the versions that `--good` and `--bad` specify.
    PRELIMINARY = auto()
    # The most probable, lowest-cost causes. A hunt without failures is inconclusive if this phase is incomplete.
    INITIAL = auto()
    EXTENDED = auto()
    # Repeats until the budget expires.
    REPEATED = auto()


@dataclass(frozen=True)
class Strategy:
    """A source of trials. Each generated group may use `budget_fraction` of the budget for each leg.

    If `state.has_ended`, `generate_trials` and `is_applicable` only list incomplete trials, and must run no attempts.
    """

    name: str
    phase: Phase
    budget_fraction: float
    generate_trials: Callable[[HuntState], Iterable[TrialGroup]]
    is_applicable: Callable[[HuntState], bool] = lambda _: True


def get_repetition_size(state: HuntState) -> int:
    """Return the attempt count for the current iteration of the repeated phase. The count doubles per iteration."""
    return min(10 << state.repetition_count, 2000)
