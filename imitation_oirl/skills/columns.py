"""Turns any kind of observation or action into a few numeric columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_CATEGORIES = 64
_MOST_GRID_CODES = 32
_MOST_COLUMNS = 128
_MOST_PIXELS = 4096
_COMPONENTS = 16
_SAMPLE_ROWS = 512
_BLOCK_ROWS = 1024


class Log(NamedTuple):
    """One episode, or a stretch of one."""

    obs: Mapping[str, np.ndarray]
    """T + 1 rows for each part of the observation."""
    acts: np.ndarray | None
    known: np.ndarray
    """Each step's skill where it is known, else -1, (T,)."""

    @classmethod
    def of(cls, obs: Any, acts: np.ndarray | None = None, known: np.ndarray | None = None) -> Log:
        """From an array of observations, or a dict of them."""
        parts = {f"obs/{key}": part for key, part in obs.items()} if hasattr(obs, "items") else {"obs": obs}
        n_steps = len(next(iter(parts.values()))) - 1
        acts = acts if acts is not None and acts.size else None
        return cls(parts, acts, np.full(n_steps, -1) if known is None else known)

    @property
    def n_steps(self) -> int:
        """T."""
        return len(self.known)

    def unlabelled(self) -> Log:
        """Without its known skills."""
        return self._replace(known=np.full(self.n_steps, -1))

    def cut(self, start: int, stop: int) -> Log:
        """The steps from ``start`` to before ``stop``."""
        obs = {key: part[start : stop + 1] for key, part in self.obs.items()}
        return Log(obs, None if self.acts is None else self.acts[start:stop], self.known[start:stop])


def _cell_kinds(grids: np.ndarray) -> np.ndarray:
    """One number for each cell's codes, (T, cells)."""
    return grids.reshape(len(grids), -1, grids.shape[-1]) @ _MOST_GRID_CODES ** np.arange(grids.shape[-1])


