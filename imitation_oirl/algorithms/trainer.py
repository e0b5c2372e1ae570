"""The adversarial loop that OIRL and OptionGAN share."""

import abc
import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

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
from imitation_oirl.algorithms.buffers import Batch, StepBuffer
from imitation_oirl.algorithms.discriminator import train_on_batch
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.schedule import Schedule, TrainingState
from imitation_oirl.algorithms.transfer_reward import TransferReward
from imitation_oirl.algorithms.verdicts.judging import Verdict, examiner_for
from imitation_oirl.algorithms.verdicts.reward_check import check_reward
from imitation_oirl.atomic import check_writable
from imitation_oirl.demos import column_names, load_demos
from imitation_oirl.demos.environment import find_time_limit
from imitation_oirl.rewards import ExportedReward, OptionRewardNet
from imitation_oirl.rewards.nets import RewardSpec
from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rewards.wrapper import check_fit
from imitation_oirl.rl import logs, rollouts
from imitation_oirl.rl.recording import RecordingEnv
from imitation_oirl.skills import LabelledDemos
from sb3_options import batches

DEFAULT_TIMESTEPS = 300_000
_NOMINAL_ROUND = 2048
_OFF_POLICY_ROUND = 256
_SAVED_ARGUMENTS = (
    *("demo_batch_size", "demo_minibatch_size", "n_disc_updates_per_round"),
    *("gen_train_timesteps", "debug_use_ground_truth"),
)

PathLike = str | os.PathLike[str]


