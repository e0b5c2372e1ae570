"""Turning the values under one key, which may be text or nested, into an array of numbers."""

import contextlib
import re
import unicodedata
from typing import Any

import numpy as np

from imitation_oirl.demos.labels import read_labels
from imitation_oirl.demos.names import VECTOR_FIELDS

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": np.nan, "none": np.nan, "<na>": np.nan}


def as_numbers(values: Any, field: str, key: str, source: str) -> tuple[np.ndarray, str]:
    """Returns the values as numbers, and a name for their column. Ids, labels and keys of text stay text.

    Stray text among observations, actions or rewards becomes NaN and is quoted in that name, so that the later check
    for NaN can report it with its episode and step.
    """
    try:
        array = np.asarray(values)
        if field == "options":
            return read_labels(array), key
        if array.dtype.kind in "biuf" or field in ("episode", "env"):
            return array, key
        if field == "time" and (clock := _seconds(array)) is not None:
            return clock, key
        cells = array.ravel().tolist()
        sample: Any = next((cell for cell in cells if not _is_empty(cell)), None)
        if isinstance(sample, str) and re.match(r"\s*(\[|\(.*,)", sample):  # A printed list or tuple.
            cells = [None if _is_empty(cell) else re.findall(r"[^][(),\s]+", str(cell)) for cell in cells]
            sample = next(cell for cell in cells if cell is not None)
        if isinstance(sample, list | tuple | np.ndarray) and (shape := np.shape(sample)):
            blank = np.full(shape, np.nan)
            return as_numbers(np.array([blank if _is_empty(cell) else cell for cell in cells]), field, key, source)
    except ValueError as error:
        raise ValueError(
            f"{source}: the entries of {key!r} differ in shape, or some are empty. Expected one entry per step; "
            "pass separate episodes as a list with one dict each."
        ) from error
    numbers = [_number(cell) for cell in cells]
    if None in numbers:
        row = numbers.index(None)
        text = repr(str(cells[row])[:40])
        if "obs/" in field and row == 0:
            return np.zeros(len(cells), str), key
        if field.partition("/")[0] not in (*VECTOR_FIELDS, "rews"):
            raise ValueError(
                f"{source}, data row {row + 1}, column {key!r}: expected a number, found {text}. "
                f"Remove the row if it holds units or notes, or ignore the column with names={{{field!r}: None}}."
            )
        key = f"{key} (which holds the text {text})"
    return np.array(numbers, dtype=float).reshape(array.shape), key


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)


def _number(cell: Any) -> float | None:
    with contextlib.suppress(ValueError, TypeError):
        return float(cell)
    text = unicodedata.normalize("NFKC", str(cell)).replace("\N{MINUS SIGN}", "-").strip().casefold()
    with contextlib.suppress(ValueError):
        return float(text)
    return _WORDS.get(text)


def _seconds(array: np.ndarray) -> np.ndarray | None:
    """Reads dates, or ISO 8601 text, as seconds from the first."""
    with contextlib.suppress(ValueError, TypeError, IndexError):
        if array.dtype.kind not in "mM":
            if not re.match(r"\d{4}-\d\d-\d\d", str(array.flat[0])):
                return None
            array = np.array([re.sub(r"Z$|\+00:00$", "", str(cell)) for cell in array], "datetime64[us]")
        return (array - array[0]) / np.timedelta64(1, "s")
    return None
