"""Trainer files: one zip of settings, arrays and SB3 archives.

This library's own classes are stored as plain data, so that later versions can read them. What belongs
to the user (the generator, a reward net, the optimiser's class) is pickled, as SB3 does.
"""

import io
import json
import os
import random
import zipfile
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.atomic import atomic_write
from sb3_options import batches, compat, stored_code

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


def learner_state(algo: BaseAlgorithm) -> dict[str, Any]:
    """An SB3 archive, with what that leaves out: the replay buffer and the statistics of a VecNormalize."""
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


def restore_learner(algo: Any, state: Mapping[str, Any]) -> None:
    """Gives a ``stored_learner``, once it has its environment, the rest of its ``learner_state``."""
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


def stored_learner(kind: Any, state: Mapping[str, Any], device: Any, env: VecEnv | None = None) -> Any:
    """The model in a ``learner_state``, before ``restore_learner``."""
    archive = io.BytesIO(state["archive"])
    return kind.load(archive, env, device=device, custom_objects=stored_code.replacements(archive))


def random_state(rng: np.random.Generator, device: th.device) -> dict[str, Any]:
    """That of a trainer's own generator, and of the global ones that SB3 draws from."""
    return {
        "random": (rng.bit_generator.state, np.random.get_state(), random.getstate(), th.get_rng_state()),
        "cuda_random": th.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def set_random_state(state: Mapping[str, Any], rng: np.random.Generator, device: th.device) -> None:
    """Goes on from a ``random_state``."""
    rng.bit_generator.state, numpy_state, python_state, torch_state = state["random"]
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    th.set_rng_state(torch_state)
    if state["cuda_random"] is not None and device.type == "cuda":
        th.cuda.set_rng_state(state["cuda_random"], device)


def write(state: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Writes a trainer's ``state_dict`` atomically."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("format.json", json.dumps({"format": FORMAT, "version": FORMAT_VERSION}))
        with archive.open("state.pt", "w", force_zip64=True) as entry:
            th.save(state, entry, pickle_module=cloudpickle, pickle_protocol=4)  # type: ignore[arg-type]


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The ``state_dict`` in a file of any version so far."""
    try:
        with zipfile.ZipFile(path) as archive:
            version, content = json.loads(archive.read("format.json"))["version"], archive.read("state.pt")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a whole file from a trainer's save: {error}.") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}. Upgrade sb3-oirl to open it.")
    reader = stored_code if stored_code.is_foreign(content) else None  # The generator's archive lies in it as it is.
    state = compat.load_trusted(io.BytesIO(content), th.device("cpu"), reader)
    added_since = dict.fromkeys(("route", "first", "stages", "has_goals", "column_names", "cold_episodes"))
    return added_since | {"seed": 0, "final_obs_known": True} | state
