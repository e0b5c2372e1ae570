"""Finding the demonstrations that failed, by how they end."""

from collections.abc import Sequence

import numpy as np
import torch as th

from imitation_oirl.algorithms.stages.fit import correlations

_MAJORITY, _HARMLESS, _MISSED = 0.55, 0.1, 0.25
_AS_NEAR, _FAR = 0.07, 0.5
"""In shares of the way that a term usually comes."""
_RELATED, _CUED, _MOST_PAIRED = 0.15, 0.9, 256


def _misses(ends: th.Tensor, earlier: th.Tensor, ranges: th.Tensor, widest: th.Tensor | float) -> th.Tensor:
    """Which of E episodes end far from the value that a majority brings each of P terms to, (E, P).

    All do in a term that no majority achieves.

    Args:
        ends: The terms at the episodes' ends, (E, P).
        earlier: The same at some times in their first halves, (E, times, P).
        ranges: Those of each term's readings, (P,). A far shorter way is no achievement.
        widest: The most by which the majority's ends may differ, (P,).
    """
    ordered, count = ends.sort(0).values, int(np.ceil(_MAJORITY * len(ends)))
    width, first = (ordered[count - 1 :] - ordered[: len(ends) - count + 1]).min(0)
    center = ordered.gather(0, first[None])[0] + width / 2
    way = (earlier - center).abs().median(0).values.amax(0)
    is_achieved = (width / 2 < _AS_NEAR * way) & (width < widest) & (way > _AS_NEAR * ranges)
    return ((ends - center).abs() > _FAR * way) | ~is_achieved


def find_strays(episodes: Sequence[th.Tensor], has_goals: bool) -> np.ndarray:
    """Which episodes of readings (T + 1, D) miss something that the majority achieves, (E,).

    A stray misses over a quarter of the achieved readings. Each is judged by the term that the most episodes achieve,
    among itself and its differences from readings that it ends together with. So going to a rarer goal is no failure
    where that goal is observed, or where the start shows a cue. Readings with only two values, such as contacts,
    flicker: they count only where no other is achieved. Up to a tenth of strays are not marked, since the fits rest on
    quantiles.
    """
    states = th.cat(list(episodes))
    if not states.numel() or min(map(len, episodes)) < 2:
        return np.zeros(len(episodes), bool)
    low, high = states.aminmax(dim=0)
    is_flag, ranges = ((states == low) | (states == high)).all(0), high - low
    earlier = th.stack([x[np.linspace(min(1, len(x) - 2), (len(x) - 1) // 2, 4).astype(int)] for x in episodes])
    if has_goals:  # A crash stops a lander as dead as a landing does, so measurements count from just before.
        ends = th.stack([x[-1].where(is_flag | (x == x.round()).all(0), x[-2]) for x in episodes])
    else:
        ends = th.stack([x[-1 - len(x) // 20 :].median(0).values for x in episodes])
    missed, measured = _misses(ends, earlier, ranges, th.inf), (~is_flag).nonzero()[:_MOST_PAIRED, 0]
    spreads = ends.quantile(0.9, 0) - ends.quantile(0.1, 0)
    for column in measured:
        late, early = (x[..., [column]] - x[..., measured] for x in (ends, earlier))
        limits = ranges[measured].maximum(ranges[column]), _RELATED * spreads[measured].minimum(spreads[column])
        options = th.cat([missed[:, [column]], _misses(late, early, *limits)], 1)
        missed[:, column] = options[:, options.sum(0).argmin()]
    achieved = ~missed.all(0)
    strays = missed[:, achieved & (~is_flag if (achieved & ~is_flag).any() else True)].float().mean(1) > _MISSED
    is_cued = correlations(th.stack([x[0] for x in episodes]), strays[:, None].float()).abs().max() > _CUED
    return strays.numpy() & bool(not is_cued and _HARMLESS < strays.float().mean() <= 1 - _MAJORITY)
