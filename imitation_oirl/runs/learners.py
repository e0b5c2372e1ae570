"""Finding a learner by its name, and building it from a run's settings."""

import contextlib
import dataclasses
import importlib.util
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import stable_baselines3
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms import Recipe
from imitation_oirl.rewards import ExportedReward, with_reward
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import default_device, generator_settings, learner_settings, policy_name
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import RunSettings, TrainSettings
from imitation_oirl.runs.store import imports
from sb3_options import GridCNN, OptionPolicy, OptionPPO
from sb3_options.layers import is_symbolic_grid
from sb3_options.spaces import has_offset

_N_ENVS = 16
_UNANNOTATED = inspect.Parameter.empty
_STOCK_ENTROPY = 0.02
"""Stands in for ``new_learner``'s schedule, since only OptionPPO takes one."""
_SET_BY_THE_RUN = ("env", "seed", "device", "n_options", "tensorboard_log", "verbose")


def _classes_in(module: Any) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if isinstance(x, type) and issubclass(x, BaseAlgorithm)}


def learner_class(name: str) -> Any:
    """The class with this name, in any letter case, among OptionPPO, SB3's and sb3-contrib's; or ``module:Class``."""
    if ":" in name or "." in name:
        kind = imports.import_named(name)
    else:
        classes = {"OptionPPO": OptionPPO, **_classes_in(stable_baselines3)}
        wanted = name.replace("_", "").replace("-", "").lower()
        if wanted not in map(str.lower, classes):
            if importlib.util.find_spec("sb3_contrib") is None:
                raise ValueError(f"Unknown algo {name!r}. There are {', '.join(classes)}; sb3-contrib adds more.")
            classes |= _classes_in(importlib.import_module("sb3_contrib"))
        name = next((known for known in classes if known.lower() == wanted), name)
        values.check_names([name], classes, "algo")
        kind = classes[name]
    # ARS, for one, ranks its candidates by the Monitor's returns, which are the environment's own.
    if not (isinstance(kind, type) and issubclass(kind, OnPolicyAlgorithm | OffPolicyAlgorithm)):
        raise ValueError(f"{name} is not an on-policy or off-policy SB3 algorithm, so it cannot take a learned reward.")
    return kind


def completed[Settings: RunSettings](settings: Settings, n_options: int) -> Settings:
    """The settings with the defaults that depend on the learner. OptionPPO gets ``n_options`` unless they say."""
    kind = learner_class(settings.algo)
    if not issubclass(kind, OptionPPO):
        if settings.n_options not in (None, 1):
            raise ValueError(f"{kind.__name__} has no options. Leave n_options out, or use OptionPPO.")
        n_options = 1
    n_envs = settings.n_envs or (_N_ENVS if issubclass(kind, OnPolicyAlgorithm) else 1)
    return dataclasses.replace(settings, n_envs=n_envs, n_options=settings.n_options or n_options)


def keywords_for(function: Any, given: Mapping[str, Any], setting: str, reserved: tuple[str, ...]) -> dict[str, Any]:
    """A setting that holds a function's keywords, checked against its signature and with the named classes imported."""
    parameters = inspect.signature(function).parameters
    if taken := [name for name in given if name in reserved]:
        raise ValueError(f"The run sets {taken[0]} itself, so it cannot be in {setting}.")
    if not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
        known = [name for name in parameters if name not in reserved and not name.startswith("_")]
        values.check_names(given, known, f"keyword in {setting}:")
    keywords = imports.with_imports(given)
    for name, value in keywords.items():
        annotation = parameters[name].annotation if name in parameters else _UNANNOTATED
        # Annotations in other libraries often leave out that None or a tuple will do, so only scalars are checked.
        if isinstance(value, str | int | float) and not isinstance(annotation, str) and annotation is not _UNANNOTATED:
            keywords[name] = values.conformed(name, value, annotation)
        elif name == "train_freq" and isinstance(value, list):
            keywords[name] = tuple(value)
    return keywords


@contextlib.contextmanager
def blaming_settings(settings: RunSettings) -> Iterator[None]:
    """SB3 refuses arguments and spaces with assertions."""
    try:
        check_device(settings)
        yield
    except (AssertionError, TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"Cannot build {settings.algo} for {settings.env} with these settings: {reason}") from error


