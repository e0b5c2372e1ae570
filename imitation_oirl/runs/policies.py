"""Opening a policy of any origin, and running it for whole episodes."""

import dataclasses
import io
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th
from imitation.data.types import TrajectoryWithRew
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from tqdm.auto import tqdm

from imitation_oirl.rl.episodes import run_episodes
from imitation_oirl.runs import files, values
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.policy_file import build_policy
from sb3_options import compat

_MAX_EPISODE_STEPS = 100_000
_SCHEDULES = ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "ent_coef")


class Rollouts(NamedTuple):
    """Whole episodes, with the environment's own rewards."""

    episodes: list[TrajectoryWithRew]
    successes: list[bool]
    """``is_success``, for those that report it."""


def open_policy(
    source: values.PathLike | BaseAlgorithm, vec_normalize: values.PathLike | None = None
) -> tuple[BasePolicy, VecNormalize | None]:
    """A policy, and what normalised its observations in training.

    Args:
        source: A model, a run, or an SB3 archive of any algorithm, which is unpickled.
        vec_normalize: A file from ``VecNormalize.save``, which is unpickled. By default a model's or a run's own
            statistics, or a ``vecnormalize.pkl`` that lies where a run or RL Zoo puts it.
    """
    normalizer = _read_normalizer(vec_normalize)
    if isinstance(source, BaseAlgorithm):
        return source.policy, normalizer or source.get_vec_normalize_env()
    path = Path(source)
    if not path.exists() and Path(f"{path}.zip").exists():
        path = Path(f"{path}.zip")
    if path.name == files.MODEL and path.with_name(files.STATUS).exists():
        path = path.parent
    if path.is_dir():
        run = Run(path)
        run.check(files.POLICY)
        policy: Any = run.policy()
        return policy, normalizer or policy.vec_normalize
    nearby = [path.with_suffix("") / files.NORMALIZER] + [path.with_name(files.NORMALIZER)] * (path.name == files.MODEL)
    return _read_policy(path), normalizer or _read_normalizer(next(filter(Path.exists, nearby), None))


def run_policy(
    policy: BasePolicy,
    venv: VecEnv,
    n_episodes: int,
    *,
    deterministic: bool,
    seed: int,
    normalizer: VecNormalize | None = None,
    progress_bar: bool = False,
    on_predict: Callable[[Any], None] | None = None,
) -> Rollouts:
    """Runs a policy in an environment that it must fit.

    Args:
        policy: Any of SB3's kind.
        venv: With raw observations.
        n_episodes: How many.
        deterministic: Whether to take the likeliest actions.
        seed: For the policy.
        normalizer: By default, the policy's own ``vec_normalize``.
        progress_bar: Whether to show one.
        on_predict: Gets the policy's state before each step.
    """
    _check_fit(policy, venv)
    th.manual_seed(seed)
    np.random.seed(seed)
    normalizer, actor = normalizer or getattr(policy, "vec_normalize", None), _Actor(policy, venv, on_predict)
    with tqdm(total=n_episodes, desc="Running", unit="episode", disable=not progress_bar) as bar:
        watched = _Watched(venv, n_episodes, bar)
        return Rollouts(run_episodes(actor, watched, n_episodes, deterministic, normalizer), watched.successes)


def _check_fit(policy: BasePolicy, venv: VecEnv) -> None:
    ours, theirs = policy.action_space, venv.action_space
    if not all(np.array_equal(getattr(ours, x, 0), getattr(theirs, x, 0)) for x in ("shape", "n", "nvec", "start")):
        raise ValueError(f"The policy acts in {ours}, but this environment's actions are in {theirs}.")
    try:
        policy.obs_to_tensor(venv.observation_space.sample())
    except (ValueError, AssertionError, KeyError, IndexError) as error:
        ours, theirs = policy.observation_space, venv.observation_space
        raise ValueError(f"The policy observes {ours}, but this environment gives {theirs}.") from error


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
    with files.naming_damage(path):
        data = json_to_data(text, dict.fromkeys(_SCHEDULES))
        return build_policy(data, compat.load_trusted(io.BytesIO(weights), th.device("cpu")))


@dataclasses.dataclass
class _Actor:
    """Calls a policy, with the environment's masks if it is one of sb3-contrib's maskable ones."""

    policy: Any
    venv: VecEnv
    on_predict: Callable[[Any], None] | None

    def predict(self, *arguments: Any) -> Any:
        masked = "Maskable" in type(self.policy).__name__
        masks = {"action_masks": np.stack(self.venv.env_method("action_masks"))} if masked else {}
        actions, state = self.policy.predict(*arguments, **masks)
        if self.on_predict:
            self.on_predict(state)
        return actions, state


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
