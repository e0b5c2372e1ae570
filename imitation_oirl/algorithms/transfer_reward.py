"""The reward that a trainer will export: which kind it is, what its endings mean, and what it learns from."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms import endings
from imitation_oirl.algorithms.averaging import RewardAverage
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.routes import find_route
from imitation_oirl.algorithms.stages.criteria import fit_criteria, rated, read_criteria
from imitation_oirl.algorithms.stages.learner import StageLearner
from imitation_oirl.rewards import ExportedReward, OptionRewardNet, StagedReward
from imitation_oirl.rewards.criteria import Criteria
from imitation_oirl.rewards.progress import ProgressMap
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.skills import LabelledDemos


class TransferReward:
    """Stages where they can work, and otherwise the discriminator's average over training.

    Args:
        net: The discriminator. Its ``spec`` and its route hold what is decided here, for both kinds.
        recipe: The trainer's.
        seed: For the stages.

    Attributes:
        stages: Their learner, or None where the reward is the network.
        column_names: Those of the demonstrations.
        endings_are_settled: Whether random actions no longer need to be tried.
    """

    def __init__(self, net: OptionRewardNet, recipe: Recipe, seed: int) -> None:
        self.net, self.recipe, self.seed = net, recipe, seed
        self.average = RewardAverage(recipe.n_snapshots)
        self.stages: StageLearner | None = None
        self.column_names: Any = None
        self.endings_are_settled = False
        self._demos: LabelledDemos | None = None
        self._network_criteria: list[Criteria | None] = []
        """One entry, once they have been looked for."""

    def change_spec(self, **changes: Any) -> None:
        """Replaces fields of the reward's ``RewardSpec``."""
        self.net.heads.spec = dataclasses.replace(self.net.spec, **changes)

    def use_demos(self, demos: LabelledDemos, final_obs_known: bool, has_goals: bool | None = None) -> None:
        """Starts the stages and the route afresh. By default the recipe and the time-outs say what the endings are."""
        net, recipe, self._demos, self._network_criteria = self.net, self.recipe, demos, []
        if has_goals is None:
            automatic = recipe.demo_endings == "auto" and not endings.time_outs_show_mistakes(demos, net.spec.gamma)
            has_goals = bool(demos.terminal.any()) and (automatic or recipe.demo_endings == "goals")
        known = final_obs_known and bool(demos.has_final_obs[demos.terminal].all())
        self.change_spec(final_obs_known=known, has_goals=has_goals)
        if recipe.progress_weight and net.user_net is None:
            net.heads.progress = find_route(demos, net, recipe.progress_weight)
        needs_network = net.user_net is not None or net.spec.use_action or net.heads.encoder.has_images
        stages = None if needs_network or recipe.reward == "network" else self._stage_learner(demos)
        self.stages = stages if stages and stages.can_read_the_task else None

    def _stage_learner(self, demos: LabelledDemos) -> StageLearner:
        return StageLearner(demos, self.net.observation_space, self.net.spec, self.seed)

    def settle_endings(self, demos: LabelledDemos, venv: VecEnv) -> None:
        """Terminations that look like goals may be a poor expert's falls. Random actions in ``venv`` tell, once."""
        spec, in_doubt = self.net.spec, self.recipe.demo_endings == "auto" and not self.endings_are_settled
        if in_doubt and spec.has_goals and spec.absorbing and not self.net.heads.encoder.has_images:
            stages = self.stages or self._stage_learner(demos)
            ends_alike = functools.partial(stages.at_goal, stages.goal_test())
            if endings.chance_shows_mistakes(demos, venv, ends_alike, self.seed):
                self.use_demos(demos, spec.final_obs_known, has_goals=False)
        self.endings_are_settled = True

    def observe(self, steps: Steps, n_envs: int, from_clone: bool) -> None:
        """Takes in a round. A clone's steps are successes, and so are no negatives for the stages."""
        if self.stages is None:
            self.average.update(self.net)
        elif not from_clone:
            self.stages.observe(steps, n_envs)

    def export(self, terminates: bool, untrained: Steps | None) -> ExportedReward:
        """A frozen copy, given whether any episode has terminated, and some steps of an untrained policy."""
        net, scale = self.net, self.recipe.reward_scale
        reward: ExportedReward
        if self.stages is not None:
            heads = self.stages.export(net.heads)
            reward = StagedReward(net.observation_space, net.action_space, heads, scale, terminates).to(net.device)
        else:
            reward = self.average.export(net, scale if net.user_net is None else 1.0, terminates)
            if self.recipe.center_reward and net.user_net is None and not terminates and untrained is not None:
                reward.offset = -float(reward.predict_processed(*untrained).mean())
        reward.column_names = self.column_names
        return reward

    def with_criteria(self, reward: ExportedReward) -> ExportedReward:
        """Gives an ``export`` what ``judge`` needs."""
        if self._demos is None:
            return reward
        if self.stages is None and not self._network_criteria:
            self._network_criteria.append(read_criteria(self._demos, reward))
        criteria = self._network_criteria[0] if self.stages is None else fit_criteria(self.stages)
        reward.criteria = criteria and rated(criteria, reward, self._demos)
        return reward

    def state_dict(self) -> dict[str, Any]:
        """Everything but the discriminator's weights, as plain data."""
        route, spec = self.net.heads.progress, self.net.spec
        state = {"seed": self.seed, "column_names": self.column_names, "average": vars(self.average)}
        state |= {"has_goals": spec.has_goals, "final_obs_known": spec.final_obs_known}
        return state | {"route": route and route.arguments(), "stages": self.stages and self.stages.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any], demos: LabelledDemos | None) -> None:
        """Goes on from a ``state_dict``, with the demonstrations that it had."""
        self.seed, self.column_names = state["seed"], state["column_names"]
        vars(self.average).update(state["average"])
        if demos is not None:
            self.use_demos(demos, state["final_obs_known"], state["has_goals"])
        self.net.heads.progress = state["route"] and ProgressMap(**state["route"]).to(self.net.device)
        if self.stages is not None:
            self.stages.load_state_dict(state["stages"])
