"""PPO for policies made of options."""

import math
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv

from sb3_options import batches, stored_code
from sb3_options.acting import actor_for
from sb3_options.buffers import OptionRolloutBuffer
from sb3_options.callbacks import watches_steps
from sb3_options.deferral import deferring_rewards, find_deferrable
from sb3_options.diagnostics import option_metrics
from sb3_options.losses import METRICS, OPTION_UPDATES, Coefficients, LossForm
from sb3_options.option_math import NO_OPTION, pick
from sb3_options.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, OptionPolicy
from sb3_options.spaces import check_spaces
from sb3_options.update import GraphCache, Update
from sb3_options.vector_env import from_vector_env

FORMAT_VERSION = 1
UPDATES_TO_REPAY_COMPILING = 20_000


class _Default(float):
    """A default value that can be told from the same number as an argument."""


_DEFAULT_GAMMA = _Default(0.99)


class OptionPPO(PPO):
    """Proximal policy optimisation of K options, their terminations and the policy over them.

    It takes PPO's arguments in PPO's order, and then its own. With ``n_options=1`` it is PPO.
    Unlike PPO's, its ``ent_coef`` may be a schedule.

    Args:
        n_options: K.
        deliberation_cost: The advantage that a switch of option must gain to be worth making. It is in
            standard deviations of the advantages, so the reward's scale does not matter; with
            ``normalize_advantage=False`` it is in units of reward.
        option_update: How terminations and the policy over options learn: ``"dac"`` (PPO's clipped loss
            on the choice of option) or ``"ppoc"`` (option-critic's gradients).
        option_ent_coef: Entropy bonus for the policy over options.
        gradient_sharing: How much each option's output layers learn from the other options' steps, from
            0 up to but not including 1. Higher learns as fast as PPO; lower lets options grow apart sooner.
        compile: Whether to compile the update. None compiles on the CPU, for policies without convolutions,
            when the run is long enough to repay it.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: OptionPolicy  # type: ignore[assignment]
    rollout_buffer: OptionRolloutBuffer
    gamma_is_default: bool
    """Whether nobody has chosen ``gamma``, so that a caller who knows the task may."""

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = _DEFAULT_GAMMA,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float | Schedule = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        n_options: int = 4,
        deliberation_cost: float = 0.02,
        option_update: str = "dac",
        option_ent_coef: float = 0.01,
        gradient_sharing: float = 0.85,
        compile: bool | None = None,
    ) -> None:
        if not isinstance(n_options, int | np.integer) or n_options < 1:
            raise ValueError(f"n_options must be a whole number from 1, not {n_options!r}.")
        if option_update not in OPTION_UPDATES:
            raise ValueError(f"option_update must be one of {list(OPTION_UPDATES)}, not {option_update!r}.")
        if not deliberation_cost >= 0:
            raise ValueError(f"deliberation_cost must be 0 or more, not {deliberation_cost}.")
        if not 0 <= gradient_sharing < 1:
            raise ValueError(f"gradient_sharing must be at least 0 and below 1, not {gradient_sharing}.")
        policy = next((name for name, flat in PPO.policy_aliases.items() if flat is policy), policy)
        if isinstance(policy, type) and not issubclass(policy, OptionPolicy):
            raise TypeError(f"{policy.__name__} has no options. Pass a policy's name or a subclass of OptionPolicy.")
        self.n_options = int(n_options)
        self.deliberation_cost = deliberation_cost
        self.option_update = option_update
        self.option_ent_coef = option_ent_coef
        self.gradient_sharing = gradient_sharing
        self.compile = compile
        self.format_version = FORMAT_VERSION
        self._last_options: np.ndarray | None = None
        self._graphs: GraphCache = {}
        super().__init__(
            *(policy, env, learning_rate, n_steps, batch_size, n_epochs, float(gamma), gae_lambda),  # type: ignore[arg-type]
            *(clip_range, clip_range_vf, normalize_advantage, ent_coef, vf_coef, max_grad_norm),  # type: ignore[arg-type]
            *(use_sde, sde_sample_freq, rollout_buffer_class, rollout_buffer_kwargs, target_kl, stats_window_size),
            *(tensorboard_log, policy_kwargs, verbose, seed, device, _init_setup_model),
        )
        # ``load`` builds a model without setting it up, and then gives it the saved flag if the file has one.
        self.gamma_is_default = gamma is _DEFAULT_GAMMA and _init_setup_model

    @property
    def gamma(self) -> float:
        """The discount. As in PPO, assigning it does not reach the rollout buffer; ``set_gamma`` does."""
        return vars(self)["gamma"]

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        vars(self)["gamma"], self.gamma_is_default = gamma, False  # SB3 saves and loads ``vars(self)``.

    def set_gamma(self, gamma: float) -> None:
        """Changes the discount of the model, of its rollout buffer and of its ``VecNormalize``."""
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be from 0 to 1, not {gamma}.")
        self.gamma = self.rollout_buffer.gamma = float(gamma)
        if self._vec_normalize_env is not None:
            self._vec_normalize_env.gamma = self.gamma

    @classmethod
    def load(
        cls,
        path: Any,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Opens what ``save`` wrote, as PPO does, and also if another version of Python wrote it."""
        custom_objects = stored_code.replacements(path, custom_objects or ()) | (custom_objects or {})
        if "gamma" in kwargs or "gamma" in custom_objects:
            kwargs["gamma_is_default"] = False
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = from_vector_env(env)
        if isinstance(env, gym.Env | VecEnv):  # SB3 converts OpenAI Gym's environments, and refuses anything else.
            check_spaces(env.observation_space, env.action_space)
        return PPO._wrap_env(env, verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This model has format version {self.format_version}. Upgrade sb3-oirl to open it.")
        if self.rollout_buffer_class in (None, RolloutBuffer, DictRolloutBuffer):
            self.rollout_buffer_class = OptionRolloutBuffer
        elif not issubclass(self.rollout_buffer_class or object, OptionRolloutBuffer):
            raise TypeError("rollout_buffer_class must extend sb3_options.buffers.OptionRolloutBuffer.")
        # SB3 compares policy_kwargs on loading, so they stay as the user gave them.
        given = self.policy_kwargs
        if "n_options" in given:
            raise ValueError("Pass n_options to OptionPPO itself, not in policy_kwargs.")
        self.policy_kwargs = {**given, "n_options": self.n_options}
        super()._setup_model()
        self.policy_kwargs = given
        self.policy.vec_normalize = self._vec_normalize_env

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.policy.vec_normalize = self._vec_normalize_env

    def _maybe_recommend_cpu(self, mlp_class_name: str = "OptionPolicy") -> None:
        if hasattr(PPO, "_maybe_recommend_cpu"):
            super()._maybe_recommend_cpu(mlp_class_name)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_graphs"]

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fills the buffer. Callbacks find PPO's locals, and also ``options`` and ``prev_options``."""
        policy = self.policy
        policy.set_training_mode(False)
        rollout_buffer.reset()
        if self.use_sde:
            policy.reset_noise(env.num_envs)
        callback.on_rollout_start()
        watched = watches_steps(callback)
        with deferring_rewards(self, None if watched else find_deferrable(env)):
            if not self._take_steps(env, callback, rollout_buffer, n_rollout_steps, watched):
                return False
        values, dones = rollout_buffer.evaluate(policy, self._last_obs), self._last_episode_starts
        rollout_buffer.compute_returns_and_advantage(values, dones)
        for name, value in option_metrics(policy, rollout_buffer).items():
            self.logger.record(f"options/{name}", value)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _take_steps(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int, watched: bool
    ) -> bool:
        policy = self.policy
        actor = actor_for(policy)
        prev_options = np.full(env.num_envs, NO_OPTION)
        if self._last_options is not None and len(self._last_options) == env.num_envs:
            prev_options = np.where(np.asarray(self._last_episode_starts), NO_OPTION, self._last_options)

        for n_steps in range(n_rollout_steps):
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                policy.reset_noise(env.num_envs)
            actions, options = actor.sample(actor.outputs(policy, self._last_obs), prev_options)
            if not math.isfinite(actions.sum()):
                raise FloatingPointError(
                    f"An action is not finite at step {self.num_timesteps}. Look for NaN observations."
                )
            clipped_actions = policy.action_dist.to_env(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs

            if watched:
                obs_tensor, chosen = (batches.to_tensor(x, self.device) for x in (self._last_obs, options))
                flat_actions = th.as_tensor(actions.reshape(env.num_envs, -1), device=self.device)
                with th.no_grad():
                    heads, q_values = policy(obs_tensor)
                    values = pick(q_values, chosen).unsqueeze(1)
                    log_probs = policy.action_dist.log_prob(pick(heads.action_params, chosen), flat_actions)
                callback.update_locals(locals())
                if not callback.on_step():
                    return False

            self._update_info_buffer(infos, dones)
            rollout_buffer.add_step(self._last_obs, actions, options, prev_options, rewards)
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            self._last_options = prev_options = options
            if np.count_nonzero(dones):
                prev_options = np.where(dones, NO_OPTION, options)
                for env_index in np.flatnonzero(dones):
                    rollout_buffer.end_episode(env_index, infos[env_index])
        return True

    def _wants_compiling(self) -> bool:
        if self.compile is not None:
            return self.compile
        # A loop of short learn calls compiles too, once its steps add up.
        n_updates = max(self._total_timesteps, self.num_timesteps) * self.n_epochs / self.batch_size
        # Compiling removes call overhead, which is not where convolutions spend their time.
        convolves = any(isinstance(module, th.nn.Conv2d) for module in self.policy.modules())
        return self.device.type == "cpu" and n_updates >= UPDATES_TO_REPAY_COMPILING and not convolves

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """The last rollout may overshoot, and a linear schedule would then give a negative learning rate."""
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _make_update(self) -> Update:
        settings: tuple[Any, ...] = (
            *(self.clip_range, self.clip_range_vf or 0.0, self.ent_coef, self.vf_coef),
            *(self.option_ent_coef, self.deliberation_cost, self.gradient_sharing),
        )
        numbers = [x(self._current_progress_remaining) if callable(x) else x for x in settings]
        return Update(
            self.policy,
            self.rollout_buffer.samples(),
            LossForm(self.option_update, self.normalize_advantage, self.clip_range_vf is not None),
            Coefficients(*(th.tensor(float(number), device=self.device) for number in numbers)),
            self.max_grad_norm,
            None if self.target_kl is None else 1.5 * self.target_kl,
        )

    def train(self) -> None:
        """Trains on the rollout in the buffer."""
        self.policy.set_training_mode(True)
        optimizer = self.policy.optimizer
        self._update_learning_rate(optimizer)
        for group in optimizer.param_groups:
            group["lr"] = float(group["lr"])  # A NumPy number here would make the saved model unloadable.
        update = self._make_update()
        for epoch in range(self.n_epochs):
            minibatches = self.rollout_buffer.shuffled_indices(self.batch_size)
            # The first epoch of all runs eagerly, which lets the optimiser build its state.
            if epoch <= 1 and self._n_updates > 0 and not update.is_compiled and self._wants_compiling():
                update.compile(minibatches[0], self._graphs)
            self._n_updates += 1
            if not all(update.step(index) for index in minibatches):
                if self.verbose >= 1:
                    print(f"Early stopping in epoch {epoch}: the KL divergence has passed its limit.")
                break
        self._record_training(update)

    def _record_training(self, update: Update) -> None:
        metrics = th.stack(update.metrics)
        if not metrics[:, 0].isfinite().all():
            raise FloatingPointError(
                f"OptionPPO's loss is not finite at step {self.num_timesteps}. "
                "Look for NaN or huge values in rewards and observations, or lower the learning rate."
            )
        buffer = self.rollout_buffer
        figures = dict(zip(METRICS, metrics.mean(0).tolist(), strict=True))
        figures["loss"] = metrics[-1, 0].item()
        figures["explained_variance"] = float(explained_variance(buffer.values.ravel(), buffer.returns.ravel()))
        figures["clip_range"] = update.coefs.clip_range.item()
        if self.clip_range_vf is not None:
            figures["clip_range_vf"] = update.coefs.clip_range_vf.item()
        if hasattr(self.policy, "log_std"):
            figures["std"] = self.policy.log_std.exp().mean().item()
        for name, value in figures.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "OptionPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Trains for ``total_timesteps`` environment steps, as PPO does."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
