"""Run folders of format version 1, which list no files, and hold their policy only in SB3's pickles."""

import base64
import contextlib
import filecmp
import io
import json
import pickle
import pickletools
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces

from imitation_oirl.rewards.stored_spaces import build_space
from imitation_oirl.runs.config import yaml_text
from imitation_oirl.runs.store import files, inert, metrics, policy_file
from imitation_oirl.runs.store.files import naming_damage
from imitation_oirl.runs.store.policy_file import Statistics, StoredPolicy

_LAST_SETTING = {"train": "trainer_kwargs", "transfer": "from_policy"}
_LOG_INTERVAL = 1000


def expected_files(folder: Path, status: Mapping[str, Any]) -> list[str]:
    """The files that the run has written by now."""
    names = {files.SETTINGS, files.DEMOS, *(name for name in files.LISTED if (folder / name).exists())}
    if status["steps"]:
        names |= {files.REWARD, files.METRICS, files.MODEL, *[files.TRAINER] * (status["kind"] == "train")}
    if status["kind"] == "transfer":
        names.add(files.REWARD)
        with contextlib.suppress(OSError, ValueError):  # Then the model itself is found wanting.
            data = _model_data(folder / files.MODEL)
            if "buffer_size" in data:
                names.add(files.REPLAY_BUFFER)
            elif data.get("_last_original_obs"):  # An on-policy learner keeps that only under VecNormalize.
                names.add(files.NORMALIZER)
    return [name for name in files.LISTED if name in names]


def is_whole(path: Path, status: Mapping[str, Any], read: bool) -> bool:
    """Whether a file ends as it should, and if it is to be ``read`` whether its own checksums hold."""
    try:
        with naming_damage(path):
            if path.name == files.SETTINGS:
                return _LAST_SETTING[status["kind"]] in yaml_text.read(path) and path.read_bytes().endswith(b"\n")
            if path.name == files.METRICS:
                behind = _LOG_INTERVAL - 1 if status["kind"] == "transfer" and not status["finished"] else 0
                return metrics.last_step(path) >= status["steps"] - behind
            if path.suffix == ".pkl":
                with path.open("rb") as file:  # A whole one parses up to its end.
                    if path.name == files.REPLAY_BUFFER and not read:
                        file.seek(-2, io.SEEK_END)
                        return file.read() == pickle.BUILD + pickle.STOP
                    return all(pickletools.genops(file))
            with zipfile.ZipFile(path) as archive:  # A cut one may end in a zip file that it holds.
                return archive.infolist()[0].header_offset == 0 and not (read and archive.testzip())
    except ValueError, OSError:
        return False


def _model_data(path: Path) -> dict[str, Any]:
    with naming_damage(path), policy_file.open_archive(path) as archive:
        return dict(json.loads(archive.read("data")))


def _decoded(value: Any) -> Any:
    """SB3 pickles each of a model's attributes that JSON cannot hold."""
    pickled = isinstance(value, dict) and ":serialized:" in value
    return inert.read(base64.b64decode(value[":serialized:"])) if pickled else value


def _with_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_names(item) for key, item in value.items()}
    return inert.full_name(value) if isinstance(value, type | inert.Inert) else value


def _space(stand_in: inert.Inert) -> spaces.Space:
    state = stand_in.state
    if stand_in.name == "Dict":
        return spaces.Dict([(key, _space(part)) for key, part in state["spaces"].items()])
    if stand_in.name == "Box":
        low, high = inert.array(state["low"]), inert.array(state["high"])
        return spaces.Box(low, high, dtype=low.dtype.type)
    sizes = inert.array(state["nvec" if stand_in.name == "MultiDiscrete" else "n"]).tolist()
    start = {"start": inert.array(state["start"]).tolist()} if "start" in state else {}
    return build_space({"kind": stand_in.name, "sizes": sizes, **start}, {})


def read_policy(model: Path, normalizer: Path | None) -> StoredPolicy:
    """The policy in SB3's files. Nothing that their pickles name is imported or called."""
    data = _model_data(model)
    with naming_damage(model), policy_file.open_archive(model) as archive:
        design = {name: data.get(name) for name in policy_file.NUMBERS}
        design |= {name: _space(_decoded(data[name])) for name in policy_file.SPACES}
        design["policy_class"] = inert.full_name(_decoded(data["policy_class"]))
        design["policy_kwargs"] = _with_names(policy_file.acting_keywords(_decoded(data["policy_kwargs"])))
        weights = inert.tensors(io.BytesIO(archive.read("policy.pth")))
    return StoredPolicy(design, weights, _statistics(normalizer) if normalizer else None)


def _statistics(path: Path) -> Statistics | None:
    with naming_damage(path):
        state = inert.read(path.read_bytes()).state
        if not state["norm_obs"]:
            return None
        moments = {name: inert.array(value) for name, value in state["obs_rms"].state.items()}
        return Statistics({None: moments}, state["clip_obs"], state["epsilon"])


def find_source(folder: Path, named: str | None) -> Path | None:
    """A transfer run's source, known by its demonstrations and reward: where it was, or where both have moved."""
    folder = folder.resolve()
    places = [Path(named), *sorted(folder.parent.iterdir())] if named else []
    for place in (*places, folder.parent):
        with contextlib.suppress(OSError, ValueError):
            shared = (files.DEMOS,) if str(place) == named else (files.DEMOS, files.REWARD)  # It may have trained on.
            trains = files.read_status(place)["kind"] == "train"
            if trains and all(filecmp.cmp(folder / name, place / name, shallow=False) for name in shared):
                return place
    return None
