"""Dicts of arrays, lists of per-step dicts, and DataFrames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import DictObs

from imitation_oirl.demos.names import plan_fields
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import is_obs
from imitation_oirl.demos.stacking import time_comes_first
from imitation_oirl.demos.steps import RawRecord, gather

BATCH_KEYS = {"obs", "acts", "next_obs", "dones"}
"""Those of imitation's batches of transitions, whose next observations settle their order."""


def frame_steps(frame: Any, source: str, reading: Reading) -> RawRecord:
    """Gathers a DataFrame's columns and named index levels, leaving out empty rows."""
    frame = frame.dropna(how="all")
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    keys = ["_".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in frame.columns]
    position = {key: index for index, key in enumerate(keys)}
    return gather(source, keys, lambda key: frame.iloc[:, position[key]].to_numpy(), reading, table=True)


def nested_steps(values: Mapping, source: str, reading: Reading) -> RawRecord:
    """Gathers a dict of arrays, in which observations may be dicts or tuples of arrays themselves."""
    inner = values.get("steps")  # As RLDS nests them.
    if isinstance(inner, Mapping):
        values = inner
    elif isinstance(inner, Iterable) and not isinstance(inner, np.ndarray | str):
        rows = list(inner)
        if rows and isinstance(rows[0], Mapping):
            steps = record_steps(rows, source, reading)
            steps.whole = True
            return steps
    found = dict(leaves(values))
    if any(isinstance(value, tuple) or _are_mixed_tuples(value) for value in found.values()):
        found = _take_tuples_apart(found, reading)
    return gather(source, list(found), found.__getitem__, reading)


def _are_mixed_tuples(value: Any) -> bool:
    """Whether a list has a tuple for each step, whose parts no one array can hold."""
    tuples = isinstance(value, list) and bool(value) and all(isinstance(row, tuple) for row in value[:1] + value[-1:])
    return tuples and len({getattr(part, "shape", ()) for part in value[0]}) > 1


def _take_tuples_apart(found: dict[str, Any], reading: Reading) -> dict[str, Any]:
    """A tuple with an array per part, as opposed to an entry per step, gets the keys that Minari's files give it."""
    acts = plan_fields(list(found), reading, table=False).get("acts")
    n_steps = len(found[acts[0]]) if acts and np.iterable(found[acts[0]]) else 0
    parts: dict[str, Any] = {}
    for key, value in found.items():
        if _are_mixed_tuples(value):
            parts |= {f"{key}/_index_{index}": list(part) for index, part in enumerate(zip(*value, strict=False))}
            continue
        sizes = (
            {len(part) if isinstance(part, list | np.ndarray) and np.iterable(part) else -1 for part in value}
            if isinstance(value, tuple)
            else {-1}
        )
        if sizes <= {n_steps, n_steps + 1} and len(value) not in (n_steps, n_steps + 1):
            parts |= {f"{key}/_index_{index}": part for index, part in enumerate(value)}
        else:
            parts[key] = value
    return parts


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


def are_steps(items: Sequence[Mapping], reading: Reading) -> bool:
    """Returns whether each of some dicts is one step, as opposed to an episode or a batch."""
    first = dict(leaves(items[0]))
    try:
        plan = plan_fields(list(first), reading, table=True)
        shapes = {field: np.shape(first[group[0]]) for field, group in plan.items()}
    except ValueError:  # Reported when they are gathered.
        return not any(map(np.iterable, first.values()))
    key = next(filter(is_obs, shapes), None)
    if key is None:
        return bool(first) and not any(np.iterable(value) and not isinstance(value, str) for value in first.values())
    obs, acts = shapes[key], shapes.get("acts", shapes[key])
    if not obs or not acts or shapes.get("rews") == ():
        return True
    if (
        not first.keys() >= BATCH_KEYS and obs[0] == acts[0] < len(items) / 2 and _follow_on(items, plan[key][0])
    ):  # Steps of a vector environment.
        return True
    if any(shapes.get(field) for field in ("rews", "dones", "terminated", "step")):
        return False
    if len(plan[key]) == 1 and key in reading.spaces:
        return bool(obs == reading.spaces[key].shape)
    if obs[0] - acts[0] not in (0, 1) or shapes.get("step") == ():
        return True
    # Two vectors of one length could also be an episode of single numbers, but episodes are fewer than their steps.
    alike = all(np.shape(dict(leaves(item)).get(plan[key][0], 0)) == obs for item in items[:100])
    return len(obs) == 1 and alike and len(items) > obs[0]


def _follow_on(items: Sequence[Mapping], key: str) -> bool:
    """Whether the batches of observations under a key continue each other, entry by entry."""
    batches = [np.asarray(dict(leaves(item)).get(key, 0)) for item in items[:256]]
    alike = len({batch.shape for batch in batches}) == 1 and batches[0].ndim > 1 and batches[0].dtype.kind == "f"
    return alike and len(batches) >= 32 and time_comes_first(np.stack([batch[:256] for batch in batches]))


def record_steps(items: Sequence[Mapping], source: str, reading: Reading) -> RawRecord:
    """Gathers a list with a dict for each step. A key that a step lacks is an empty cell."""
    rows = [dict(leaves(item)) for item in items]
    keys = list(dict.fromkeys(key for row in rows for key in row))

    def read(key: str) -> Any:
        cells = [row.get(key) for row in rows]
        if not any(cell is None for cell in cells):
            return cells
        if isinstance(next(cell for cell in cells if cell is not None), bool | np.bool_):
            return [bool(cell) for cell in cells]
        return np.fromiter(cells, object, len(cells))

    nested = any(key.startswith(("obs", "state")) and "/" in key for key in keys)
    steps = gather(source, keys, read, reading, table=not nested)
    steps.table = True
    return steps
