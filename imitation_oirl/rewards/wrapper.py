"""Giving a learned reward in place of an environment's own."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from imitation.rewards import reward_nets
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.rewards.exported import ExportedReward
from imitation_oirl.rewards.layers import has_columns
from imitation_oirl.rewards.nets import layers_of
from imitation_oirl.rewards.stacks import AnyEnv, OpaqueWrapper, as_vec_env, rebuild_stack, split_stack
from imitation_oirl.rewards.steps import Steps
from sb3_options import batches
from sb3_options.deferral import DeferrableRewards
from sb3_options.layers import is_symbolic_grid
from sb3_options.spaces import has_offset
from sb3_options.vector_env import final_observation

_CACHE_BYTES = 2**25

RewardFn = Callable[[Steps, np.ndarray | None], np.ndarray]
"""The rewards (B,) of steps, given the options (B,) that acted or None."""

HER_REFUSAL = (
    "HerReplayBuffer cannot train on a learned reward: it scores relabelled goals with the environment's own "
    "compute_reward. Use the default replay buffer."
)


class LearnedRewardEnv(OpaqueWrapper, DeferrableRewards):
    """Gives ``reward_fn``'s rewards. The environment's own reward stays in ``info["original_env_rew"]``.

    Args:
        venv: The environment, with raw observations.
        reward_fn: It must depend on its arguments alone, since OptionPPO calls it once per rollout.
            None keeps the environment's own reward.

    Attributes:
        last_obs: The latest observations.
        reports_final_obs: False once an episode has terminated without a ``terminal_observation``.
    """

    def __init__(self, venv: VecEnv, reward_fn: RewardFn | None) -> None:
        super().__init__(venv)
        self.reward_fn = reward_fn
        self.last_obs: Any = None
        self.reports_final_obs = True
        self._checks_actions = has_offset(venv.action_space)
        self._total, self._count = 0.0, 0

    def take_mean_reward(self) -> float | None:
        """The mean of the learned rewards since the last call, if there were any."""
        total, count, self._total, self._count = self._total, self._count, 0.0, 0
        return total / count if count else None

    def _counted(self, rewards: np.ndarray) -> np.ndarray:
        self._total, self._count = self._total + float(rewards.sum()), self._count + len(rewards)
        return rewards

    def reset(self) -> Any:
        obs = self.venv.reset()
        self.last_obs, self.reset_infos = batches.map_obs(np.array, obs), self.venv.reset_infos
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        if self.last_obs is None:
            raise RuntimeError("Reset the wrapped environment before its first step.")
        self._actions = np.array(actions)
        if self._checks_actions and not all(map(self.action_space.contains, self._actions.astype(np.int64))):
            raise ValueError(
                f"The actions {self._actions.tolist()} are not all in {self.action_space}. "
                "SB3's own algorithms count actions from 0: use OptionPPO or new_learner."
            )

    def step_wait(self) -> Any:
        obs, own_rewards, dones, infos = self.venv.step(self._actions.copy())
        previous, self.last_obs = self.last_obs, batches.map_obs(np.array, obs)
        next_obs, terminated = self.last_obs, np.array(dones, bool)
        if np.count_nonzero(dones):  # On a few copies this is several times faster than ``any``.
            next_obs = batches.map_obs(np.array, obs)
            for index in np.flatnonzero(dones):
                info = infos[index]
                terminated[index] = not info.get("TimeLimit.truncated", False)
                if terminated[index] and info.get("terminal_observation") is None:
                    self._note_missing_final_obs()
                info["terminal_observation"] = final_observation(info, batches.take(previous, index))
                batches.put(next_obs, index, info["terminal_observation"])
        for info, reward in zip(infos, own_rewards, strict=True):
            info["original_env_rew"] = reward
        return obs, self._step_rewards(Steps(previous, self._actions, next_obs, terminated), own_rewards), dones, infos

    def _note_missing_final_obs(self) -> None:
        if self.reports_final_obs:
            warnings.warn(
                "An episode ended without info['terminal_observation'], so the observation before it stands in.",
                stacklevel=2,
            )
        self.reports_final_obs = False

    def _step_rewards(self, steps: Steps, own_rewards: np.ndarray) -> np.ndarray:
        if self.deferred is not None:
            self.deferred.append(np.array(own_rewards) if self.reward_fn is None else steps)
            return np.zeros(self.num_envs, np.float32)
        return own_rewards if self.reward_fn is None else self._counted(self.reward_fn(steps, None))

    def batch_rewards(self, deferred: list[Any], options: np.ndarray | None) -> np.ndarray:
        if self.reward_fn is None:
            return np.concatenate(deferred)
        return self._counted(self.reward_fn(self._joined(deferred), options))

    def _joined(self, steps: list[Steps]) -> Steps:
        return Steps.join(steps)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        if method_name == "compute_reward":
            raise ValueError(HER_REFUSAL)
        return super().env_method(method_name, *args, **kwargs)


def _shapes(space: spaces.Space) -> Any:
    """What two spaces must share for one network to read both."""
    if isinstance(space, spaces.Dict):
        return {key: _shapes(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else space


def check_fit(reward: reward_nets.RewardNet, venv: VecEnv) -> None:
    """Refuses an environment whose raw observations, or whose actions if they matter, the reward cannot read."""
    pairs = [("observations", reward.observation_space, venv.observation_space)]
    if isinstance(reward, ExportedReward) and reward.spec.columns and has_columns(pairs[0][2], reward.spec.columns):
        # The other columns may differ, even in number.
        keys = [key for key in reward.spec.columns if isinstance(key, str)]
        pairs = [(f"observations[{key!r}]", pairs[0][1][key], pairs[0][2][key]) for key in keys]  # type: ignore[index]
    if getattr(reward, "uses_actions", getattr(layers_of(reward)[-1], "use_action", True)):
        pairs.append(("actions", reward.action_space, venv.action_space))
    for name, learned, offered in pairs:
        if _shapes(learned) != _shapes(offered) or _pictures(learned) != _pictures(offered):
            raise ValueError(f"The reward was learned on {name} in {learned}, but this environment's are in {offered}.")
    theirs = type(layers_of(reward)[-1]).preprocess is reward_nets.RewardNet.preprocess
    if theirs and (offset := next(filter(has_offset, (venv.observation_space, venv.action_space)), None)) is not None:
        raise ValueError(
            f"imitation's reward nets count discrete values from 0, but {offset} does not. Use OIRL's own."
        )


def check_observations(reward: ExportedReward, obs: Any) -> None:
    """Refuses a batch of raw observations that the reward cannot read."""
    space, columns = reward.observation_space, reward.spec.columns
    found = batches.map_obs(lambda array: array.shape[1:], obs)
    wanted: Any = {key: part.shape for key, part in space.items()} if isinstance(space, spaces.Dict) else space.shape
    if isinstance(wanted, dict):
        fits = isinstance(found, dict) and all(found.get(key) == wanted[key] for key in columns or wanted)
    else:
        fits = found == wanted or bool(
            columns and isinstance(found, tuple) and len(found) == 1 and found > (max(columns),)
        )
    if not fits:
        raise ValueError(f"The reward was learned on observations of shape {wanted}, but these have {found}.")


def _pictures(space: spaces.Space) -> list[tuple[bool, bool]]:
    """Whether each part is an image or a grid: these are encoded differently from other arrays of their shape."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return [(is_image_space(part), is_symbolic_grid(part)) for part in parts]


