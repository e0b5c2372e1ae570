"""Aggregates per-seed rows into estimates with bootstrap intervals, and those into a table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from imitation_oirl.bench.runner import Row

_RESAMPLES = 5000


class Estimate(NamedTuple):
    """A statistic over seeds, with its 95% percentile bootstrap interval."""

    value: float
    low: float
    high: float
    n_seeds: int

    def __str__(self) -> str:
        interval = f" [{self.low:.3f}, {self.high:.3f}]" if self.n_seeds > 1 else ""
        return f"{self.value:.3f}{interval}"


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter (rounded down)."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": interquartile_mean,
    "mean": lambda scores: scores.mean(-1),
}


def estimate(scores: Sequence[float], statistic: str) -> Estimate:
    """The "iqm" or "mean" of scores. The same scores, in any order, always give the same interval."""
    values, reduce = np.sort(scores), STATISTICS[statistic]
    low, high = np.percentile(reduce(np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))), [2.5, 97.5])
    return Estimate(float(reduce(values)), float(low), float(high), len(values))


def summarise(rows: Sequence[Row], statistic: str) -> dict[tuple[str, str], Estimate]:
    """An estimate for each (task, method), in order of first appearance."""
    scores = defaultdict(list)
    for row in rows:
        scores[row["task"], row["method"]].append(row["score"])
    return {key: estimate(values, statistic) for key, values in scores.items()}


def table(rows: Sequence[Row], statistic: str) -> str:
    """A Markdown table of tasks by methods. A cell with fewer seeds than the fullest says how many it has."""
    estimates = summarise(rows, statistic)
    tasks, methods = (list(dict.fromkeys(names)) for names in zip(*estimates, strict=True))
    most = max(entry.n_seeds for entry in estimates.values())
    cells = {key: f"{entry}" + f" (n={entry.n_seeds})" * (entry.n_seeds < most) for key, entry in estimates.items()}
    lines = [["task", *methods], ["---"] * (len(methods) + 1)]
    lines += [[task, *(cells.get((task, method), "") for method in methods)] for task in tasks]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    body = "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)
    return f"Score: {statistic} over seeds (n={most}) [95% bootstrap interval]\n\n{body}"
