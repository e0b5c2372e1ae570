"""Adversarial inverse reinforcement learning over options."""

import contextlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from imitation.algorithms import base
from imitation.algorithms.adversarial.common import AdversarialTrainer
from imitation.data.types import Trajectory
from imitation.rewards import reward_nets
from imitation.util import networks
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from tqdm.auto import tqdm

from imitation_oirl.algorithms import checkpoint, decisions
from imitation_oirl.algorithms.batch_source import BatchSource
from imitation_oirl.algorithms.buffers import Pool, Rows
from imitation_oirl.algorithms.discriminator import airl_logits, discriminator_loss, train_on_batch
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.schedule import Schedule, TrainingState
from imitation_oirl.algorithms.transfer_reward import TransferReward
from imitation_oirl.atomic import check_writable
from imitation_oirl.demos import column_names, load_demos
from imitation_oirl.demos.environment import find_time_limit
from imitation_oirl.rewards import ExportedReward, OptionRewardNet
from imitation_oirl.rewards.nets import RewardSpec
from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rewards.wrapper import check_fit, reward_fn_of
from imitation_oirl.rl import logs, presets, rollouts
from imitation_oirl.rl.recording import RecordingEnv
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.cloning import Cloner
from sb3_options import OptionPPO, batches, compat

DEFAULT_TIMESTEPS = 300_000
_NOMINAL_ROUND = 2048
_OFF_POLICY_ROUND = 256
_ANCHOR_RATE = 1e-4

PathLike = str | os.PathLike[str]


