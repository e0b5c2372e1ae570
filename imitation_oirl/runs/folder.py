"""Reading a run folder."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl.algorithms import OIRL
from imitation_oirl.algorithms.verdicts.judging import Verdict
from imitation_oirl.demos import load_demos
from imitation_oirl.rewards import ExportedReward, load_reward
from imitation_oirl.rl.rollouts import adopt_bounds
from imitation_oirl.runs import environments
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import (
    AdaptSettings,
    EnvSettings,
    TrainSettings,
    TransferSettings,
    read_settings,
)
from imitation_oirl.runs.learners import device_for, learner_class
from imitation_oirl.runs.store import files, policy_file, version1
from imitation_oirl.runs.store.metrics import read_metrics
from sb3_options import stored_code

_SETTINGS_OF_KIND: dict[str, Any] = {"train": TrainSettings, "transfer": TransferSettings, "adapt": AdaptSettings}


class Run:
    """A folder that a command wrote. Files are read when they are asked for, so it may be running.

    Each file is checked before it is read. ``trainer`` and ``model`` unpickle and import what the run names, so call
    those two only on runs that you trust. The rest is safe on a stranger's run.

    Attributes:
        path: The folder.
        kind: ``"train"``, ``"transfer"`` or ``"adapt"``.
        settings: Its ``TrainSettings``, ``TransferSettings`` or ``AdaptSettings``, with the defaults filled in.
    """

    @files.retrying
    def __init__(self, path: values.PathLike | Run) -> None:
        self.path = Path(path)
        self.kind: str = self.status["kind"]
        self.settings = _SETTINGS_OF_KIND[self.kind].of(read_settings(self.file(files.SETTINGS)))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def status(self) -> dict[str, Any]:
        """What ``run.json`` says now, such as the libraries' ``versions``, ``reading_notes`` and ``decisions``."""
        status = files.read_status(self.path)
        if status["version"] == 1:
            status["files"] = dict.fromkeys(version1.expected_files(self.path, status))
        return status

    @property
    def steps(self) -> int:
        """The environment steps up to the latest checkpoint."""
        return self.status["steps"]

    @property
    def finished(self) -> bool:
        """Whether it has had all of its steps."""
        return self.status["finished"]

    @property
    def guesses(self) -> list[str]:
        """A sentence for each thing that was inferred and changes the result, in reading and in training."""
        return self.status["reading_notes"] + self.status["decisions"]

    @property
    def verdict(self) -> Verdict | None:
        """What it ended with: on a training run's reward, or on a transfer run's policy. None until it has finished."""
        stored = self.status["verdict"]
        return Verdict.of(stored) if stored and self.finished else None

    @property
    def demo_env(self) -> dict[str, Any] | None:
        """The ``EnvSettings`` of the demonstrations, as a mapping. None if that is not known."""
        if self.kind == "train":
            return self.settings.elsewhere({})
        if self.status["version"] == 1 and (source := version1.find_source(self.path, self.settings.source)):
            with contextlib.suppress(ValueError):
                return Run(source).demo_env
        return self.status["demo_env"]

    def is_demonstrated(self, task: EnvSettings) -> bool:
        """Whether the demonstrations are episodes of a task, so that their returns compare with a policy's there."""
        return self.demo_env == task.elsewhere({})

    def has(self, name: str) -> bool:
        """Whether the run has written one of its files by now. The file itself may since have been lost."""
        return name in self.status["files"]

    @files.retrying
    def _faults(self, names: tuple[str, ...], read: bool) -> list[str]:
        status, found = self.status, []
        for name in (name for name in names if name in status["files"]):
            path, entry = files.locate(self.path, name), status["files"][name]
            if not (path.exists() or (self.path / name).exists()):
                found.append(f"{path} is missing.")
            elif not (version1.is_whole(path, status, read) if entry is None else files.is_whole(path, entry, read)):
                found.append(f"{path} is damaged, or has changed since the run wrote it.")
        return self._faults(names, read) if found and self.status != status else found  # It may be running.

    def _require(self, *names: str) -> None:
        if faults := self._faults(names, read=True):
            raise ValueError(f"{faults[0]} Restore it from a copy, or make a new run.")

    def check(self, *needed: str) -> None:
        """Refuses the run if one of the ``needed`` files is missing or damaged, and warns of any other that is."""
        if files.POLICY in needed and not self.has(files.POLICY):
            needed += (files.MODEL, files.NORMALIZER)
        self._require(*needed)
        if faults := self._faults(tuple(name for name in files.LISTED if name not in needed), read=False):
            warnings.warn(f"{' '.join(faults)} The result is not affected, but the run cannot resume.", stacklevel=1)

    def file(self, name: str) -> Path:
        """One of its files, which must be whole."""
        self._require(name)
        path = files.locate(self.path, name)
        if not (self.has(name) if name in files.LISTED else path.is_file()):
            raise ValueError(f"{self.path} has no {name}." + " It has not reached a checkpoint." * (self.steps == 0))
        return path

    def make_venv(self, n_envs: int | None = None, seed: int | None = None, render_mode: str | None = None) -> VecEnv:
        """Its environment, with raw observations and the true reward. The defaults are the run's own.

        Raises:
            ValueError: If that would import a module that you have not imported, named in a run, or given to ``trust``.
        """
        task, seed = environments.environment_of(self.settings, {}), self.settings.seed if seed is None else seed
        return environments.make_venv(task, n_envs or self.settings.n_envs, seed, render_mode)

    def demos(self) -> list[Trajectory]:
        """Its copy of the demonstrations. A transfer run has its source's."""
        file = self.file(files.DEMOS)
        return load_demos(file, require_actions=None, max_bytes=2 * file.stat().st_size)  # It is not compressed.

    @files.retrying
    def reward(self) -> ExportedReward:
        """The reward that it learned, or for a transfer run the one that it trains on."""
        return load_reward(self.file(files.REWARD))

    @files.retrying
    def policy(self) -> BasePolicy:
        """Its policy, on the CPU. Nothing is unpickled, and no environment is made.

        If it takes normalised observations, ``policy.vec_normalize`` has the frozen statistics. Otherwise that is None.
        """
        if self.has(files.POLICY) or not self.has(files.MODEL):
            path = self.file(files.POLICY)
            return policy_file.restore_policy(policy_file.read_policy(path), path)
        path, normalizer = self.file(files.MODEL), self.file(files.NORMALIZER) if self.has(files.NORMALIZER) else None
        return policy_file.restore_policy(version1.read_policy(path, normalizer), path)

    def metrics(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each logged name, the environment steps and the values, over all resumes."""
        self._require(files.METRICS)
        return read_metrics(self.path / files.METRICS)

    @contextlib.contextmanager
    def unpickling(self, name: str) -> Iterator[Path]:
        """Gives one of its pickles for the block to open, and names the file if these libraries cannot."""
        path = self.file(name)
        with files.naming_damage(path), warnings.catch_warnings():
            # SB3 would go on with a default in its place. It builds lr_schedule anew in any case.
            warnings.filterwarnings("error", "Could not deserialize object (?!lr_schedule)")
            yield path

    def trainer(self, device: str = "auto", venv: VecEnv | None = None) -> OIRL:
        """A training run's trainer, at the latest checkpoint. By default it gets a new copy of the environment."""
        if self.kind != "train":
            raise ValueError(f"{self.path} is no training run, so it has a model but no trainer.")
        venv = venv or environments.make_venv(self.settings, self.settings.n_envs, self.settings.seed)
        with self.unpickling(files.TRAINER) as path:
            return OIRL.load(path, venv, device=device_for(learner_class(self.settings.algo), venv, device))

    def model(self, device: str = "auto", venv: VecEnv | None = None) -> BaseAlgorithm:
        """Its SB3 model, on one copy of the environment. Given a ``venv``, it is ready to go on training there.

        If the policy takes normalised observations, ``model.get_vec_normalize_env()`` has the statistics. They are
        frozen unless ``venv`` is given.
        """
        env = venv or environments.make_venv(self.settings, 1, self.settings.seed)
        if self.has(files.NORMALIZER):
            with self.unpickling(files.NORMALIZER) as path:
                env = normalizer = VecNormalize.load(str(path), env)
            if venv is None:
                normalizer.training = normalizer.norm_reward = False
        kind = learner_class(self.settings.algo)
        device = device_for(kind, env, device)
        with self.unpickling(files.MODEL) as path:
            model = kind.load(path, device=device, custom_objects=stored_code.replacements(path), n_envs=env.num_envs)
        adopt_bounds(model, env)
        model.set_env(env)
        return model
