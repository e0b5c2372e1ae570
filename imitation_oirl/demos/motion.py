"""How observations move from row to row, as evidence of what the rows are."""

import functools
from collections.abc import Iterable

import numpy as np

_MOST_COLUMNS = 64
_SAMPLE = 20_000
_BLOCK = 2**13
# A jump is this many times the usual change, and this many times the changes just before and after it.
_UNUSUAL, _SUDDEN = 3.0, 5.0


def state_table(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Returns (N, C) numbers that stand for N observations: up to 64 of their entries, leaving out images."""
    tables = [part.reshape(len(part), -1)[:, : 0 if part.ndim > 3 else None] for part in parts]
    table = tables[0] if len(tables) == 1 else np.hstack(tables)
    table = table[:, :: table.shape[1] // (_MOST_COLUMNS + 1) + 1]
    return table if table.dtype.kind == "f" else table.astype(np.float32)


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Returns enough of the rows for a statistic, always the same ones."""
    return rows if len(rows) <= _SAMPLE else rows[np.random.default_rng(0).integers(len(rows), size=_SAMPLE)]


class Motion:
    """The changes between consecutive observations. Change ``i`` leads from row ``i`` to row ``i + 1``.

    Args:
        parts: The observations, or each part of Dict observations, with N rows.
        ordinary: (N,) bool, the rows whose change is thought to be one step of the system.
    """

    def __init__(self, parts: Iterable[np.ndarray], ordinary: np.ndarray) -> None:
        self._parts, self._ordinary = parts, ordinary

    @functools.cached_property
    def states(self) -> np.ndarray:
        """(N, C)."""
        return state_table(self._parts)

    @functools.cached_property
    def usual(self) -> np.ndarray:
        """(C,) the change that nine in ten ordinary steps stay within."""
        rows = sample_of(np.flatnonzero(self._ordinary[:-1]))
        return np.quantile(self._change(rows), 0.9, axis=0) if len(rows) else np.full(self.states.shape[1], np.inf)

    def jumping_columns(self, rows: np.ndarray) -> np.ndarray:
        """(R, C) bool, where a change is far larger than usual, and than those on either side."""
        change, around = self._change(rows), np.maximum(self._change(rows - 1), self._change(rows + 1))
        return (change > _UNUSUAL * self.usual) & (change > _SUDDEN * around)

    def jumps(self, rows: np.ndarray) -> np.ndarray:
        """(R,) bool, where any column jumps."""
        return np.asarray(self.jumping_columns(rows).any(axis=1))

    def unusual_rows(self) -> np.ndarray:
        """The ordinary rows that may hold a jump, in a column that moves at most steps."""
        bar, states = np.where(self.usual > 0, _UNUSUAL * self.usual, np.inf), self.states
        bar, found = bar.astype(states.dtype), [np.zeros(0, int)]
        for start in range(0, len(states) - 1, _BLOCK):
            with np.errstate(invalid="ignore", over="ignore"):
                unusual = np.abs(np.diff(states[start : start + _BLOCK + 1], axis=0)) > bar
            found.append(start + np.unique(np.flatnonzero(unusual) // max(len(bar), 1)))
        rows = np.concatenate(found)
        return rows[self._ordinary[rows]]

    def follow_on(self, rows: np.ndarray) -> bool:
        """Whether observations move gradually, and no less so at most of these rows."""
        moving = self.usual > 0
        spread = np.nan_to_num(sample_of(self.states)).std(axis=0)
        if self._ordinary.sum() < 10 or not (self.usual < spread)[moving].any():
            return False
        return bool((self._change(sample_of(rows)) > _UNUSUAL * self.usual).any(axis=1).mean() < 0.5)

    def _change(self, rows: np.ndarray) -> np.ndarray:
        """Rows past either end, and values that are not finite, give 0."""
        before, after = (self.states.take(index, axis=0, mode="clip").astype(float) for index in (rows, rows + 1))
        with np.errstate(invalid="ignore", over="ignore"):
            return np.nan_to_num(np.abs(after - before), posinf=0)
