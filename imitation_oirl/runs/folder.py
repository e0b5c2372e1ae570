"""Reading a run folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl.algorithms import OIRL
from imitation_oirl.demos import load_demos
from imitation_oirl.rewards import ExportedReward, load_reward
from imitation_oirl.runs import environments, values, yaml_text
from imitation_oirl.runs.learners import learner_class
from imitation_oirl.runs.metrics import read_metrics
from imitation_oirl.runs.settings import TrainSettings, TransferSettings

FORMAT = "sb3-oirl run"
FORMAT_VERSION = 1

STATUS = "run.json"
SETTINGS = "settings.yaml"
DEMOS = "demos.npz"
REWARD = "reward.npz"
TRAINER = "trainer.zip"
MODEL = "model.zip"
NORMALIZER = "vecnormalize.pkl"
REPLAY_BUFFER = "replay_buffer.pkl"
METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"

_SETTINGS_OF_KIND: dict[str, Any] = {"train": TrainSettings, "transfer": TransferSettings}


class Run:
    """A folder that ``train`` or ``transfer`` wrote. Files are read when they are asked for, so it may be running.

    ``make_venv`` imports the modules that the settings name, and ``trainer`` and ``model`` unpickle. Call those
    only on runs that you trust.

    Attributes:
        path: The folder.
        kind: ``"train"`` or ``"transfer"``.
        settings: Its ``TrainSettings`` or ``TransferSettings``, with the defaults filled in.
    """

    def __init__(self, path: "values.PathLike | Run") -> None:
        self.path = Path(path)
        self.kind: str = self.status["kind"]
        self.settings = _SETTINGS_OF_KIND[self.kind].of(yaml_text.read(self.path / SETTINGS))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def status(self) -> dict[str, Any]:
        """What ``run.json`` says now: ``steps``, ``finished``, and the ``versions`` of the libraries."""
        file = self.path / STATUS
        if not file.is_file():
            reason = f"it has no {STATUS}" if self.path.is_dir() else "there is no such folder"
            raise ValueError(f"{self.path} is not a run: {reason}. 'oirl train' makes one.")
        try:
            status = json.loads(file.read_bytes())
            newer = status["version"] > FORMAT_VERSION
            known = status["format"] == FORMAT and (newer or status["kind"] in _SETTINGS_OF_KIND)
        except (ValueError, KeyError, TypeError):
            known = False
        if not known:
            raise ValueError(f"{self.path} is not a run: its {STATUS} is damaged, or belongs to another program.")
        if newer:
            raise ValueError(f"{self.path} has format version {status['version']}. Upgrade sb3-oirl to open it.")
        return status

    @property
    def steps(self) -> int:
        """The environment steps up to the latest checkpoint."""
        return self.status["steps"]

    @property
    def finished(self) -> bool:
        """Whether it has had all of its steps."""
        return self.status["finished"]

    def file(self, name: str) -> Path:
        """One of its files, which must exist."""
        if not (self.path / name).is_file():
            raise ValueError(f"{self.path} has no {name}." + " It has not reached a checkpoint." * (self.steps == 0))
        return self.path / name

    def make_venv(self, n_envs: int | None = None, seed: int | None = None, render_mode: str | None = None) -> VecEnv:
        """Its environment, with raw observations and the true reward. The defaults are the run's own."""
        seed = self.settings.seed if seed is None else seed
        return environments.make_venv(self.settings, n_envs or self.settings.n_envs, seed, render_mode)

    def demos(self) -> list[Trajectory]:
        """Its copy of the demonstrations. A transfer run has its source's."""
        file = self.file(DEMOS)
        return load_demos(file, max_bytes=2 * file.stat().st_size)  # It is not compressed, and so cannot swell.

    def reward(self) -> ExportedReward:
        """The reward that it learned, or for a transfer run the one that it trains on. Nothing is unpickled."""
        return load_reward(self.file(REWARD))

    def trainer(self, device: str = "auto") -> OIRL:
        """A training run's trainer, at the latest checkpoint."""
        if self.kind != "train":
            raise ValueError(f"{self.path} is a transfer run, which has a model but no trainer.")
        return OIRL.load(self.file(TRAINER), self.make_venv(), device=device)

    def model(self, device: str = "auto") -> BaseAlgorithm:
        """Its SB3 model, on one copy of the environment.

        If the policy takes normalised observations, ``model.get_vec_normalize_env()`` has the frozen statistics.
        """
        file, venv = self.file(MODEL), self.make_venv(1)
        if (self.path / NORMALIZER).exists():
            venv = normalizer = VecNormalize.load(str(self.path / NORMALIZER), venv)
            normalizer.training = normalizer.norm_reward = False
        return learner_class(self.settings.algo).load(file, venv, device=device)

    def metrics(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each logged name, the environment steps and the values, over all resumes."""
        return read_metrics(self.path / METRICS)
