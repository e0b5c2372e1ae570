"""A policy as arrays and JSON, which any supported stack can read without running anything that the file holds."""

import inspect
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from imitation_oirl.atomic import atomic_write
from imitation_oirl.rewards.stored_spaces import build_space, describe_space
from imitation_oirl.runs.store import imports
from imitation_oirl.runs.store.files import naming_damage
from sb3_options import OptionPolicy

FORMAT = "sb3-oirl policy"
FORMAT_VERSION = 1
MAX_BYTES = 2**31

SPACES = ("observation_space", "action_space")
NUMBERS = ("use_sde", "n_options")
_MOMENTS = ("mean", "var", "count")


class Statistics(NamedTuple):
    """How a ``VecNormalize`` changes observations."""

    moments: dict[str | None, dict[str, Any]]
    """The ``mean``, ``var`` and ``count`` for each key of a Dict, or else under None."""
    clip_obs: float
    epsilon: float


class StoredPolicy(NamedTuple):
    """All that is needed to build a policy again."""

    design: dict[str, Any]
    """The model's ``policy_class``, ``policy_kwargs``, ``SPACES`` and ``NUMBERS``. Classes are given by name."""
    weights: dict[str, th.Tensor]
    statistics: Statistics | None


def open_archive(path: Path) -> zipfile.ZipFile:
    """A zip file that unpacks to at most ``MAX_BYTES``."""
    archive = zipfile.ZipFile(path)
    if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
        archive.close()
        raise ValueError(f"it unpacks to more than {MAX_BYTES // 2**30} GiB")
    return archive


def acting_keywords(policy_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's keywords without its optimiser's, which acting does not need."""
    return {name: value for name, value in policy_kwargs.items() if not name.startswith("optimizer_")}


def _as_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)


def save_policy(model: BaseAlgorithm, path: Path) -> None:
    """Writes a model's policy with its ``VecNormalize`` statistics, atomically."""
    arrays = {f"weights/{name}": tensor.cpu().numpy() for name, tensor in model.policy.state_dict().items()}
    design = {"policy_class": model.policy_class, "policy_kwargs": acting_keywords(model.policy_kwargs)}
    design |= {name: describe_space(getattr(model, name), name, arrays) for name in SPACES}
    design |= {name: getattr(model, name, None) for name in NUMBERS}
    description = {"format": FORMAT, "version": FORMAT_VERSION, "design": design, "statistics": None}
    if (normalizer := model.get_vec_normalize_env()) is not None and normalizer.norm_obs:
        by_key: Any = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
        description["statistics"] = Statistics(list(by_key), normalizer.clip_obs, normalizer.epsilon)  # type: ignore[arg-type]
        arrays |= {f"{name}/{i}": getattr(rms, name) for i, rms in enumerate(by_key.values()) for name in _MOMENTS}
    with atomic_write(path) as file:
        np.savez(file, description=json.dumps(description, default=_as_json), **arrays)  # type: ignore[arg-type]


def read_policy(path: Path) -> StoredPolicy:
    """What ``save_policy`` wrote."""
    with naming_damage(path):
        open_archive(path).close()
        with np.load(path, allow_pickle=False) as archive:
            description, arrays = json.loads(str(archive["description"])), dict(archive)
        if (description["format"], description["version"]) != (FORMAT, FORMAT_VERSION):
            raise ValueError(f"it holds a {description['format']} of version {description['version']}")
        design = description["design"] | {name: build_space(description["design"][name], arrays) for name in SPACES}
        weights = {
            key.removeprefix("weights/"): th.tensor(x) for key, x in arrays.items() if key.startswith("weights/")
        }
        if description["statistics"] is None:
            return StoredPolicy(design, weights, None)
        keys, clip_obs, epsilon = description["statistics"]
        moments = {key: {name: arrays[f"{name}/{i}"] for name in _MOMENTS} for i, key in enumerate(keys)}
        return StoredPolicy(design, weights, Statistics(moments, clip_obs, epsilon))


def build_policy(design: Mapping[str, Any], weights: Mapping[str, th.Tensor]) -> BasePolicy:
    """A policy on the CPU, from what SB3 saves of its model."""
    kind, keywords = design["policy_class"], dict(design["policy_kwargs"])
    if issubclass(kind, OptionPolicy):
        keywords["n_options"] = design["n_options"]
    if issubclass(kind, OptionPolicy | ActorCriticPolicy):
        keywords["use_sde"] = design["use_sde"]
    if "lr_schedule" in inspect.signature(kind).parameters or issubclass(kind, OptionPolicy):
        keywords["lr_schedule"] = lambda _: 0.0
    policy = kind(design["observation_space"], design["action_space"], **keywords)
    policy.load_state_dict(weights)
    policy.set_training_mode(False)
    return policy


def restore_policy(stored: StoredPolicy, path: Path) -> BasePolicy:
    """Builds a policy that was read from ``path``, if the classes that it names are harmless or trusted."""
    bases = {"policy_class": BasePolicy, "features_extractor_class": BaseFeaturesExtractor}
    for key, name in imports.named_in(stored.design):
        imports.check_class(name, bases.get(key, th.nn.Module))
    with naming_damage(path):
        policy = build_policy(imports.with_imports(stored.design), stored.weights)
        policy.vec_normalize = stored.statistics and _normalizer(policy, stored.statistics)  # type: ignore[assignment]
    return policy


def _normalizer(policy: BasePolicy, statistics: Statistics) -> VecNormalize:
    """A frozen ``VecNormalize``, around an environment that has only spaces."""
    env: gym.Env = gym.Env()
    env.observation_space, env.action_space = policy.observation_space, policy.action_space
    normalizer: Any = VecNormalize(
        DummyVecEnv([lambda: env]),
        training=False,
        norm_reward=False,
        clip_obs=statistics.clip_obs,
        epsilon=statistics.epsilon,
        norm_obs_keys=[key for key in statistics.moments if key is not None] or None,
    )
    for key, moments in statistics.moments.items():
        rms = normalizer.obs_rms if key is None else normalizer.obs_rms[key]
        rms.mean, rms.var, rms.count = moments["mean"], moments["var"], float(moments["count"])
    return normalizer