def _cached(reward_fn: RewardFn) -> RewardFn:
    """Computes a frozen reward once per distinct step."""
    known: dict[bytes, np.floating] = {}

    def cached(steps: Steps, options: np.ndarray | None) -> np.ndarray:
        keys = [b"".join(part.tobytes() for part in step) for step in zip(*steps, strict=True)]
        if len(known) * len(keys[0]) > _CACHE_BYTES:
            known.clear()
        if new := {key: index for index, key in enumerate(keys) if key not in known}:
            known.update(zip(new, reward_fn(steps.take(list(new.values())), None), strict=True))
        return np.array([known[key] for key in keys])

    return cached


def reward_fn_of(reward: reward_nets.RewardNet) -> RewardFn:
    """A frozen reward as a function of raw steps."""
    keywords: Any = {"done_is_terminal": True} if isinstance(reward, ExportedReward) else {"update_stats": False}

    def reward_fn(steps: Steps, options: np.ndarray | None) -> np.ndarray:
        return reward.predict_processed(*steps, **keywords)

    return reward_fn


def with_reward(env: AnyEnv, reward: reward_nets.RewardNet) -> VecEnv:
    """An environment that gives a learned reward, for any SB3 algorithm.

    The reward sees raw observations, also below a ``VecNormalize``, and time-outs do not count as
    ``done`` for it. ``Monitor`` and ``VecMonitor`` go on reporting the environment's own reward.

    Args:
        env: The target task. It is left as it is.
        reward: ``trainer.reward_test``, what ``load_reward`` gives, or any of imitation's reward nets.
    """
    raw, above = split_stack(as_vec_env(env))
    check_fit(reward, raw)
    reward_fn = reward_fn_of(reward)
    repeats = isinstance(reward, ExportedReward) and is_symbolic_grid(raw.observation_space)
    return rebuild_stack(LearnedRewardEnv(raw, _cached(reward_fn) if repeats else reward_fn), above)
