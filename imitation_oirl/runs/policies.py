"""Opening a policy of any origin."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecNormalize

from imitation_oirl.runs.config import values
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files
from imitation_oirl.runs.store.policy_file import build_policy
from sb3_options import compat, stored_code

_SCHEDULES = ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "ent_coef")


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


def _read_normalizer(path: values.PathLike | None) -> VecNormalize | None:
    if path is None:
        return None
    try:
        normalizer = pickle.loads(Path(path).read_bytes())
    except pickle.UnpicklingError, EOFError:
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
        data = json_to_data(text, dict.fromkeys(_SCHEDULES) | stored_code.replacements(path, _SCHEDULES))
        return build_policy(data, compat.load_trusted(io.BytesIO(weights), th.device("cpu")))