class OptionTrainer(AdversarialTrainer):
    """Alternates between a generator and a discriminator with one head per option. ``OIRL`` lists the arguments.

    A subclass says what the generator earns, and what the discriminator's logit and loss are.
    """

    _reward_net: OptionRewardNet
    prints_verdict = True
    """Whether ``train`` ends by printing the ``verdict``, if it shows a progress bar."""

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
        # This sets AdversarialTrainer's public attributes without its constructor, which builds a replay buffer that
        # fails on Dict observations, wrappers that score every step, and a log folder that nobody asked for.
        self.venv = as_vec_env(venv)
        self._raw_venv, outer_wrappers = split_stack(self.venv)
        self._declares_limit = find_time_limit(self._raw_venv) is not None
        trajectories = None if demonstrations is None else self._read(demonstrations)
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
        fused = {"fused": True} if disc_opt_cls is th.optim.Adam and "foreach" not in self._disc_opt_kwargs else {}
        self._disc_opt = disc_opt_cls(
            self._reward_net.parameters(), **{"lr": self.recipe.learning_rate, **fused, **self._disc_opt_kwargs}
        )
        self._global_step = self._disc_step = 0
        self._recorder = RecordingEnv(self._raw_venv, None if debug_use_ground_truth else self._generator_reward)
        self._schedule = Schedule(self.gen_algo, self._recorder, self.recipe, int(self.rng.integers(2**31)))
        self._demos: LabelledDemos | None = None
        self._transfer = TransferReward(self._reward_net, self.recipe, self._state.seed)
        self.gen_callback: Any = None
        if trajectories is not None:
            self._take(trajectories)

        logger = logs.make_logger(self.gen_algo, custom_logger, Path(log_dir, "summary") if init_tensorboard else None)
        base.BaseImitationAlgorithm.__init__(self, custom_logger=logger)
        self.allow_variable_horizon = True
        self.venv_train = self.venv_wrapped = rollouts.attach_generator(self.gen_algo, self._recorder, outer_wrappers)  # type: ignore[assignment]
        self.venv_buffering = self._recorder  # type: ignore[assignment]
        self.gen_algo.set_logger(self.logger)

    @abc.abstractmethod
    def _default_generator(self) -> BaseAlgorithm:
        """The learner, where none is given."""

    @abc.abstractmethod
    def _generator_reward(self, steps: Steps, options: np.ndarray | None = None) -> np.ndarray:
        """What the generator trains on."""

    @abc.abstractmethod
    def _discriminator_loss(
        self, rows: Batch, from_generator: bool
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
        """As ``discriminator_loss``."""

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
        self._take(self._read(demonstrations))

    def _read(self, demonstrations: Any) -> list[Trajectory]:
        return load_demos(demonstrations, self._raw_venv)

    def _take(self, trajectories: Sequence[Trajectory]) -> None:
        self._transfer.column_names, self._transfer.endings_are_settled = column_names(trajectories), False
        self._imitate(LabelledDemos.of(trajectories))
        self._read_task()

    def _imitate(self, demos: LabelledDemos) -> None:
        self._demos, self._source.expert = demos, None

    def _read_task(self, has_goals: bool | None = None) -> None:
        self._transfer.use_demos(self._require_demos(), self._recorder.reports_final_obs, has_goals)

    @property
    def decisions(self) -> list[str]:
        """What OIRL has inferred that changes the reward, in sentences. ``train`` prints them."""
        if self._demos is None:
            return []
        return self._about_the_task() + decisions.about_the_reward(self.reward_test, self.recipe)

    def _about_the_task(self) -> list[str]:
        return decisions.about_the_task(self._transfer, self._require_demos(), self._state.actions_inferred)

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
    def _state(self) -> TrainingState:
        return self._schedule.state

    @property
    def reward_train(self) -> OptionRewardNet:
        """The shaped reward that is being trained."""
        return self._reward_net

    @property
    def reward_test(self) -> ExportedReward:
        """The reward for transfer: a frozen copy that needs no option."""
        return self._transfer.with_criteria(self._export())

    def _export(self) -> ExportedReward:
        terminates = self._state.agents_terminated or bool(self._demos and self._demos.terminal.any())
        return self._transfer.export(terminates, self._source.first)

    @property
    def verdict(self) -> Verdict:
        """Whether ``reward_test`` is fit to train a new policy, and why. It needs no true reward."""
        return check_reward(examiner_for(self.reward_test), self._require_demos(), self._schedule.cold_episodes)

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
            progress_bar: Whether to show one, and to print the ``decisions`` and the ``verdict``.

        Raises:
            FloatingPointError: If a loss is not finite. The last checkpoint stays as it was.
        """
        round_steps = self._plan(total_timesteps)
        if checkpoint_path is not None:
            check_writable(checkpoint_path)
        self._prepare()
        if progress_bar:
            decisions.announce(self._about_the_task())
        per_round = callback if callable(callback) and not isinstance(callback, BaseCallback) else None
        sb3_callback, state = self._start_callbacks(None if per_round else callback), self._state

        start = saved_at = state.steps
        with tqdm(total=state.run_end - start, desc=type(self).__name__, unit="step", disable=not progress_bar) as bar:
            for round_number in itertools.count():
                going = self._train_round(round_steps, sb3_callback)
                bar.update(state.steps - start - bar.n)
                going = going and not (per_round and per_round(round_number) is False)
                self.logger.dump(self.gen_algo.num_timesteps)
                if last := not going or state.steps >= state.run_end:
                    self._conclude(state.steps - start)
                if checkpoint_path is not None and (last or state.steps - saved_at >= checkpoint_interval):
                    self.save(checkpoint_path)
                    saved_at = state.steps
                if last:
                    break
        sb3_callback.on_training_end()
        if progress_bar:
            decisions.announce(decisions.about_the_reward(self.reward_test, self.recipe))
        if progress_bar and self.prints_verdict:
            decisions.announce([str(self.verdict)])

    def _plan(self, total_timesteps: int | None) -> int:
        """Sets the end of the run, unless an interrupted one goes on. Returns the steps of a round."""
        self._require_demos()
        round_steps = self.gen_train_timesteps
        if total_timesteps is not None or self._state.steps >= self._state.run_end:
            total = max(DEFAULT_TIMESTEPS, round_steps) if total_timesteps is None else int(total_timesteps)
            if not hasattr(self.gen_algo, "rollout_buffer") and total > 0:
                round_steps = min(round_steps, total)
            if total < round_steps:
                raise ValueError(f"No updates: one round takes {round_steps} steps, but total_timesteps is {total}.")
            self._schedule.plan(total // round_steps * self._whole_rollouts(round_steps))
        return round_steps

    def _prepare(self) -> None:
        """Comes before the first round of each ``train``."""
        self._transfer.settle_endings(self._require_demos(), self._raw_venv)

    def _conclude(self, n_steps: int) -> None:
        """Comes after the last, which ends ``n_steps`` steps."""

    def _whole_rollouts(self, n_steps: int) -> int:
        rollout = rollouts.rollout_size(self.gen_algo)
        return rollout * math.ceil(n_steps / rollout)

    def _start_callbacks(self, callback: Any) -> BaseCallback:
        given = [
            x for group in (self.gen_callback, callback) for x in (group if isinstance(group, list) else [group]) if x
        ]
        return rollouts.start_learning(self.gen_algo, given, self._state.run_end - self._state.steps)

    def _train_round(self, n_steps: int, callback: BaseCallback) -> bool:
        """Returns False if a callback has stopped training."""
        going = self._train_generator(n_steps, callback)
        if going:
            self._train_discriminator()
        return going

    def _train_discriminator(self) -> None:
        for _ in range(self.n_disc_updates_per_round):
            self.train_disc()

    def train_gen(self, total_timesteps: int | None = None, learn_kwargs: Mapping[str, Any] | None = None) -> None:
        """Trains the generator on the current reward, and keeps its steps for the discriminator.

        Args:
            total_timesteps: By default, ``gen_train_timesteps``.
            learn_kwargs: Its ``"callback"`` is used. ``learn``'s other keywords concern logs, which OIRL writes.
        """
        n_steps = self._whole_rollouts(total_timesteps or self.gen_train_timesteps)
        if self._state.steps >= self._state.run_end:
            self._schedule.plan(n_steps)
        callback = self._start_callbacks((learn_kwargs or {}).get("callback"))
        self._train_generator(n_steps, callback)
        callback.on_training_end()

    def _train_generator(self, n_steps: int, callback: BaseCallback) -> bool:
        with self.logger.accumulate_means("gen"):
            buffer, going = self._run_generator(n_steps, callback)
            self._take_in(buffer, from_scout=False)
        return going

    def _run_generator(self, n_steps: int, callback: BaseCallback) -> tuple[StepBuffer | None, bool]:
        reward_fn = None if self.debug_use_ground_truth else self._generator_reward
        return self._schedule.run(self.gen_algo, n_steps, callback, reward_fn)

    def _take_in(self, buffer: StepBuffer | None, from_scout: bool) -> None:
        """Logs a learner's round, learns from it how episodes end, and keeps its steps as negatives."""
        self.logger.dump(self.gen_algo.num_timesteps)
        self._correct_time_outs()
        if self._demos and self._reward_net.spec.final_obs_known and not self._recorder.reports_final_obs:
            self._read_task(self._reward_net.spec.has_goals)  # Both sides then end in the state before the last step.
        if buffer is not None:
            self._transfer.observe(buffer.steps, self._raw_venv.num_envs, self._state.cloned and not from_scout)
        if buffer is not None and not (from_scout and self._transfer.stages):
            self._source.add(buffer, from_scout, self._state.cloned)
            self._global_step += 1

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
        expert, agent, from_generator = source.batch(size, net.spec, expert_samples, gen_samples)
        if relabelled or self._disc_step == 0:
            state = net.preprocess(*Steps.join([expert.steps, agent.steps]))[0]
            net.heads.encoder.fit(state, 1 / max(1, self._global_step) if self._disc_step else 1.0)

        with networks.training(net):
            n_parts = size // self.demo_minibatch_size
            stats = train_on_batch(self._discriminator_loss, self._disc_opt, expert, agent, from_generator, n_parts)
        self._disc_step += 1
        with self.logger.accumulate_means("disc"):
            for name, value in {"global_step": self._global_step, **stats}.items():
                self.logger.record(name, value)
            self.logger.dump(self._disc_step)
        return stats

    def state_dict(self) -> dict[str, Any]:
        """Everything that training needs. What belongs to the user stays an object, and the rest is plain data."""
        demos, arguments = self._demos, {name: getattr(self, name) for name in _SAVED_ARGUMENTS}
        arguments |= {"disc_opt_cls": self._disc_opt_cls, "disc_opt_kwargs": dict(self._disc_opt_kwargs)}
        arguments |= {"reward_net": self._reward_net.user_net, "gen_replay_buffer_capacity": self._source.capacity}
        return {
            "arguments": arguments,
            "recipe": dataclasses.asdict(self.recipe),
            "counters": (self._global_step, self._disc_step),
            "reward": self._reward_net.state_dict(),
            "disc_opt": self._disc_opt.state_dict(),
            "demos": demos and demos.state_dict(),
            **self._schedule.state_dict(),
            **self._source.state_dict(),
            **self._transfer.state_dict(),
            **checkpoint.random_state(self.rng, self.gen_algo.device),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a ``state_dict``, in a trainer that was built with its arguments and its generator."""
        self._schedule.load_state_dict(state)
        if state["demos"]:
            self._imitate(LabelledDemos(**state["demos"]))
        self._transfer.load_state_dict(state, self._demos)
        self._transfer.endings_are_settled = self._state.steps > 0
        self._global_step, self._disc_step = state["counters"]
        self._reward_net.load_state_dict(state["reward"])
        self._disc_opt.load_state_dict(state["disc_opt"])
        self._source.load_state_dict(state)
        checkpoint.set_random_state(state, self.rng, self.gen_algo.device)

    def save(self, path: PathLike) -> None:
        """Writes everything that training needs to exactly ``path``, atomically."""
        if not all(x.isfinite().all() for module in (self._reward_net, self.policy) for x in module.parameters()):
            raise FloatingPointError(f"The weights are not finite, so {path} was left as it was.")
        checkpoint.write(self.state_dict(), path)

    @classmethod
    def load(cls, path: PathLike, venv: AnyEnv, *, device: th.device | str = "auto", **kwargs: Any) -> Self:
        """Opens what ``save`` wrote. The file holds SB3 archives, which unpickle: open only files that you trust.

        Args:
            path: The file.
            venv: An environment with the same spaces, wrappers and number of copies. Its episodes start afresh.
            device: Where the networks go.
            **kwargs: The constructor's arguments for logging, which are not saved.
        """
        state, venv = checkpoint.read(path), as_vec_env(venv)
        generator = checkpoint.stored_learner(state["generator_class"], state["generator"], device)
        if generator.n_envs != venv.num_envs:
            raise ValueError(f"This run was trained on {generator.n_envs} environments, but venv has {venv.num_envs}.")
        rollouts.adopt_bounds(generator, venv)
        trainer = cls(
            venv, gen_algo=generator, recipe=Recipe.from_stored(state["recipe"]), **state["arguments"], **kwargs
        )
        trainer.load_state_dict(state)
        return trainer
