"""Choosing episodes by success, by a named mask or by position."""

import re
from collections.abc import Sequence

import numpy as np

from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode

Selection = str | slice | Sequence[str] | Sequence[int] | Sequence[bool] | np.ndarray


def choose(episodes: list[Episode], select: Selection | None, reading: Reading) -> list[Episode]:
    """Returns the episodes that ``select`` asks for, in the source's order."""
    if select is None:
        n_failed = sum(episode.origin.success is False and not episode.origin.notes for episode in episodes)
        reading.note(
            "The source marks {n} as failed. select='successful' (--select) leaves such episodes out.", n_failed
        )
        return episodes
    several = isinstance(select, list | tuple) and select and all(isinstance(part, str) for part in select)
    keep = np.all([_matches(episodes, part) for part in (select if several else [select])], axis=0)  # type: ignore[union-attr]
    if not keep.any():
        raise ValueError(f"{episodes[0].source}: none of the {len(episodes):,} episodes matches select={select!r}.")
    how = repr(select) if several or isinstance(select, str) else "position"
    reading.note(f"{keep.sum():,} of {{n}} were selected, by {how}.", len(episodes))
    return [episode for episode, kept in zip(episodes, keep, strict=True) if kept]


def _matches(episodes: list[Episode], select: object) -> np.ndarray:
    source, keep = episodes[0].source, np.zeros(len(episodes), bool)
    if isinstance(select, str) and (bounds := re.fullmatch(r"(-?\d+)?:(-?\d+)?", select)):
        select = slice(*(bound and int(bound) for bound in bounds.groups()))
    if isinstance(select, slice):
        keep[select] = True
        return keep
    if isinstance(select, str):
        masks = sorted({mask for episode in episodes for mask in episode.masks})
        if select in masks:
            return np.array([select in episode.masks for episode in episodes])
        if select not in ("successful", "failed"):
            raise ValueError(
                f"{source}: select must be 'successful', 'failed', a range such as '0:10', a list of "
                f"positions, or one of the source's masks, {masks}; found {select!r}."
            )
        if unknown := [episode for episode in episodes if episode.origin.success is None]:
            raise ValueError(
                f"{unknown[0]}: nothing says whether it succeeded. Name the key with names={{'success': ...}}."
            )
        return np.array([episode.origin.success is (select == "successful") for episode in episodes])
    index = np.asarray(select)
    if index.dtype == bool and index.shape == keep.shape:
        return index
    if index.ndim != 1 or index.dtype.kind not in "iu" or not ((index >= -len(keep)) & (index < len(keep))).all():
        raise ValueError(
            f"{source}: select must list positions from 0 to {len(keep) - 1}, or hold a flag for each of the "
            f"{len(keep):,} episodes; found {select!r}."
        )
    keep[index] = True
    return keep
