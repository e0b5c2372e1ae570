"""Skills files: an npz of arrays with one JSON description. Reading one runs none of its contents."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import SourceKeys
from imitation_oirl.demos.reading import parsing
from imitation_oirl.skills.columns import Encoder, Log
from imitation_oirl.skills.frames import Timeline
from imitation_oirl.skills.segmenter import Segmenter
from imitation_oirl.skills.signals import LONGEST_SPAN, Signals
from imitation_oirl.skills.switching import Durations, SwitchingModel

FORMAT = "sb3-oirl skills"
FORMAT_VERSION = 1
MAX_BYTES = 2**31
_MOST_STEPS = 2**26
_PLAIN_FIELDS = ("names", "n_known", "columns")


def write(path: str | os.PathLike[str], fields: Mapping[str, Any]) -> None:
    """Writes the fields of a ``Skills``."""
    segmenter: Segmenter = fields["segmenter"]
    arrays = {
        "lengths": np.array([len(labels) for labels in fields["labels"]]),
        "labels": np.concatenate(fields["labels"]).astype(np.int16),
        "frames": np.concatenate([key.frames for key in fields["keys"]]),
    }

    def describe(name: str, part: Any) -> dict[str, Any]:
        own = {field: value for field, value in vars(part).items() if isinstance(value, np.ndarray)}
        arrays.update({f"{name}.{field}": value for field, value in own.items()})
        return {field: value for field, value in vars(part).items() if field not in own}

    description = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        **{name: fields[name] for name in _PLAIN_FIELDS},
        "stability": None if math.isnan(fields["stability"]) else fields["stability"],
        "episodes": [key.episode for key in fields["keys"]],
        "encoders": [describe(f"encoder{index}", encoder) for index, encoder in enumerate(segmenter.encoders)],
        "signals": describe("signals", segmenter.signals),
        "model": describe("model", segmenter.model),
        "durations": segmenter.durations._asdict(),
        "min_duration": segmenter.min_duration,
    }
    text: Any = json.dumps(description, default=lambda number: number.item())
    with atomic_write(path) as file:
        np.savez_compressed(file, **{"description": text, **arrays})


def _segmenter(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Segmenter:
    def build(kind: Any, name: str, values: Mapping[str, Any]) -> Any:
        own = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}
        return kind(**values, **own)

    encoders = [build(Encoder, f"encoder{index}", values) for index, values in enumerate(description["encoders"])]
    signals, model = (
        build(kind, name, description[name]) for kind, name in ((Signals, "signals"), (SwitchingModel, "model"))
    )
    durations = Durations(**description["durations"])
    sizes = [signals.stride, signals.span, durations.shortest, *(math.prod(each.shape.tolist()) for each in encoders)]
    if not all(1 <= size <= _MOST_STEPS for size in sizes) or signals.span > LONGEST_SPAN:
        raise ValueError("its sizes are out of range")
    # Arrays that do not fit each other fail here, and not on the user's episodes.
    blank = {encoder.key: np.zeros((2, *encoder.shape), np.uint8) for encoder in encoders}
    actions = blank.pop("acts")[:1] if "acts" in blank else None
    model.decode(signals.frames(encoders, [Log(blank, actions, np.full(1, -1))]), durations)
    return Segmenter(encoders, signals, model, durations, description["min_duration"])


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields that ``write`` was given."""
    with open(path, "rb") as file, parsing(path, "a file from Skills.save", LookupError, TypeError, AttributeError):
        with zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES // 2**30} GiB.")
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
        description = json.loads(str(arrays.get("description", "{}")))
        if description.get("format") != FORMAT:
            raise ValueError(f"it holds {description.get('format', 'other arrays')}.")
        if description["version"] > FORMAT_VERSION:
            raise ValueError(f"it has format version {description['version']}. Upgrade sb3-oirl to open it.")
        if not all(np.isfinite(array).all() for name, array in arrays.items() if name != "description"):
            raise ValueError("some of its numbers are not finite.")
        if not arrays["lengths"].sum() == len(arrays["labels"]) == len(arrays["frames"]):
            raise ValueError("its labels do not fit its episodes.")
        time = Timeline(arrays["lengths"])
        return {name: description[name] for name in _PLAIN_FIELDS} | {
            "labels": time.split(arrays["labels"].astype(np.int64)),
            "keys": [
                SourceKeys(*key) for key in zip(description["episodes"], time.split(arrays["frames"]), strict=True)
            ],
            "stability": math.nan if description["stability"] is None else description["stability"],
            "segmenter": _segmenter(description, arrays),
        }
