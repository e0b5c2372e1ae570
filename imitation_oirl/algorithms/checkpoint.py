"""Trainer files: one zip of settings, arrays and SB3 archives.

This library's own classes are stored as plain data, so that later versions can read them. What belongs
to the user (the generator, a reward net, the optimiser's class) is pickled, as SB3 does.
"""

import dataclasses
import io
import json
import os
import random
import zipfile
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.schedule import TrainingState
from imitation_oirl.atomic import atomic_write
from imitation_oirl.rl.rollouts import adopt_bounds
from imitation_oirl.skills import LabelledDemos
from sb3_options import batches, compat

if TYPE_CHECKING:
    from imitation_oirl.algorithms.oirl import OIRL

FORMAT = "sb3-oirl trainer"
FORMAT_VERSION = 3


def _statistics(algo: BaseAlgorithm) -> dict[str, Any]:
    """The running statistics of the algorithm's VecNormalize, by name."""
    normalizer = algo.get_vec_normalize_env()
    if normalizer is None:
        return {}
    observed = vars(normalizer).get("obs_rms", {})
    observed = observed if isinstance(observed, dict) else {"": observed}
    return {"returns": normalizer.ret_rms, **{f"obs/{key}": rms for key, rms in observed.items()}}


def _learner_state(algo: BaseAlgorithm) -> dict[str, Any]:
    archive = io.BytesIO()
    algo.save(archive)
    replay = getattr(algo, "replay_buffer", None)
    filled = None
    if replay is not None:
        size, rows = replay.buffer_size, replay.size()
        arrays = {name: x for name, x in vars(replay).items() if _is_replay_data(x, size)}
        filled = {
            "pos": replay.pos,
            "full": replay.full,
            "arrays": {n: batches.take(x, slice(rows + 1)) for n, x in arrays.items()},
        }
    statistics = {name: vars(rms) for name, rms in _statistics(algo).items()}
    return {"archive": archive.getvalue(), "statistics": statistics, "replay": filled}


def _is_replay_data(value: Any, size: int) -> bool:
    return all(isinstance(x, np.ndarray) and x.shape[:1] == (size,) for x in batches.leaves(value))


def _restore_learner(algo: Any, state: dict[str, Any]) -> None:
    statistics = _statistics(algo)
    if statistics.keys() != state["statistics"].keys():
        needs = "with the same" if state["statistics"] else "without"
        raise ValueError(f"This run was trained {needs} VecNormalize. Pass an environment that is wrapped likewise.")
    for name, rms in statistics.items():
        vars(rms).update(state["statistics"][name])
    if (replay := state["replay"]) is not None:
        algo.replay_buffer.pos, algo.replay_buffer.full = replay["pos"], replay["full"]
        for name, saved in replay["arrays"].items():
            batches.put(getattr(algo.replay_buffer, name), slice(len(batches.leaves(saved)[0])), saved)


def save(trainer: "OIRL", path: str | os.PathLike[str]) -> None:
    """Writes a trainer atomically."""
    source, schedule, net, demos = trainer._source, trainer._schedule, trainer.reward_train, trainer._demos
    if not all(weight.isfinite().all() for module in (net, trainer.policy) for weight in module.parameters()):
        raise FloatingPointError(f"The weights are not finite, so {path} was left as it was.")
    state = {
        "generator_class": type(trainer.gen_algo),
        "arguments": {
            "reward_net": net.user_net,
            "disc_opt_cls": trainer._disc_opt_cls,
            "disc_opt_kwargs": dict(trainer._disc_opt_kwargs),
            "gen_replay_buffer_capacity": source.capacity,
            **{name: getattr(trainer, name) for name in _SAVED_ARGUMENTS},
        },
        "recipe": dataclasses.asdict(trainer.recipe),
        "progress": dataclasses.asdict(schedule.progress),
        "counters": (trainer._global_step, trainer._disc_step),
        "generator": _learner_state(trainer.gen_algo),
        "scout": schedule.scout and _learner_state(schedule.scout),
        "reward": net.state_dict(),
        "disc_opt": trainer._disc_opt.state_dict(),
        "cloning_opt": trainer._cloner and trainer._cloner.optimizer.state_dict(),
        **source.state_dict(),
        **trainer._transfer.state_dict(),
        "demos": demos and {name: getattr(demos, name) for name in LabelledDemos.ARRAYS},
        "random": (trainer.rng.bit_generator.state, np.random.get_state(), random.getstate(), th.get_rng_state()),
        "cuda_random": th.cuda.get_rng_state(net.device) if net.device.type == "cuda" else None,
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("format.json", json.dumps({"format": FORMAT, "version": FORMAT_VERSION}))
        with archive.open("state.pt", "w", force_zip64=True) as entry:
            th.save(state, entry, pickle_module=cloudpickle, pickle_protocol=4)  # type: ignore[arg-type]


_SAVED_ARGUMENTS = (
    "demo_batch_size",
    "demo_minibatch_size",
    "n_disc_updates_per_round",
    "gen_train_timesteps",
    "debug_use_ground_truth",
)


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            version, content = json.loads(archive.read("format.json"))["version"], archive.read("state.pt")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a whole file from a trainer's save: {error}.") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}. Upgrade sb3-oirl to open it.")
    state = compat.load_trusted(io.BytesIO(content), th.device("cpu"))
    added_since = dict.fromkeys(("route", "first", "stages", "has_goals", "column_names"))
    return added_since | {"seed": 0, "final_obs_known": True} | state


def load(cls: "type[OIRL]", path: str | os.PathLike[str], venv: VecEnv, device: Any, kwargs: dict[str, Any]) -> "OIRL":
    """Rebuilds a trainer on an environment."""
    state = _read(path)
    generator = state["generator_class"].load(io.BytesIO(state["generator"]["archive"]), device=device)
    if generator.n_envs != venv.num_envs:
        raise ValueError(f"This run was trained on {generator.n_envs} environments, but venv has {venv.num_envs}.")
    adopt_bounds(generator, venv)
    trainer = cls(venv, gen_algo=generator, recipe=Recipe.from_stored(state["recipe"]), **state["arguments"], **kwargs)
    source, schedule = trainer._source, trainer._schedule
    _restore_learner(generator, state["generator"])
    if state["scout"]:
        scout = schedule.new_scout()
        saved = type(scout).load(io.BytesIO(state["scout"]["archive"]), scout.env, device=device)
        saved.set_logger(scout.logger)
        schedule.scout = saved
        _restore_learner(saved, state["scout"])
    schedule.progress = TrainingState(**state["progress"])
    if state["demos"]:
        trainer._imitate(LabelledDemos(**state["demos"]))
    trainer._transfer.load_state_dict(state, trainer._demos)
    trainer._transfer.endings_are_settled = schedule.progress.steps > 0
    if trainer._cloner is not None:
        trainer._cloner.optimizer.load_state_dict(state["cloning_opt"])
    trainer._global_step, trainer._disc_step = state["counters"]
    trainer.reward_train.load_state_dict(state["reward"])
    trainer._disc_opt.load_state_dict(state["disc_opt"])
    source.load_state_dict(state)

    schedule.restart_episodes()
    trainer.rng.bit_generator.state, numpy_state, python_state, torch_state = state["random"]
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    th.set_rng_state(torch_state)
    if state["cuda_random"] is not None and generator.device.type == "cuda":
        th.cuda.set_rng_state(state["cuda_random"], generator.device)
    return trainer
