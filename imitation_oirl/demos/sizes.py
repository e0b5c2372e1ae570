"""Making sure that the fields of some rows agree in size."""

import numpy as np

from imitation_oirl.demos.flags import END_FLAGS
from imitation_oirl.demos.names import HINT_FIELDS
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import is_obs
from imitation_oirl.demos.steps import RawRecord


def take_lengths(steps: RawRecord, reading: Reading) -> None:
    """Sets ``steps.lengths`` from the user's word, or else from the source's own list of lengths or of ends."""
    arrays = steps.arrays
    shape = arrays["acts"].shape
    if not shape or not shape[0]:
        raise ValueError(f"{steps.source}: expected a row of actions for each step; found no steps.")
    ends, lengths = arrays.pop("ends", None), arrays.pop("lengths", None)
    if ends is not None and ends.shape[:1] == shape[:1] and np.isin(ends, (0, 1)).all():  # Flags, not row numbers.
        arrays.setdefault("dones", ends)
    elif ends is not None:
        lengths = np.diff(ends.ravel().astype(np.int64), prepend=0)
    elif lengths is not None and "lengths" not in reading.names:  # It may be some other thing of the same name.
        whole = lengths.ndim == 1 and not (lengths % 1).any() and not steps.table
        lengths = lengths.astype(int) if whole and (lengths.sum() == shape[0] or _pads(lengths, shape)) else None
    steps.lengths = next((given for given in (steps.lengths, reading.lengths, lengths) if given is not None), None)


def _pads(lengths: np.ndarray, shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and len(lengths) == shape[0] and 1 < lengths.max() <= shape[1]


def check_sizes(steps: RawRecord, reading: Reading) -> None:
    """Makes sure that every field has a row per step, and that the one-number fields are flat."""
    arrays, n_steps = steps.arrays, len(steps)
    obs_rows = next(iter(steps.obs.values())).shape[:1] or (n_steps,)
    for field, array in list(arrays.items()):
        if field == "success" and not (np.isin(array, (0, 1)) | np.isnan(array)).all():
            if field in reading.names:
                raise ValueError(f"{steps.source}: expected true, false, 1 or 0 in {steps.label(field)}.")
            del arrays[field]  # A rate or a score.
        elif field in END_FLAGS and not array.ndim:  # One flag for the whole episode.
            arrays[field] = np.append(np.zeros(n_steps - 1), array)
        elif field == "episode" and not array.ndim:
            arrays[field] = np.full(n_steps, array)
        elif is_obs(field) or field.startswith(("next_obs", "acts")):
            rows = obs_rows if is_obs(field) else (n_steps,)
            shape = arrays.get(field.removeprefix("next_"), array).shape[1:]
            if array.shape != rows + shape:
                raise ValueError(f"{steps.source}: {steps.label(field)} has shape {array.shape}, not {rows + shape}.")
        elif array.shape in ((n_steps,), (n_steps, 1)):
            arrays[field] = array.reshape(n_steps)
        elif field == "success":  # One for each episode, or one for each observation of a single episode.
            values = arrays.pop(field).ravel()
            steps.success = values[-1:] if len(values) == n_steps + 1 else values
        elif field in HINT_FIELDS and field not in reading.names:
            del arrays[field]
        else:
            raise ValueError(
                f"{steps.source}: expected one value in {steps.label(field)} for each of the {n_steps:,} rows of "
                f"actions; found shape {array.shape}. Pass separate episodes as a list with one dict each, or "
                f"ignore the key with names={{{field!r}: None}}."
            )
