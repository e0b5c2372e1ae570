"""What all tabular learners share: the loop, the choice of the best reward, and its export."""

import abc
from typing import Any, Self

import numpy as np

from imitation_oirl.tabular.expert import Expert
from imitation_oirl.tabular.mdp import TabularMDP
from imitation_oirl.tabular.planning import Plan, Planner
from imitation_oirl.tabular.reward_models import RewardModel
from imitation_oirl.tabular.reward_net import TabularReward
from imitation_oirl.tabular.simulation import check_count


class TabularLearner(abc.ABC):
    """Tries one reward an iteration, and keeps the one whose optimal policy agrees most with the demonstrations.

    Attributes:
        theta: The kept reward's parameters: (d,) weights if it is linear.
        policy: (S, A) optimal policy for the kept reward.
        disagreement: The share of demonstrated steps at which that policy would act otherwise.
        n_iterations: Iterations run so far.
    """

    def __init__(self, mdp: TabularMDP, demos: Any) -> None:
        if not isinstance(mdp, TabularMDP):
            raise TypeError(f"mdp must be a TabularMDP, found {type(mdp).__name__}. `mdp_from_env` builds one.")
        self.mdp = mdp
        self.n_iterations = 0
        self._expert = Expert(mdp, demos)
        self._planner = Planner(mdp)

    def train(self, n_iterations: int | None = None) -> Self:
        """Trains on from where it was, stopping early if the method converges, and returns the learner.

        Args:
            n_iterations: By default, until 100 in a row have not lowered ``disagreement``, and at most 500.
        """
        budget, patience = (500, 100) if n_iterations is None else (n_iterations, n_iterations)
        check_count("n_iterations", budget)
        try:
            idle = 0
            for _ in range(budget):
                before = self.disagreement
                if idle == patience or not self._iterate():
                    break
                idle = 0 if self.disagreement < before else idle + 1
                self.n_iterations += 1
        finally:
            self.theta = self._model.publish(self._best)
        return self

    @property
    def rewards(self) -> np.ndarray:
        """The (S, A) learned reward."""
        return self.rewards_in(self.mdp)

    @property
    def reward_test(self) -> TabularReward:
        """The learned reward as a frozen ``RewardNet``, for ``with_reward``."""
        return TabularReward(self.mdp, self.rewards)

    def rewards_in(self, mdp: TabularMDP) -> np.ndarray:
        """The (S, A) learned reward in another MDP whose features mean the same."""
        found, expected = mdp.features.shape[-1], self.mdp.features.shape[-1]
        if found != expected and self._model.reads_features:
            raise ValueError(f"The reward was learned on {expected} features, but this MDP has {found}.")
        return mdp.per_action(self._model.rewards_in(mdp, self._best)).copy()

    @abc.abstractmethod
    def _iterate(self) -> bool:
        """Tries one more reward, or returns False if the method has converged."""

    def _begin(self, model: RewardModel) -> Plan:
        """Keeps the model's first reward, and returns its plan."""
        self._model, self._rank = model, (np.inf, np.inf)
        plan = self._planner.solve(model.rewards(model.start))
        self._consider(model.start, plan, np.inf)
        self.theta = model.publish(model.start)
        return plan

    def _consider(self, z: np.ndarray, plan: Plan, tie_break: float) -> None:
        """Keeps this reward if it disagrees less than the kept one, or as much with a lower ``tie_break``."""
        rank = round(self._expert.disagreement(plan.policy), 12), tie_break
        if rank < self._rank:
            self._rank, self._best, self.policy, self.disagreement = rank, z, plan.policy.copy(), rank[0]
