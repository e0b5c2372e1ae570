"""What it takes to have done the demonstrated task. No learner trains on this, so none has learned to fool it."""

from collections.abc import Mapping

import torch as th
from gymnasium import spaces

from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rewards.nets import RewardSpec
from imitation_oirl.rewards.readings import Readings
from imitation_oirl.rewards.stages import GoalTest, Terms, part_of

_STEEPNESS = 6.0


def within_limit(remoteness: th.Tensor) -> th.Tensor:
    """1 / (1 + r^6): the probability of success at r times the limit. It is a half at the limit."""
    return 1 / (1 + remoteness.clamp(min=0) ** _STEEPNESS)


class Criteria(Terms):
    """One of four kinds, by what the demonstrations do.

    | They | An episode succeeds if |
    |---|---|
    | terminate at a goal | it terminates, and passes ``goal`` |
    | come to rest | it does not terminate early, and ends with every term within its ``limit`` |
    | keep moving | It has no end. Its share is the mean of the one term, which is 0 if untrained and 1 for the expert |
    | only last, as in balancing | The same, with no term: its share is how much of ``horizon`` it lasts |

    Attributes:
        limit: For each term, (P,).
        keeps_moving: 1 for the last two kinds.
        horizon: The demonstrations' median length.
        arrival: The median step at which they have done the task.
        rates: ``reference_rates`` for the reward that these criteria belong to.
    """

    limit: th.Tensor
    keeps_moving: th.Tensor
    horizon: th.Tensor
    arrival: th.Tensor
    rates: th.Tensor

    def __init__(self, readings: Readings, goal: GoalTest | None, arrays: Mapping[str, th.Tensor]) -> None:
        super().__init__(arrays)
        self.readings, self.goal = readings, goal

    @classmethod
    def restored(cls, space: spaces.Space, spec: RewardSpec, state: Mapping[str, th.Tensor]) -> Criteria:
        """From a ``state_dict``."""
        readings = Readings.restored(Encoder(space, 1, spec.columns), part_of(state, "readings."))
        return cls(readings, GoalTest(goal) if (goal := part_of(state, "goal.")) else None, state)

    def remoteness(self, readings: th.Tensor) -> th.Tensor:
        """How many times its limit each term is off at the end of an episode's readings (T + 1, D), (P,)."""
        if self.goal is not None:
            return self.goal.remoteness(readings[-2:-1], readings[-1:])[0]
        return self.terms(readings[-1 - len(readings) // 20 :]).quantile(0.5, 0).abs() / self.limit

    def share(self, readings: th.Tensor, terminated: bool) -> float:
        """How much of the expert's level an episode keeps up. After a termination it keeps up none."""
        n_steps = len(readings) - 1
        level = float(self.terms(readings[1:]).mean()) if len(self.center) else 1.0
        return level * (min(1.0, n_steps / float(self.horizon)) if terminated else 1.0)
