"""Opening a saved policy, and playing episodes with it."""

import dataclasses
import inspect
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import TrajectoryWithRew
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from tqdm.auto import tqdm

from imitation_oirl.rl.episodes import run_episodes
from imitation_oirl.runs import folder, values
from imitation_oirl.runs.folder import Run
from sb3_options import OptionPolicy, compat

_MAX_EPISODE_STEPS = 100_000
_SCHEDULES = ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "ent_coef")


@dataclasses.dataclass(frozen=True)
class Player:
    """A policy, with what normalised its observations in training."""

    policy: BasePolicy
    normalizer: VecNormalize | None = None

    @classmethod
    def of(cls, source: "values.PathLike | BaseAlgorithm", vec_normalize: values.PathLike | None = None) -> "Player":
        """From a model, an SB3 archive of any algorithm, or a run. Files are unpickled.

        Args:
            source: One of those.
            vec_normalize: A file from ``VecNormalize.save``. By default a model's own statistics, or a
                ``vecnormalize.pkl`` that lies where a run or RL Zoo puts it.
        """
        if isinstance(source, BaseAlgorithm):
            return cls(source.policy, _read_normalizer(vec_normalize) or source.get_vec_normalize_env())
        path = Run(source).file(folder.MODEL) if Path(source).is_dir() else Path(source)
        if not path.exists() and Path(f"{path}.zip").exists():
            path = Path(f"{path}.zip")
        nearby = [path.with_suffix("") / folder.NORMALIZER]
        nearby += [path.with_name(folder.NORMALIZER)] * (path.name == folder.MODEL)
        return cls(_read_policy(path), _read_normalizer(vec_normalize or next(filter(Path.exists, nearby), None)))

    def play(
        self, venv: VecEnv, n_episodes: int, deterministic: bool, seed: int, progress_bar: bool
    ) -> "tuple[list[TrajectoryWithRew], list[bool]]":
        """Whole episodes with the environment's own rewards, and ``is_success`` for those that report it."""
        self._check_fit(venv)
        policy = _Masked(self.policy, venv) if "Maskable" in type(self.policy).__name__ else self.policy
        th.manual_seed(seed)
        np.random.seed(seed)
        with tqdm(total=n_episodes, desc="Playing", unit="episode", disable=not progress_bar) as bar:
            watched = _Watched(venv, n_episodes, bar)
            return run_episodes(policy, watched, n_episodes, deterministic, self.normalizer), watched.successes

    def _check_fit(self, venv: VecEnv) -> None:
        actions, obs = self.policy.action_space, venv.observation_space.sample()
        if (actions.shape, getattr(actions, "n", None)) != (
            venv.action_space.shape,
            getattr(venv.action_space, "n", None),
        ):
            raise ValueError(
                f"The policy acts in {actions}, but this environment's actions are in {venv.action_space}."
            )
        try:
            self.policy.obs_to_tensor(obs)
        except (ValueError, AssertionError, KeyError, IndexError) as error:
            theirs, ours = self.policy.observation_space, venv.observation_space
            raise ValueError(f"The policy observes {theirs}, but this environment gives {ours}.") from error


def _read_normalizer(path: values.PathLike | None) -> VecNormalize | None:
    if path is None:
        return None
    try:
        normalizer = pickle.loads(Path(path).read_bytes())
    except (pickle.UnpicklingError, EOFError):
        normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} is not a file from VecNormalize.save.")
    return normalizer


def _read_policy(path: Path) -> BasePolicy:
    """An archive does not name its algorithm, but it holds all that is needed to build the policy."""
    try:
        with zipfile.ZipFile(path) as archive:
            text, weights = archive.read("data").decode(), archive.read("policy.pth")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a model that Stable-Baselines3 saved.") from error
    data = json_to_data(text, dict.fromkeys(_SCHEDULES))
    kind, keywords = data["policy_class"], dict(data["policy_kwargs"])
    if issubclass(kind, OptionPolicy):
        keywords["n_options"] = data["n_options"]
    if issubclass(kind, OptionPolicy | ActorCriticPolicy):
        keywords["use_sde"] = data["use_sde"]
    if "lr_schedule" in inspect.signature(kind).parameters or issubclass(kind, OptionPolicy):
        keywords["lr_schedule"] = lambda _: 0.0
    policy = kind(data["observation_space"], data["action_space"], **keywords)
    policy.load_state_dict(compat.load_trusted(io.BytesIO(weights), th.device("cpu")))
    return policy


@dataclasses.dataclass
class _Masked:
    """Gives one of sb3-contrib's maskable policies the environment's masks."""

    maskable: Any
    venv: VecEnv

    def predict(self, *arguments: Any) -> Any:
        return self.maskable.predict(*arguments, action_masks=np.stack(self.venv.env_method("action_masks")))


class _Watched(VecEnvWrapper):
    """Follows the episodes that ``run_episodes`` keeps, and refuses ones that never end."""

    def __init__(self, venv: VecEnv, n_episodes: int, bar: tqdm) -> None:
        super().__init__(venv)
        self._bar, self._wanted = bar, (n_episodes + np.arange(self.num_envs)) // self.num_envs
        self._ages = np.zeros(self.num_envs, int)
        self.successes: list[bool] = []

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        self._ages = np.where(dones, 0, self._ages + 1)
        if self._ages.max() > _MAX_EPISODE_STEPS:
            raise ValueError(
                f"An episode has not ended in {_MAX_EPISODE_STEPS:,} steps. Set max_episode_steps in env_kwargs."
            )
        for index in np.flatnonzero(dones & (self._wanted > 0)):
            self._wanted[index] -= 1
            self._bar.update()
            if "is_success" in infos[index]:
                self.successes.append(bool(infos[index]["is_success"]))
        return obs, rewards, dones, infos
