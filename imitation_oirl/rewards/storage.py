"""Reward files: an npz of tensors with one JSON description. Reading one runs none of its contents."""

import contextlib
import copy
import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from imitation.rewards import reward_nets

from imitation_oirl.atomic import atomic_write
from imitation_oirl.rewards import stock_nets
from imitation_oirl.rewards.criteria import Criteria
from imitation_oirl.rewards.exported import ExportedReward, NetworkReward
from imitation_oirl.rewards.nets import RewardSpec, without_shaping
from imitation_oirl.rewards.progress import ProgressMap
from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rewards.staged import StagedReward, StageHeads
from imitation_oirl.rewards.stored_spaces import build_space, describe_space
from imitation_oirl.rewards.wrapper import check_fit

FORMAT = "sb3-oirl reward"
FORMAT_VERSION = 3
MAX_BYTES = 2**31


def save_reward(reward: ExportedReward, path: str | os.PathLike[str]) -> None:
    """Writes ``trainer.reward_test`` to exactly ``path``, atomically."""
    if not isinstance(reward, ExportedReward):
        raise TypeError(f"save_reward takes a trainer's reward_test, not a {type(reward).__name__}.")
    arrays = {name: tensor.cpu().numpy() for name, tensor in reward.state_dict().items()}
    description = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "observation_space": describe_space(reward.observation_space, "observation_space", arrays),
        "action_space": describe_space(reward.action_space, "action_space", arrays),
        "spec": dataclasses.asdict(reward.spec),
        "scale": reward.scale,
        "staged": isinstance(reward, StagedReward),
        "column_names": reward.column_names,
        "offset": reward.offset if isinstance(reward, NetworkReward) else 0.0,
        "progress": reward.heads.progress and reward.heads.progress.arguments(),
        "source_terminates": reward.source_terminates,
        "user_net": stock_nets.describe(reward.user_nets[0]) if reward.user_nets else None,
    }
    with atomic_write(path) as file:
        np.savez(file, description=json.dumps(description), **arrays)


@contextlib.contextmanager
def _naming_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is not a whole reward file from save_reward: {error}.") from error


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with _naming_damage(path):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES // 2**30} GiB")
        with np.load(path, allow_pickle=False) as archive:
            description, arrays = json.loads(str(archive["description"])), dict(archive)
        if description["format"] != FORMAT:
            raise ValueError(f"it holds a {description['format']}")
        newer = description["version"] > FORMAT_VERSION
    if newer:
        raise ValueError(f"{path} has format version {description['version']}. Upgrade sb3-oirl to open it.")
    return {"offset": 0.0, "progress": None, "staged": False, "column_names": None} | description, arrays


def load_reward(
    path: str | os.PathLike[str],
    env: AnyEnv | None = None,
    *,
    reward_net: reward_nets.RewardNet | None = None,
    device: th.device | str = "cpu",
) -> ExportedReward:
    """Opens a file from ``save_reward``. Nothing is unpickled, so it is safe on files from strangers.

    Args:
        path: The file.
        env: If given, it is refused unless the reward can read its observations.
        reward_net: Only for rewards that were trained with a ``reward_net`` of the user's own class: a
            net built in the same way, which supplies the code that the file does not hold.
        device: Where the reward runs.
    """
    description, arrays = _read(path)

    def weights(prefix: str) -> dict[str, th.Tensor]:
        return {name.removeprefix(prefix): th.tensor(x) for name, x in arrays.items() if name.startswith(prefix)}

    with _naming_damage(path):
        observations, actions = (
            build_space(description[name], arrays) for name in ("observation_space", "action_space")
        )
        settings: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in description["spec"].items()}
        spec = RewardSpec(**settings)
        heads, user_net = weights("heads."), description["user_net"]
    user_nets = []
    if user_net is not None:
        template = stock_nets.build(user_net, observations, actions) if reward_net is None else reward_net
        for member in range(len(heads["encoder.mean"])):
            user_nets.append(copy.deepcopy(without_shaping(template)))
            user_nets[-1].load_state_dict(weights(f"snapshots.{member}."))
    with _naming_damage(path):
        scale, source_terminates = description["scale"], description["source_terminates"]
        progress, offset = description["progress"] and ProgressMap(**description["progress"]), description["offset"]
        reward: ExportedReward
        if not description["staged"]:
            reward = NetworkReward(
                observations, actions, spec, heads, user_nets, scale, source_terminates, offset=float(offset)
            )
        else:
            stages = StageHeads.restored(observations, spec, heads)
            reward = StagedReward(observations, actions, stages, scale, source_terminates)
        reward.heads.progress, reward.column_names = progress, description["column_names"]
        if criteria := weights("criteria."):
            reward.criteria = Criteria.restored(observations, spec, criteria)
    if env is not None:
        check_fit(reward, split_stack(as_vec_env(env))[0])
    return reward.to(device)
