"""Adversarial inverse reinforcement learning over options."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from imitation_oirl.algorithms.adapting.inverse import infer_actions
from imitation_oirl.algorithms.buffers import Batch, StepBuffer
from imitation_oirl.algorithms.discriminator import airl_logits, discriminator_loss
from imitation_oirl.algorithms.trainer import OptionTrainer
from imitation_oirl.demos import load_demos
from imitation_oirl.rewards.steps import Steps, no_actions
from imitation_oirl.rewards.wrapper import reward_fn_of
from imitation_oirl.rl import presets, rollouts
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.cloning import Cloner
from sb3_options import OptionPPO

_ANCHOR_RATE = 1e-4
_TRIAL_SHARE = 0.1
_MOST_INFERRING_STEPS = 24_000


class OIRL(OptionTrainer):
    """Learns a policy made of options, and a reward that transfers, from demonstrations (Venuto 2020).

    It takes every keyword of imitation's ``AIRL``. The ones not listed here mean what they mean there.

    Args:
        venv: The task: an SB3 VecEnv, or a Gymnasium Env or VectorEnv. Its reward never reaches a learner.
        demonstrations: Anything that ``load_demos`` takes, with raw observations. Missing actions are inferred.
        gen_algo: The learner. A flat one (PPO, SAC, TRPO, ...) counts as one option. By default, OptionPPO.
        reward_net: Trained in place, as the part of the reward that the options share. By default OIRL
            builds a shaped net that sees only the state.
        recipe: The method's own settings.
        n_disc_updates_per_round: By default, 8 per 2,048 environment steps.
        allow_variable_horizon: Has no effect: absorbing states make early endings safe.
    """

    _cloner: Cloner | None = None
    _chooses_discount: bool | None = None
    _batch_options: th.Tensor | None = None

    def _default_generator(self) -> BaseAlgorithm:
        device = presets.default_device(self.venv.observation_space)
        return OptionPPO(**presets.generator_settings(self.venv), device=device)

    def _read(self, demonstrations: Any) -> list[Trajectory]:
        return load_demos(demonstrations, self._raw_venv, require_actions=None)

    def _take(self, trajectories: Sequence[Trajectory]) -> None:
        state, space = self._state, self.venv.action_space
        state.actions_due = state.actions_inferred = not trajectories[0].acts.size
        if state.actions_due:  # These stand in until ``_prepare``.
            trajectories = [dataclasses.replace(x, acts=no_actions(space, len(x))) for x in trajectories]
        super()._take(trajectories)

    def _imitate(self, demos: LabelledDemos) -> None:
        super()._imitate(demos)
        if isinstance(self.gen_algo, OptionPPO):
            self._cloner = Cloner(self.gen_algo.policy, demos, self.rng)

    def _read_task(self, has_goals: bool | None = None) -> None:
        super()._read_task(has_goals)
        self._choose_discount()

    def _prepare(self) -> None:
        super()._prepare()
        self._choose_discount()
        if (state := self._state).actions_due:
            demos, n_steps = (
                self._require_demos(),
                self._schedule.take_steps(_MOST_INFERRING_STEPS, self.gen_train_timesteps),
            )
            self._imitate(demos.with_actions(infer_actions(self._raw_venv, demos, n_steps, self.rng)))
            state.actions_due = False

    def _choose_discount(self) -> None:
        stages, generator = self._transfer.stages, self.gen_algo
        if self._chooses_discount is None:
            self._chooses_discount = getattr(generator, "gamma_is_default", False)
        if stages and isinstance(generator, OptionPPO) and self._chooses_discount and not self._state.steps:
            generator.set_gamma(presets.ROUTE_DISCOUNT if self._reward_net.heads.progress else stages.discount)
            self._transfer.change_spec(gamma=generator.gamma)

    def logits_expert_is_high(
        self,
        state: th.Tensor,
        action: th.Tensor,
        next_state: th.Tensor,
        done: th.Tensor,
        log_policy_act_prob: th.Tensor | None = None,
        options: th.Tensor | None = None,
    ) -> th.Tensor:
        """f_w(s, a, s') - log pi_w(a | s) for preprocessed steps. Training calls it with AIRL's five arguments.

        ``options`` default to those of the batch that is being trained on. Outside training the gate mixes the heads.
        """
        if log_policy_act_prob is None:
            raise TypeError("Non-None `log_policy_act_prob` is required for this method.")
        net, steps = self._reward_net, (state, action, next_state, done)
        running = net.parts(*steps).running(self._batch_options if options is None else options)[0]
        return airl_logits(running, net.shaping(*steps), log_policy_act_prob)

    def _discriminator_loss(
        self, rows: Batch, from_generator: bool
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
        def logits(options: th.Tensor, *arguments: Any) -> th.Tensor:
            self._batch_options = options
            try:
                return self.logits_expert_is_high(*arguments)
            finally:
                self._batch_options = None

        return discriminator_loss(self._reward_net, rows, from_generator, self.recipe, logits)

    def _generator_reward(self, steps: Steps, options: np.ndarray | None = None) -> np.ndarray:
        return self._scaled(self._reward_net.shaped_rewards, steps, options)

    def _train_round(self, n_steps: int, callback: BaseCallback) -> bool:
        """Either the generator and then the discriminator train, or a scout and then the reward that it explored."""
        if not self._schedule.scout_is_next(int(self._require_demos().lengths.max())):
            return super()._train_round(n_steps, callback)
        before, stages, reward_fn, way = self._state.steps, self._transfer.stages, self._unshaped_reward, 0
        if stages is not None:
            reward_fn = reward_fn_of(self._export())  # type: ignore[assignment]
            way = 0 if stages.course.keeps_moving else int(np.median(stages.course.cuts[:, -1]))
        with self.logger.accumulate_means("scout"):
            buffer = self._schedule.run_scout(n_steps, reward_fn, way)
        with self.logger.accumulate_means("gen"):
            going = rollouts.count_other_steps(self.gen_algo, callback, self._state.steps - before)
        with self.logger.accumulate_means("scout"):
            self._take_in(buffer, from_scout=True)
        if going and self._transfer.stages is None:
            self._train_discriminator()
        return going

    def _run_generator(self, n_steps: int, callback: BaseCallback) -> tuple[StepBuffer | None, bool]:
        """A generator that has been cloned takes small steps, and is tied to the demonstrations by more cloning."""
        state, normalizer, cloner = self._state, self.gen_algo.get_vec_normalize_env(), self._cloner
        if state.actions_due:
            raise ValueError("The demonstrations have no actions. Call train, which infers them, before train_gen.")
        # Cloning waits for VecNormalize's first statistics, or it would learn the wrong units.
        if state.cloning_due and cloner and (self._source.recent or normalizer is None or not normalizer.training):
            cloner.fit(self.recipe.cloning_updates)
            state.cloning_due, state.cloned = False, True
        if cloner is None or not state.cloned:
            return super()._run_generator(n_steps, callback)
        with cloner.damping(self.recipe.cloned_step):
            buffer, going = super()._run_generator(n_steps, callback)
        if going and self.recipe.anchor_updates:
            loss = cloner.iterate(self._per_round(self.recipe.anchor_updates, least=1), _ANCHOR_RATE)
            self.logger.record("train/cloning_loss", loss)
        return buffer, going

    def _take_in(self, buffer: StepBuffer | None, from_scout: bool) -> None:
        super()._take_in(buffer, from_scout)
        if self._cloner and self._state.cloned and self._cloner.inputs_drift:
            self._cloner.standardize()

    def _conclude(self, n_steps: int) -> None:
        if self._transfer.stages is not None:
            self._transfer.stages.fit()
        self._schedule.try_scout(int(_TRIAL_SHARE * n_steps), int(np.median(self._require_demos().lengths)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"cloning_opt": self._cloner and self._cloner.optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self._cloner is not None:
            self._cloner.optimizer.load_state_dict(state["cloning_opt"])