def _counts(grids: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    cells = _cell_kinds(grids)
    return np.stack([(cells == kind).sum(1) for kind in kinds], 1)


def _places(grids: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The two coordinates of each object, which is told by its first code."""
    cells = np.stack([(grids[..., 0] == code).reshape(len(grids), -1).argmax(1) for code in objects], 1)
    return np.stack(np.divmod(cells, grids.shape[2]), 2).reshape(len(grids), -1)


def _read_grid(episodes: Sequence[np.ndarray]) -> tuple[str, np.ndarray]:
    """What to follow in a grid.

    That is the kinds of cell whose number mostly changes for good, as when a key is taken or a door unlocked. Objects
    that move from cell to cell are left out, since a turn is no achievement. If there are no such kinds, it is the
    places of the single objects that move.
    """
    kinds = np.unique(np.concatenate([np.unique(_cell_kinds(grids)) for grids in episodes]))
    moving, single = [], []
    for code in np.unique(kinds % _MOST_GRID_CODES):
        masks = [(grids[..., 0] == code).reshape(len(grids), -1).astype(np.int8) for grids in episodes]
        steps = np.vstack([np.diff(mask, axis=0) for mask in masks])
        if ((steps > 0).any(1) & (steps < 0).any(1)).any():
            moving.append(code)
            single += [code] * all((mask.sum(1) == 1).all() for mask in masks)
    kinds = kinds[~np.isin(kinds % _MOST_GRID_CODES, moving)]
    if 0 < len(kinds) <= _MOST_COLUMNS:
        changes = [np.diff(_counts(grids, kinds)[:-1], axis=0) for grids in episodes]
        lasting = 2 * sum(abs(steps.sum(0)) for steps in changes) > sum(abs(steps).sum(0) for steps in changes)
        if np.any(lasting):
            return "grid", kinds[lasting]
    return "places", np.array(single, int)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """The columns of one array.

    Attributes:
        key: ``obs``, ``obs/<key>`` or ``acts``.
        kind: ``"numbers"`` are kept, ``"categories"`` become one-hot, a ``"grid"`` gives counts of its cells or
            the ``"places"`` of its objects, and a ``"wide"`` array, such as an image, its principal components.
        shape: Of one step.
        picked: The categories, the kinds of cell, the objects, or the entries of a wide array that are read.
        basis: The components of a wide array, (entries, components).
    """

    key: str
    kind: str
    shape: np.ndarray
    picked: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(cls, key: str, episodes: Sequence[np.ndarray]) -> Encoder:
        """Chooses by the arrays' shape, type and values."""
        first, nothing = episodes[0], np.zeros(0, int)
        shape, whole = np.array(first.shape[1:], int), first.dtype.kind in "iu"
        if whole and shape.prod() == 1:
            categories = np.unique(np.concatenate(episodes))
            if len(categories) <= _MOST_CATEGORIES:
                return cls(key, "categories", shape, categories, nothing)
        coded = whole and len(shape) == 3 and shape[-1] <= 4
        if coded and all(part.min() >= 0 and part.max() < _MOST_GRID_CODES for part in episodes):
            kind, picked = _read_grid(episodes)
            if len(picked):
                return cls(key, kind, shape, picked, nothing)
        if shape.prod() <= _MOST_COLUMNS:
            return cls(key, "numbers", shape, nothing, nothing)
        every = 1 + sum(map(len, episodes)) // _SAMPLE_ROWS
        rows = np.concatenate([part[index % every :: every] for index, part in enumerate(episodes)])
        rows = rows.reshape(len(rows), -1)
        varying = np.flatnonzero(rows.max(0) > rows.min(0))
        picked = varying[:: 1 + len(varying) // _MOST_PIXELS]
        rows = rows[:, picked] - rows[:, picked].mean(0)
        scale = 1 if whole else rows.std(0)  # Pixels share a unit.
        rows /= scale
        variances, mixes = np.linalg.eigh(rows @ rows.T)
        basis = (rows / scale).T @ mixes[:, variances > 1e-6 * variances[-1]][:, ::-1][:, :_COMPONENTS]
        return cls(key, "wide", shape, picked, basis)

    def __call__(self, array: np.ndarray) -> np.ndarray:
        """(rows, columns), in double precision."""
        rows = array.reshape(len(array), -1)
        if self.kind == "numbers":
            return rows.astype(float)
        if self.kind == "categories":
            return (rows == self.picked).astype(float)
        starts = range(0, len(rows), _BLOCK_ROWS)
        if self.kind in ("grid", "places"):
            read = _counts if self.kind == "grid" else _places
            return np.vstack([read(array[row : row + _BLOCK_ROWS], self.picked) for row in starts]).astype(float)
        return np.vstack([rows[row : row + _BLOCK_ROWS, self.picked] @ self.basis for row in starts])

    def names(self, own: Sequence[str] | None = None) -> list[str]:
        """A name for each column. ``own`` are the source's names, if it has any."""
        if self.kind == "categories":
            return [f"{own[0] if own else self.key} = {category}" for category in self.picked]
        if self.kind == "grid":
            codes = self.picked[:, None] // _MOST_GRID_CODES ** np.arange(self.shape[-1]) % _MOST_GRID_CODES
            return [f"cells {tuple(code)}" for code in codes.tolist()]
        if self.kind == "places":
            return [f"object {code} {axis}" for code in self.picked for axis in "xy"]
        if self.kind == "wide":
            return [f"{self.key} component {index}" for index in range(self.basis.shape[1])]
        width = int(self.shape.prod())
        return list(own) if own and len(own) == width else [f"{self.key}[{index}]" for index in range(width)]


def fit_encoders(logs: Sequence[Log]) -> list[Encoder]:
    """One encoder for each part of the observation, and then one for the actions, if they are of use."""
    encoders = [Encoder.fit(key, [log.obs[key] for log in logs]) for key in logs[0].obs]
    actions = [log.acts for log in logs if log.acts is not None]
    # In a grid every skill presses the same few keys, and what tells them apart is what has been achieved.
    if len(actions) == len(logs) and all(encoder.kind != "grid" for encoder in encoders):
        encoders.append(Encoder.fit("acts", actions))
    return encoders


def encode(encoders: Sequence[Encoder], log: Log) -> tuple[np.ndarray, np.ndarray]:
    """The columns of the observations, (T + 1, n), and of the actions, (T, m)."""
    states = np.hstack([encoder(log.obs[encoder.key]) for encoder in encoders if encoder.key != "acts"])
    if encoders[-1].key != "acts" or log.acts is None:
        return states, np.zeros((log.n_steps, 0))
    return states, encoders[-1](log.acts)
