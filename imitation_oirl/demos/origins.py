"""What a trajectory remembers of its source: names, keys, and what was inferred while reading it."""

import dataclasses
import json
from collections.abc import Mapping, Sequence

import numpy as np

VERSION = 1
_SHARED = ("columns", "labels", "notes")
_OWN = ("episode", "success")


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """One episode's origin.

    Attributes:
        columns: A name for each entry of ``obs``, or of each ``obs/<key>``, where the source names them.
        labels: The text that each known option stands for.
        notes: What was inferred or corrected in the demonstrations that it was read with.
        episode: The source's own id for it.
        frames: (T,) int64, the source's own step numbers, if it has any.
        success: Whether the source says that it did the task.
    """

    columns: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    labels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    episode: int | str | None = None
    frames: np.ndarray | None = None
    success: bool | None = None

    def __bool__(self) -> bool:
        own = self.episode is not None or self.frames is not None or self.success is not None
        return own or bool(self.columns or self.labels or self.notes)


NO_ORIGIN = Origin()


def to_arrays(origins: Sequence[Origin], lengths: Sequence[int]) -> dict[str, np.ndarray]:
    """Encodes origins for an npz file, as JSON in which whatever episodes share is written once."""
    if not any(origins):
        return {}
    shared: dict[str, int] = {}
    texts = (json.dumps([getattr(origin, field) for field in _SHARED]) for origin in origins)
    described = {"version": VERSION, "uses": [shared.setdefault(text, len(shared)) for text in texts]}
    described |= {field: [getattr(origin, field) for origin in origins] for field in _OWN}
    described["shared"] = [json.loads(text) for text in shared]
    arrays = {"origin": np.frombuffer(json.dumps(described).encode(), np.uint8)}
    if any(origin.frames is not None for origin in origins):
        arrays["origin_frames"] = np.concatenate(
            [np.arange(n) if o.frames is None else o.frames for o, n in zip(origins, lengths, strict=True)]
        )
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray], lengths: Sequence[int]) -> list[Origin]:
    """Decodes what ``to_arrays`` wrote."""
    if "origin" not in arrays:
        return [NO_ORIGIN] * len(lengths)
    described = json.loads(arrays["origin"].tobytes())
    if described["version"] > VERSION:
        raise ValueError(f"it has format version {described['version']}, and this sb3-oirl reads up to {VERSION}")
    shared = [Origin(dict(columns), tuple(labels), tuple(notes)) for columns, labels, notes in described["shared"]]
    frames = arrays.get("origin_frames")
    parts = [None] * len(lengths) if frames is None else np.split(frames, np.cumsum(lengths)[:-1])
    rows = zip(described["uses"], described["episode"], parts, described["success"], strict=True)
    return [dataclasses.replace(shared[i], episode=key, frames=part, success=done) for i, key, part, done in rows]
