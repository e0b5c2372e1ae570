"""Turning a sweep's settings into the list of its jobs."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from imitation.data.types import Trajectory

from imitation_oirl.algorithms import OIRL
from imitation_oirl.runs import learners, training, writing
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import Checked, Seed, TrainSettings, TransferSettings
from imitation_oirl.runs.environments import make_venv
from imitation_oirl.runs.transferring import transfer_settings

_LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Trial:
    """One worker's job: a training run, and a transfer run in a subfolder for each target."""

    name: str
    varied: dict[str, Any]
    settings: TrainSettings
    targets: dict[str, TransferSettings]
    demos: str
    """The demonstrations' fingerprint."""


def spelled(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _folder_name(varied: Mapping[str, Any]) -> str:
    """A name that any file system takes, and that no other settings get."""
    text = ",".join(f"{key}={spelled(value)}" for key, value in varied.items())
    name = re.sub(r"[^\w=,.+-]+", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    return name if name == text else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


@dataclasses.dataclass(frozen=True)
class Plan(Checked):
    """The settings that a sweep has and a training run has not. ``sweep`` describes them."""

    seeds: list[Seed] = dataclasses.field(default_factory=lambda: [0, 1, 2])
    vary: dict[str, Any] = dataclasses.field(default_factory=dict)
    targets: list[str | dict[str, Any]] = dataclasses.field(default_factory=list)
    n_episodes: values.Count = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in {**self.vary, "seeds": self.seeds}.items():
            if not isinstance(choices, list) or not choices or any(choices.count(x) > 1 for x in choices):
                raise ValueError(f"{name} needs a list of different values to try, not {choices!r}.")
        if any("seed" in mapping for mapping in (self.vary, *self.targets) if isinstance(mapping, dict)):
            raise ValueError("Give the seeds as seeds (--seeds). A transfer takes the seed of its source.")

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> Plan:
        """Removes its fields from the settings, which leaves those of training."""
        names = [field.name for field in dataclasses.fields(cls)]
        values.check_names(given, [*names, *TrainSettings.names()], "setting")
        if "seed" in given:
            given.setdefault("seeds", given.pop("seed"))
        return cls(**{name: given.pop(name) for name in names if name in given})

    def trials(self, given: Mapping[str, Any], demos: Any) -> tuple[list[Trial], dict[str, list[Trajectory]]]:
        """Every trial, and their demonstrations by fingerprint. Building each learner once finds mistakes now."""
        trials, demo_sets, names = [], {}, sorted(self.vary)
        digests: dict[str, str] = {}
        for combination in itertools.product(*(self.vary[name] for name in names)):
            varied, merged = dict(zip(names, combination, strict=True)), dict(given)
            for name, value in varied.items():
                merged = values.merged(merged, values.nested(name, value))
            settings = training.train_settings(merged)
            origin = repr((settings.elsewhere({}), settings.demos, settings.demo_kwargs))
            if origin not in digests:
                trajectories = training.read_demos(varied.get("demos", demos), settings)
                digests[origin] = writing.fingerprint(trajectories)
                demo_sets[digests[origin]] = trajectories
            with contextlib.closing(make_venv(settings, settings.n_envs or 1)) as venv:
                settings, trainer = training.new_trainer(settings, venv, demo_sets[digests[origin]])
            transfers = {f"transfer-{i}": _checked(target, settings, trainer) for i, target in enumerate(self.targets)}
            for seed in self.seeds:
                targets = {label: dataclasses.replace(each, seed=seed) for label, each in transfers.items()}
                seeded = dataclasses.replace(settings, seed=seed)
                trials.append(Trial(_folder_name(varied | {"seed": seed}), varied, seeded, targets, digests[origin]))
        return trials, demo_sets


def _checked(target: str | Mapping[str, Any], source: TrainSettings, trainer: OIRL) -> TransferSettings:
    settings = transfer_settings(source, {"env": target} if isinstance(target, str) else target)
    with contextlib.closing(make_venv(settings, settings.n_envs or 1)) as venv:
        learners.make_learner(settings, venv, trainer.reward_test)
    return settings
