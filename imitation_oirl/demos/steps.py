"""Gathering a source's keys or columns into one numeric array per field."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import DictObs

from imitation_oirl.demos.environment import TEXT_ADVICE
from imitation_oirl.demos.extras import entry_names
from imitation_oirl.demos.labels import read_labels
from imitation_oirl.demos.names import VECTOR_FIELDS, plan_fields, shorten
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import is_obs

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": np.nan, "none": np.nan, "<na>": np.nan}


@dataclasses.dataclass
class Steps:
    """Rows of steps that are not yet cut into episodes.

    Attributes:
        source: The file or object that they came from, for messages.
        arrays: One array per field, or per ``obs/<key>`` and ``next_obs/<key>`` of Dict observations.
        columns: The source's own names for each array's columns, for messages.
        table: Whether they are rows of a table, where a final observation needs a row of its own.
    """

    source: str
    arrays: dict[str, np.ndarray]
    columns: dict[str, list[str]]
    table: bool = False

    def label(self, field: str) -> str:
        """Names a field as the source does."""
        return repr(self.columns.get(field, [field])[0])


def gather(
    source: str, keys: Sequence[str], read: Callable[[str], Any], reading: Reading, *, table: bool = False
) -> Steps:
    """Reads the keys that hold a field, and no others.

    Args:
        source: The name of the file or object.
        keys: All of its keys or columns.
        read: Returns the values under one key.
        reading: The call's settings.
        table: Whether the keys are the columns of a table.
    """
    try:
        plan = plan_fields(keys, reading, table=table)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    for field, meaning, found in (("obs", "observations", any(map(is_obs, plan))), ("acts", "actions", "acts" in plan)):
        if not found and (field == "obs" or reading.require_actions):
            raise ValueError(
                f"{source}: expected {meaning} under a name such as {field!r} or {meaning!r}; found {shorten(keys)}. "
                f"Say where they are with names={{{field!r}: ...}}."
            )
    steps = Steps(source, {}, {}, table)
    for field, group in plan.items():
        parts, labels = zip(*(_convert(read(key), field, key, source) for key in group), strict=True)
        if len(parts) > 1 and len({part.shape[:1] for part in parts}) > 1:
            raise ValueError(f"{source}: {shorten(group)} differ in length, so they cannot be joined into {field}.")
        flat = [part.reshape(len(part), -1) if part.ndim > 2 else part for part in parts]
        steps.arrays[field] = parts[0] if len(parts) == 1 else _side_by_side(flat)
        steps.columns[field] = list(labels)
        if len(parts) > 1:
            sizes = [math.prod(part.shape[1:]) for part in parts]
            named = zip((label.removeprefix("obs/") for label in labels), sizes, strict=True)
            steps.columns[field] = [name for label, size in named for name in entry_names(label, size)]
    if "acts" not in plan:
        steps.arrays["acts"] = np.zeros((*steps.arrays[next(filter(is_obs, plan))].shape[:1], 0), np.float32)
    return steps


def nested_steps(values: Mapping, source: str, reading: Reading) -> Steps:
    """Gathers a dict of arrays, in which observations may be dicts themselves."""
    found = dict(leaves(values))
    return gather(source, list(found), found.__getitem__, reading)


def leaves(values: Mapping | DictObs, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens nested dicts, and lists of per-step dicts, into keys joined by "/"."""
    for key in values.keys():  # noqa: SIM118 (iterating a DictObs yields its steps)
        if key == "infos" or (value := values.get(key)) is None:
            continue
        if (
            isinstance(value, list | tuple | np.ndarray)
            and np.iterable(value)
            and isinstance(next(iter(value), 0), dict)
        ):
            shared = set.intersection(*(set(row or ()) for row in value))
            value = {name: [row[name] for row in value] for name in value[0] if name in shared}
        if isinstance(value, Mapping | DictObs):
            yield from leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value.detach().cpu().numpy() if isinstance(value, th.Tensor) else value


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    # Stacking along the first axis and transposing once is several times faster than writing strided columns.
    return np.ascontiguousarray(np.vstack([part.T for part in parts]).T)


def _convert(values: Any, field: str, key: str, source: str) -> tuple[np.ndarray, str]:
    """Returns the values as numbers, and a name for their column.

    Stray text among observations, actions or rewards becomes NaN and is quoted in that name, so that the later check
    for NaN can report it with its episode and step.
    """
    try:
        array = np.asarray(values)
        if field == "options":
            return read_labels(array), key
        if array.dtype.kind in "biuf" or field == "episode":
            return array, key
        cells = array.ravel().tolist()
        if cells and isinstance(cells[0], str) and re.match(r"\s*(\[|\(.*,)", cells[0]):  # A printed list or tuple.
            cells = [re.findall(r"[^][(),\s]+", str(cell)) for cell in cells]
        if cells and np.ndim(cells[0]):
            return _convert(np.stack(cells), field, key, source)
    except ValueError as error:
        raise ValueError(
            f"{source}: the entries of {key!r} differ in shape, or some are empty. Expected one entry per step; "
            "pass separate episodes as a list with one dict each."
        ) from error
    numbers = [_number(cell) for cell in cells]
    if None in numbers:
        row = numbers.index(None)
        text = repr(str(cells[row])[:40])
        if field.startswith(("obs/", "next_obs/")) and row == 0:
            raise ValueError(f"{source}: {key!r} holds text such as {text}. {TEXT_ADVICE}")
        if field.partition("/")[0] not in (*VECTOR_FIELDS, "rews"):
            raise ValueError(
                f"{source}, data row {row + 1}, column {key!r}: expected a number, found {text}. "
                f"Remove the row if it holds units or notes, or ignore the column with names={{{field!r}: None}}."
            )
        key = f"{key} (which holds the text {text})"
    return np.array(numbers, dtype=float).reshape(array.shape), key


def _number(cell: Any) -> float | None:
    with contextlib.suppress(ValueError, TypeError):
        return float(cell)
    return _WORDS.get(str(cell).strip().casefold())