class OIRL(AdversarialTrainer):
    """Learns a policy made of options, and a reward that transfers, from demonstrations (Venuto 2020).

    It takes every keyword of imitation's ``AIRL``. The ones not listed here mean what they mean there.

    Args:
        venv: The task: an SB3 VecEnv, or a Gymnasium Env or VectorEnv. Its reward never reaches a learner.
        demonstrations: Anything that ``load_demos`` takes, with raw observations.
        gen_algo: The learner. A flat one (PPO, SAC, TRPO, ...) counts as one option. By default, OptionPPO.
        reward_net: Trained in place, as the part of the reward that the options share. By default OIRL
            builds a shaped net that sees only the state.
        recipe: The method's own settings.
        n_disc_updates_per_round: By default, 8 per 2,048 environment steps.
        allow_variable_horizon: Has no effect: absorbing states make early endings safe.
    """

    _reward_net: OptionRewardNet

    def __init__(
        self,
        venv: AnyEnv,
        demonstrations: Any = None,
        *,
        gen_algo: BaseAlgorithm | None = None,
        reward_net: reward_nets.RewardNet | None = None,
        recipe: Recipe | None = None,
        demo_batch_size: int = 512,
        demo_minibatch_size: int | None = None,
        n_disc_updates_per_round: int | None = None,
        log_dir: PathLike = "output/",
        disc_opt_cls: type[th.optim.Optimizer] = th.optim.Adam,
        disc_opt_kwargs: Mapping[str, Any] | None = None,
        gen_train_timesteps: int | None = None,
        gen_replay_buffer_capacity: int | None = None,
        custom_logger: HierarchicalLogger | None = None,
        init_tensorboard: bool = False,
        init_tensorboard_graph: bool = False,
        debug_use_ground_truth: bool = False,
        allow_variable_horizon: bool = False,
    ) -> None:
        # AdversarialTrainer's constructor is skipped: it builds a replay buffer that fails on Dict
        # observations, wrappers that score every step, and a log folder that nobody asked for.
        self.venv = as_vec_env(venv)
        self._raw_venv, outer_wrappers = split_stack(self.venv)
        self._declares_limit = find_time_limit(self._raw_venv) is not None
        trajectories = None if demonstrations is None else load_demos(demonstrations, self._raw_venv)
        self.recipe = recipe or Recipe()
        self.gen_algo = self._default_generator() if gen_algo is None else gen_algo
        rollouts.check_generator(self.gen_algo, self.venv)
        if reward_net is not None:
            check_fit(reward_net, self._raw_venv)
        if reward_net is not None and self.recipe.columns:
            raise ValueError("Recipe.columns applies to OIRL's own net. A reward_net chooses its inputs itself.")
        self.debug_use_ground_truth = debug_use_ground_truth
        self._set_sizes(demo_batch_size, demo_minibatch_size, n_disc_updates_per_round, gen_train_timesteps)

        seed = self.gen_algo.seed
        self.rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
        capacity = gen_replay_buffer_capacity or max(self.gen_train_timesteps, self._min_capacity)
        self._source = BatchSource(self.gen_algo, self.recipe, capacity, self.rng)
        self._reward_net = self._build_reward_net(reward_net)
        self._disc_opt_cls, self._disc_opt_kwargs = disc_opt_cls, disc_opt_kwargs or {}
        fused = compat.FUSED_ADAM if disc_opt_cls is th.optim.Adam and "foreach" not in self._disc_opt_kwargs else {}
        self._disc_opt = disc_opt_cls(
            self._reward_net.parameters(), **{"lr": self.recipe.learning_rate, **fused, **self._disc_opt_kwargs}
        )
        self._global_step = self._disc_step = 0
        self._recorder = RecordingEnv(self._raw_venv, None if debug_use_ground_truth else self._generator_reward)
        self._schedule = Schedule(self.gen_algo, self._recorder, self.recipe, int(self.rng.integers(2**31)))
        self._demos: LabelledDemos | None = None
        self._cloner: Cloner | None = None
        self._chooses_discount = getattr(self.gen_algo, "gamma_is_default", False)
        self._transfer = TransferReward(self._reward_net, self.recipe, self._progress.seed)
        self.gen_callback: Any = None
        if trajectories is not None:
            self._take(trajectories)

        logger = logs.make_logger(self.gen_algo, custom_logger, Path(log_dir, "summary") if init_tensorboard else None)
        base.BaseImitationAlgorithm.__init__(self, custom_logger=logger)
        self.allow_variable_horizon = True
        self.venv_train = self.venv_wrapped = rollouts.attach_generator(self.gen_algo, self._recorder, outer_wrappers)  # type: ignore[assignment]
        self.gen_algo.set_logger(self.logger)

    def _default_generator(self) -> BaseAlgorithm:
        return OptionPPO(**presets.generator_settings(self.venv))

    def _set_sizes(self, batch: int, minibatch: int | None, n_updates: int | None, round_steps: int | None) -> None:
        rollout = rollouts.rollout_size(self.gen_algo)
        on_policy = hasattr(self.gen_algo, "rollout_buffer")
        self._min_capacity = 0 if on_policy else _NOMINAL_ROUND
        self.demo_batch_size, self.demo_minibatch_size = batch, minibatch or batch
        self.gen_train_timesteps = round_steps or (
            rollout if on_policy else rollout * math.ceil(_OFF_POLICY_ROUND / rollout)
        )
        self.n_disc_updates_per_round = self._per_round(8, least=2) if n_updates is None else n_updates
        if min(batch, self.demo_minibatch_size, self.gen_train_timesteps) < 1 or self.n_disc_updates_per_round < 0:
            raise ValueError(
                "Batch sizes and gen_train_timesteps must be positive, and updates per round not negative."
            )
        if batch % self.demo_minibatch_size:
            raise ValueError("Batch size must be a multiple of minibatch size.")

    def _per_round(self, per_nominal_round: int, least: int) -> int:
        return max(least, round(per_nominal_round * self.gen_train_timesteps / _NOMINAL_ROUND))

    def _reward_spec(self) -> RewardSpec:
        recipe = self.recipe
        n_options, gamma = getattr(self.gen_algo, "n_options", 1), float(self.gen_algo.gamma)  # type: ignore[attr-defined]
        layers = recipe.net_arch, recipe.activation, recipe.use_action
        return RewardSpec(n_options, gamma, *layers, recipe.absorbing, final_obs_known=True, columns=recipe.columns)

    def _build_reward_net(self, user_net: reward_nets.RewardNet | None) -> OptionRewardNet:
        env, spec = self._raw_venv, self._reward_spec()
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(self.rng.integers(2**31)))
            return OptionRewardNet(env.observation_space, env.action_space, spec, user_net).to(self.gen_algo.device)

    def set_demonstrations(self, demonstrations: Any) -> None:
        """Replaces the demonstrations with anything that ``load_demos`` takes."""
        self._take(load_demos(demonstrations, self._raw_venv))

    def _take(self, trajectories: Sequence[Trajectory]) -> None:
        self._transfer.column_names, self._transfer.endings_are_settled = column_names(trajectories), False
        self._imitate(LabelledDemos.of(trajectories))
        self._read_task()

    def _imitate(self, demos: LabelledDemos) -> None:
        if isinstance(self.gen_algo, OptionPPO):
            self._cloner = Cloner(self.gen_algo.policy, demos, self.rng)
        self._demos, self._source.expert = demos, None

    def _read_task(self, has_goals: bool | None = None) -> None:
        self._transfer.use_demos(self._require_demos(), self._recorder.reports_final_obs, has_goals)
        self._choose_discount()

    def _choose_discount(self) -> None:
        stages, generator = self._transfer.stages, self.gen_algo
        if stages and isinstance(generator, OptionPPO) and self._chooses_discount and not self._progress.steps:
            generator.set_gamma(stages.discount)
            self._transfer.change_spec(gamma=generator.gamma)

    @property
    def decisions(self) -> list[str]:
        """What OIRL has inferred that changes the reward, in sentences. ``train`` prints them."""
        if self._demos is None:
            return []
        task = decisions.about_the_task(self._reward_net, self._demos, self.recipe)
        return task + decisions.about_the_reward(self.reward_test, self.recipe)

    def _correct_time_outs(self) -> None:
        """An environment that declares no time limit shows it by timing out. Demonstrations that long did the same."""
        demos, limit = self._demos, self._recorder.time_limit
        if (
            not self._declares_limit
            and demos
            and limit
            and (timed_out := demos.terminal & (demos.lengths == limit)).any()
        ):
            demos.terminal = demos.terminal & ~timed_out
            self._read_task()

    def _require_demos(self) -> LabelledDemos:
        if self._demos is None:
            raise ValueError("There are no demonstrations. Pass them to OIRL, or call set_demonstrations.")
        return self._demos

    @property
    def _progress(self) -> TrainingState:
        return self._schedule.progress

    @property
    def reward_train(self) -> OptionRewardNet:
        """The shaped reward that is being trained."""
        return self._reward_net

    @property
    def reward_test(self) -> ExportedReward:
        """The reward for transfer: a frozen copy that needs no option."""
        terminates = self._progress.agents_terminated or bool(self._demos and self._demos.terminal.any())
        return self._transfer.export(terminates, self._source.first)

    def logits_expert_is_high(
        self,
        state: th.Tensor,
        action: th.Tensor,
        next_state: th.Tensor,
        done: th.Tensor,
        log_policy_act_prob: th.Tensor | None = None,
        options: th.Tensor | None = None,
    ) -> th.Tensor:
        """f_w(s, a, s') - log pi_w(a | s) for preprocessed rows. Without ``options``, the gate mixes the heads."""
        if log_policy_act_prob is None:
            raise TypeError("Non-None `log_policy_act_prob` is required for this method.")
        net, rows = self._reward_net, (state, action, next_state, done)
        return airl_logits(net.parts(*rows).running(options)[0], net.shaping(*rows), log_policy_act_prob)

    def _scaled(self, reward_fn: Callable[..., np.ndarray], steps: Steps, options: np.ndarray | None) -> np.ndarray:
        self._reward_net.eval()
        parts = [
            reward_fn(*steps.take(rows), None if options is None else options[rows])
            for rows in batches.chunks(steps.obs)
        ]
        rewards = self.recipe.reward_scale * np.concatenate(parts)
        if not np.isfinite(rewards).all():
            raise FloatingPointError(
                "The learned reward is not finite. Look for NaN or huge values in the observations."
            )
        return rewards

    def _generator_reward(self, steps: Steps, options: np.ndarray | None = None) -> np.ndarray:
        return self._scaled(self._reward_net.shaped_rewards, steps, options)

    def _unshaped_reward(self, steps: Steps, options: np.ndarray | None = None) -> np.ndarray:
        return self._scaled(self._reward_net.unshaped_rewards, steps, None)

    def train(
        self,
        total_timesteps: int | None = None,
        callback: Callable[[int], Any] | BaseCallback | list[BaseCallback] | None = None,
        *,
        checkpoint_path: PathLike | None = None,
        checkpoint_interval: int = 50_000,
        progress_bar: bool = True,
    ) -> None:
        """Alternates between the learners and the discriminator.

        Args:
            total_timesteps: Environment steps, the scout's included, rounded down to whole rounds. By
                default the rest of an interrupted run, or else 300,000.
            callback: A function that gets each finished round's number, or SB3 callbacks, which see the
                generator's steps; SB3's periodic ones count the scout's too. Returning False stops training.
            checkpoint_path: Where to ``save`` every ``checkpoint_interval`` steps, and at the end.
            checkpoint_interval: In environment steps.
            progress_bar: Whether to show one, and to print the ``decisions``.

        Raises:
            FloatingPointError: If a loss is not finite. The last checkpoint stays as it was.
        """
        self._require_demos()
        progress, round_steps = self._progress, self.gen_train_timesteps
        if total_timesteps is not None or progress.steps >= progress.run_end:
            total = max(DEFAULT_TIMESTEPS, round_steps) if total_timesteps is None else int(total_timesteps)
            if not hasattr(self.gen_algo, "rollout_buffer") and total > 0:
                round_steps = min(round_steps, total)
            if total < round_steps:
                raise ValueError(f"No updates: one round takes {round_steps} steps, but total_timesteps is {total}.")
            self._schedule.plan(total // round_steps * self._whole_rollouts(round_steps))
        if checkpoint_path is not None:
            check_writable(checkpoint_path)
        self._transfer.settle_endings(self._require_demos(), self._raw_venv)
        self._choose_discount()
        if progress_bar:
            decisions.announce(decisions.about_the_task(self._reward_net, self._require_demos(), self.recipe))
        per_round = callback if callable(callback) and not isinstance(callback, BaseCallback) else None
        sb3_callback = self._start_callbacks(None if per_round else callback)

        saved_at, round_number = progress.steps, 0
        with tqdm(total=progress.run_end - progress.steps, desc="OIRL", unit="step", disable=not progress_bar) as bar:
            while progress.steps < progress.run_end:
                before = progress.steps
                going = self._train_round(round_steps, sb3_callback)
                bar.update(progress.steps - before)
                going = going and not (per_round and per_round(round_number) is False)
                self.logger.dump(self.gen_algo.num_timesteps)
                round_number += 1
                last = not going or progress.steps >= progress.run_end
                if last and self._transfer.stages is not None:
                    self._transfer.stages.fit()
                if checkpoint_path is not None and (last or progress.steps - saved_at >= checkpoint_interval):
                    self.save(checkpoint_path)
                    saved_at = progress.steps
                if not going:
                    break
        sb3_callback.on_training_end()
        if progress_bar:
            decisions.announce(decisions.about_the_reward(self.reward_test, self.recipe))

    def _whole_rollouts(self, n_steps: int) -> int:
        rollout = rollouts.rollout_size(self.gen_algo)
        return rollout * math.ceil(n_steps / rollout)

    def _start_callbacks(self, callback: Any) -> BaseCallback:
        given = [
            x for group in (self.gen_callback, callback) for x in (group if isinstance(group, list) else [group]) if x
        ]
        return rollouts.start_learning(self.gen_algo, given, self._progress.run_end - self._progress.steps)

    def _train_round(self, n_steps: int, callback: BaseCallback) -> bool:
        is_scouts = self._schedule.scouts_turn(int(self._require_demos().lengths.max()))
        if not (self._train_scout if is_scouts else self._train_generator)(n_steps, callback):
            return False
        if is_scouts and self._transfer.stages is not None:  # Only the generator trains on the discriminator then.
            return True
        for _ in range(self.n_disc_updates_per_round):
            self.train_disc()
        return True

    def _train_scout(self, n_steps: int, callback: BaseCallback) -> bool:
        before, reward_fn, way = self._progress.steps, self._unshaped_reward, 0
        if self._transfer.stages is not None:
            reward_fn, course = reward_fn_of(self.reward_test), self._transfer.stages.course  # type: ignore[assignment]
            way = 0 if course.keeps_moving else int(np.median(course.cuts[:, -1]))
        with self.logger.accumulate_means("scout"):
            pool = self._schedule.run_scout(n_steps, reward_fn, way)
        with self.logger.accumulate_means("gen"):
            going = rollouts.count_other_steps(self.gen_algo, callback, self._progress.steps - before)
        with self.logger.accumulate_means("scout"):
            self._finish_turn(pool, from_scout=True)
        return going

    def train_gen(self, total_timesteps: int | None = None, learn_kwargs: Mapping[str, Any] | None = None) -> None:
        """Trains the generator on the current reward, and keeps its steps for the discriminator.

        Args:
            total_timesteps: By default, ``gen_train_timesteps``.
            learn_kwargs: Its ``"callback"`` is used. ``learn``'s other keywords concern logs, which OIRL writes.
        """
        n_steps = self._whole_rollouts(total_timesteps or self.gen_train_timesteps)
        if self._progress.steps >= self._progress.run_end:
            self._schedule.plan(n_steps)
        callback = self._start_callbacks((learn_kwargs or {}).get("callback"))
        self._train_generator(n_steps, callback)
        callback.on_training_end()

    def _train_generator(self, n_steps: int, callback: BaseCallback) -> bool:
        progress, normalizer = self._progress, self.gen_algo.get_vec_normalize_env()
        # Cloning waits for VecNormalize's first statistics, or it would learn the wrong units.
        if progress.cloning_due and self._cloner and (progress.steps or normalizer is None or not normalizer.training):
            self._cloner.fit(self.recipe.cloning_updates)
            progress.cloning_due, progress.cloned = False, True
        cloner = self._cloner if progress.cloned else None
        reward_fn = None if self.debug_use_ground_truth else self._generator_reward
        with self.logger.accumulate_means("gen"):
            with cloner.damping(self.recipe.cloned_step) if cloner else contextlib.nullcontext():
                pool, going = self._schedule.run(self.gen_algo, n_steps, callback, reward_fn)
            if cloner and going and self.recipe.anchor_updates:
                loss = cloner.iterate(self._per_round(self.recipe.anchor_updates, least=1), _ANCHOR_RATE)
                self.logger.record("train/cloning_loss", loss)
            self._finish_turn(pool, from_scout=False)
        return going

    def _finish_turn(self, pool: Pool | None, from_scout: bool) -> None:
        self.logger.dump(self.gen_algo.num_timesteps)
        self._correct_time_outs()
        if self._demos and self._reward_net.spec.final_obs_known and not self._recorder.reports_final_obs:
            self._read_task(self._reward_net.spec.has_goals)  # Both sides then end in the state before the last step.
        if pool is not None:
            self._transfer.observe(pool.steps, self._raw_venv.num_envs, self._progress.cloned and not from_scout)
        if pool is not None and not (from_scout and self._transfer.stages):
            self._source.add(pool, from_scout, self._progress.cloned and self.recipe.scout_share > 0)
            self._global_step += 1
        if self._cloner and self._progress.cloned and self._cloner.inputs_drift:
            self._cloner.standardize()

    def _discriminator_loss(self, rows: Rows, n_current: int) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
        return discriminator_loss(self._reward_net, rows, n_current, self.recipe)

    def train_disc(
        self, *, expert_samples: Mapping[str, Any] | None = None, gen_samples: Mapping[str, Any] | None = None
    ) -> Mapping[str, float]:
        """Takes one step of the discriminator's optimiser, and returns imitation's statistics for the batch.

        Args:
            expert_samples: ``demo_batch_size`` transitions (``obs``, ``acts``, ``next_obs``, ``dones``) in
                place of the demonstrations'. ``dones`` marks terminations.
            gen_samples: The same, in place of the stored rollouts'.
        """
        source, net, size = self._source, self._reward_net, self.demo_batch_size
        relabelled = source.expert is None and (expert_samples is None or gen_samples is None)
        if relabelled:
            source.relabel(self._require_demos(), size * max(4, self.n_disc_updates_per_round // 2))
        expert, agent, n_current = source.batch(size, net.spec, expert_samples, gen_samples)
        if relabelled or self._disc_step == 0:
            state = net.preprocess(*Steps.join([expert.steps, agent.steps]))[0]
            net.heads.encoder.fit(state, 1 / max(1, self._global_step) if self._disc_step else 1.0)

        with networks.training(net):
            n_parts = size // self.demo_minibatch_size
            stats = train_on_batch(self._discriminator_loss, self._disc_opt, expert, agent, n_current, n_parts)
        self._disc_step += 1
        with self.logger.accumulate_means("disc"):
            for name, value in {"global_step": self._global_step, **stats}.items():
                self.logger.record(name, value)
            self.logger.dump(self._disc_step)
        return stats

    def save(self, path: PathLike) -> None:
        """Writes everything that training needs to exactly ``path``, atomically."""
        checkpoint.save(self, path)

    @classmethod
    def load(cls, path: PathLike, venv: AnyEnv, *, device: th.device | str = "auto", **kwargs: Any) -> "OIRL":
        """Opens what ``save`` wrote. The file holds SB3 archives, which unpickle: open only files that you trust.

        Args:
            path: The file.
            venv: An environment with the same spaces, wrappers and number of copies. Its episodes start afresh.
            device: Where the networks go.
            **kwargs: The constructor's arguments for logging, which are not saved.
        """
        return checkpoint.load(cls, path, as_vec_env(venv), device, kwargs)
