"""The raw record that every format gives, and gathering a source's keys or columns into one."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from imitation_oirl.demos.cells import as_numbers
from imitation_oirl.demos.extras import entry_names
from imitation_oirl.demos.names import HINT_FIELDS, Plan, plain_name, plan_fields, shorten
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Layout, is_obs

_ROW_NUMBER = re.compile(r"|index|idx|id|row|unnamed_\d+|index_level_\d+|task_index")


@dataclasses.dataclass
class RawRecord:
    """Rows of steps that are not yet cut into episodes.

    Attributes:
        source: The file or object that they came from, for messages.
        arrays: One array per field, or per ``obs/<key>`` and ``next_obs/<key>`` of Dict observations.
        columns: The source's own names for each array's entries, or its one name for them all.
        table: Whether they are rows of a table, where a final observation needs a row of its own.
        name: Their position or name, if the source has several such parts, so that they need no episode marks.
        key: The source's own id for that part.
        whole: Whether the format makes them exactly one episode, whatever their flags say.
        lengths: Each episode's number of rows, if the user or the source gives them.
        success: One value for each episode, if the source has those and not one for each row.
        masks: Returns the named subsets that the episode with a given id belongs to.
        layout: How the format pairs observations with actions.
        in_place: Whether they are still the source's rows in its order, so that row numbers mean something.
    """

    source: str
    arrays: dict[str, np.ndarray]
    columns: dict[str, list[str]]
    table: bool = False
    name: object = None
    key: int | str | None = None
    whole: bool = False
    lengths: Any = None
    success: np.ndarray | None = None
    masks: Callable[[object], list[str]] | None = None
    layout: Layout = Layout.STEPS
    in_place: bool = True

    def __len__(self) -> int:
        return len(self.arrays["acts"])

    @property
    def obs(self) -> dict[str, np.ndarray]:
        """The observations, or each part of Dict observations."""
        return {key: array for key, array in self.arrays.items() if is_obs(key)}

    @property
    def n_obs(self) -> int:
        """The number of observations, which is larger than that of steps if final ones are among them."""
        return len(next(iter(self.obs.values())))

    @property
    def has_next_obs(self) -> bool:
        """Whether each row holds a whole transition."""
        return self.n_obs == len(self) and all(f"next_{key}" in self.arrays for key in self.obs)

    def label(self, field: str) -> str:
        """Names a field as the source does."""
        return repr(self.columns.get(field, [field])[0])

    def take(self, rows: np.ndarray | slice) -> None:
        """Keeps these rows, in this order."""
        self.arrays = {field: array[rows] for field, array in self.arrays.items()}
        self.in_place = False


def find_fields(source: str, keys: Sequence[str], reading: Reading, *, table: bool = False) -> Plan:
    """Matches keys to fields without reading them, and refuses a source that lacks observations or actions."""
    try:
        plan = plan_fields(keys, reading, table=table)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    is_bare_table = table and not reading.require_actions and not any(map(is_obs, plan))
    if is_bare_table and (unread := _unread(keys, plan)):
        plan = {**plan, "obs": unread}
    has_actions = (
        "acts" in plan or not reading.require_actions or (reading.may_lack_actions and not _unread(keys, plan))
    )
    for field, meaning, found in (("obs", "observations", any(map(is_obs, plan))), ("acts", "actions", has_actions)):
        if not found:
            raise ValueError(
                f"{source}: expected {meaning} under a name such as {field!r} or {meaning!r}; found {shorten(keys)}. "
                f"Say where they are with names={{{field!r}: ...}} (--name {field}=...)."
                + " If there are none, pass require_actions=False (--no-actions)."
                * (field == "acts" and reading.may_lack_actions)
            )
    return plan


def _unread(keys: Sequence[str], plan: Plan) -> list[str]:
    """The keys that a plan leaves out, apart from row numbers."""
    taken = set(planned_keys(plan))
    return [key for key in keys if key not in taken and not _ROW_NUMBER.fullmatch(plain_name(key))]


def planned_keys(plan: Plan) -> list[str]:
    """The source's keys that a plan reads."""
    return list(dict.fromkeys(key for group in plan.values() for key in group))


def gather(
    source: str,
    keys: Sequence[str],
    read: Callable[[str], Any],
    reading: Reading,
    *,
    table: bool = False,
    entries: Mapping[str, list[str]] | None = None,
) -> RawRecord:
    """Reads the keys that hold a field, and no others.

    Args:
        source: The name of the file or object.
        keys: All of its keys or columns.
        read: Returns the values under one key.
        reading: The call's settings.
        table: Whether the keys are the columns of a table.
        entries: The source's names for the entries of those keys that hold a vector at each step.
    """
    steps = RawRecord(source, {}, {}, table)
    for field, group in find_fields(source, keys, reading, table=table).items():
        if field == "obs" and field not in plan_fields(keys, reading, table=table):
            group = [key for key in group if not np.isnan(as_numbers(read(key), field, key, source)[0]).all()] or group
            reading.note(f"No column is named as an observation, so {shorten(group)} were taken for one.")
        try:
            parts, labels = zip(*(as_numbers(read(key), field, key, source) for key in group), strict=True)
        except ValueError:
            if field in HINT_FIELDS and field not in reading.names:  # Some other thing of the same name.
                continue
            raise
        if len(parts) > 1 and len({part.shape[:1] for part in parts}) > 1:
            raise ValueError(f"{source}: {shorten(group)} differ in length, so they cannot be joined into {field}.")
        steps.arrays[field] = parts[0] if len(parts) == 1 else _side_by_side(parts)
        steps.columns[field] = _entry_labels(parts, labels, entries or {})
    _leave_out_text(steps, reading)
    if "acts" not in steps.arrays:
        steps.arrays["acts"] = np.zeros((*next(iter(steps.obs.values())).shape[:1], 0), np.float32)
    return steps


def _side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    flat = [part.reshape(len(part), -1) if part.ndim > 2 else part for part in parts]
    if all(part.ndim == 2 for part in flat):
        return np.hstack(flat)
    # Stacking along the first axis and transposing once is several times faster than writing strided columns.
    return np.ascontiguousarray(np.vstack([part.T for part in flat]).T)


def _entry_labels(parts: Sequence[np.ndarray], labels: Sequence[str], entries: Mapping[str, list[str]]) -> list[str]:
    given = [name for label in labels for name in entries.get(label, ())]
    names = []
    for part, label in zip(parts, labels, strict=True):
        size = math.prod(part.shape[1:])
        if len(entries.get(label, ())) == size > 1:
            names += entries[label] if len(set(given)) == len(given) else [f"{label}.{n}" for n in entries[label]]
        else:
            names += [label] if len(parts) == 1 else entry_names(re.sub(r"^obs(ervations?)?/", "", label), size)
    return names


def _leave_out_text(steps: RawRecord, reading: Reading) -> None:
    """Drops the parts of Dict observations that are text, such as MiniGrid's mission."""
    for field in [field for field, array in steps.arrays.items() if "obs/" in field and array.dtype.kind == "U"]:
        if len(steps.obs) == 1 and is_obs(field):
            raise ValueError(f"{steps.source}: expected numbers in {steps.label(field)}; found text.")
        reading.note(f"{steps.label(field)} holds text, and was left out of the observations.", is_obs(field))
        del steps.arrays[field]