def check_device(settings: RunSettings) -> None:
    """Refuses a device that this machine does not have."""
    try:
        th.empty(0, device="cpu" if settings.device == "auto" else settings.device)
    except (AssertionError, RuntimeError, ImportError) as error:
        raise ValueError(f"Cannot use the device {settings.device!r}: " + str(error).partition("\n")[0]) from error


def device_for(kind: Any, venv: VecEnv, asked: str) -> str:
    """The device that was ``asked`` for. For an on-policy learner, ``auto`` is the ``default_device``."""
    return default_device(venv.observation_space) if asked == "auto" and issubclass(kind, OnPolicyAlgorithm) else asked


def _arguments(kind: Any, settings: RunSettings, venv: VecEnv, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The learner's keywords: the ``defaults`` that it has parameters for, and then the user's."""
    parameters = inspect.signature(kind).parameters
    arguments = {name: value for name, value in defaults.items() if name in parameters}
    arguments |= {"seed": settings.seed, "device": device_for(kind, venv, settings.device)}
    if issubclass(kind, OptionPPO):
        arguments["n_options"] = settings.n_options
    elif is_symbolic_grid(venv.observation_space):
        arguments["policy_kwargs"] = {"features_extractor_class": GridCNN}
    return values.merged(arguments, keywords_for(kind, settings.algo_kwargs, "algo_kwargs", _SET_BY_THE_RUN))


def option_ppo_arguments(settings: RunSettings, venv: VecEnv) -> dict[str, Any]:
    """A run's changes to ``learner_settings``."""
    return _arguments(OptionPPO, settings, venv, {"policy_kwargs": learner_settings(venv)["policy_kwargs"]})


def _policy_alias(kind: Any, venv: VecEnv) -> str:
    """The learner's own name for the policy that suits the observations, such as ``MlpLstmPolicy``."""
    name = policy_name(venv.observation_space)
    return next((alias for alias in kind.policy_aliases if alias.startswith(name.removesuffix("Policy"))), name)


def make_generator(settings: TrainSettings, venv: VecEnv) -> BaseAlgorithm:
    """The generator that OIRL would build, as the settings change it."""
    kind = learner_class(settings.algo)
    defaults = generator_settings(venv)
    if settings.preset == "thesis":
        defaults |= Recipe.thesis_generator(is_symbolic_grid(venv.observation_space))
    if issubclass(kind, OffPolicyAlgorithm):
        del defaults["n_steps"]  # For them it means n-step returns.
    arguments = _arguments(kind, settings, venv, defaults | {"policy": _policy_alias(kind, venv)})
    with blaming_settings(settings):
        return kind(**arguments)


def make_learner(
    settings: RunSettings, venv: VecEnv, reward: ExportedReward, start_from: OptionPolicy | None = None
) -> BaseAlgorithm:
    """A new learner on a learned reward.

    OptionPPO is ``new_learner``. Other on-policy learners borrow its normalisation and rollout length, and the
    other PPOs its optimisation too. Off-policy learners keep their own defaults. All take the reward's discount.
    """
    kind, gamma = learner_class(settings.algo), reward.spec.gamma
    for space in (venv.observation_space, venv.action_space):
        if has_offset(space) and not issubclass(kind, OptionPPO):
            raise ValueError(f"{kind.__name__} counts discrete values from 0, but {space} does not. Use OptionPPO.")
    defaults: dict[str, Any] = {"gamma": gamma}
    with blaming_settings(settings):
        if kind is OptionPPO:
            return new_learner(venv, reward, start_from=start_from, **option_ppo_arguments(settings, venv))
        defaults["policy"] = _policy_alias(kind, venv)
        if issubclass(kind, OffPolicyAlgorithm):
            defaults |= {"env": with_reward(venv, reward), "buffer_size": min(10**6, max(10**5, settings.steps))}
            return kind(**_arguments(kind, settings, venv, defaults))
        tuned, parameters = new_learner(venv, reward), inspect.signature(kind).parameters
        defaults["env"] = tuned.env
        if "batch_size" in parameters:  # A2C, which has none, is made for short rollouts.
            defaults["n_steps"] = tuned.n_steps
        if "clip_range" in parameters:
            defaults |= {
                name: getattr(tuned, name) for name in ("batch_size", "n_epochs", "learning_rate", "gae_lambda")
            }
            defaults["ent_coef"] = _STOCK_ENTROPY * callable(tuned.ent_coef)
        return kind(**_arguments(kind, settings, venv, defaults))
