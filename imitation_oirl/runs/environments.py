"""Building the environment that some settings describe."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl import envs
from imitation_oirl.demos.environment import raw_spaces
from imitation_oirl.rl.spreading import spread_venv
from imitation_oirl.runs.config.settings import EnvSettings, RunSettings
from imitation_oirl.runs.store import imports


def _name_and_keywords(entry: str | dict[str, Any]) -> tuple[str, dict[str, Any]]:
    mapping = entry if isinstance(entry, dict) else {entry: None}
    name, kwargs = next(iter(mapping.items()), (None, None))
    if len(mapping) > 1 or not isinstance(name, str) or not isinstance(kwargs, dict | None):
        raise ValueError(f"A wrapper is a class's name, or a mapping from one name to its keywords; found {entry}.")
    return name, kwargs or {}


def _wrapper(entry: str | dict[str, Any]) -> tuple[type[gym.Wrapper], dict[str, Any]]:
    name, kwargs = _name_and_keywords(entry)
    kind = imports.import_named(name)
    if not (isinstance(kind, type) and issubclass(kind, gym.Wrapper)):
        raise ValueError(f"{name} is not a subclass of gymnasium.Wrapper.")
    return kind, kwargs


def make_venv(
    settings: EnvSettings, n_envs: int, seed: int | None = None, render_mode: str | None = None, n_steps: int = 0
) -> VecEnv:
    """Copies of an environment, with raw observations and its own reward. For many ``n_steps``, on several cores."""
    wrappers = [_wrapper(entry) for entry in settings.wrappers]
    kwargs: dict[str, Any] = settings.env_kwargs | ({"render_mode": render_mode} if render_mode else {})

    def make() -> gym.Env:
        env = gym.make(settings.env, **kwargs)
        for kind, keywords in wrappers:
            env = kind(env, **keywords)
        raw_spaces(env)  # It names what cannot be learned from, where SB3 would fail obscurely.
        return env

    try:
        if envs.has_own_venv(settings.env) and not wrappers and not kwargs:
            return envs.make_venv(settings.env, n_envs, seed)
        return spread_venv(make, n_envs, seed, n_steps)
    except gym.error.UnregisteredEnv as error:
        raise ValueError(f"{error} If a module registers it, write module:{settings.env.split(':')[-1]}.") from error
    except (gym.error.Error, TypeError, ImportError, AssertionError) as error:
        raise ValueError(f"Cannot make {settings.env}: {error}") from error


def training_venv(settings: RunSettings) -> contextlib.closing[VecEnv]:
    """The copies that a run trains in."""
    return contextlib.closing(make_venv(settings, settings.n_envs or 1, settings.seed, n_steps=settings.steps))


def inherited(source: EnvSettings, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A run's environment with the user's ``changes``. What stays must name only trusted modules."""
    if "env" not in changes:
        imports.check_module(source.env.rpartition(":")[0], source.env)
    for entry in () if "wrappers" in changes else source.wrappers:
        imports.check_class(_name_and_keywords(entry)[0], gym.Wrapper)
    return source.elsewhere(changes)


def environment_of(source: EnvSettings | None, changes: Mapping[str, Any]) -> EnvSettings:
    """The settings of a run's environment with the ``changes`` that are not None; or, without a run, those alone."""
    given = {name: value for name, value in changes.items() if value is not None}
    return EnvSettings.of(given if source is None else inherited(source, given))
