"""Finding the readings that tell the time. They give the demonstrations away, and no policy can change them."""

from collections.abc import Sequence

import torch as th

_EXACT, _TICK = 1e-4, 0.1
"""In shares of a reading's range, and of its mean step."""
_MOST, _NEARLY_ALL, _MOST_CHECKED = 0.8, 0.95, 256


def find_clocks(episodes: Sequence[th.Tensor], aimless: th.Tensor | None, moves: th.Tensor | None) -> th.Tensor:
    """Which readings keep changing, and do so in the same way in all episodes whatever is done, (D,).

    Args:
        episodes: Demonstrated readings, each (T + 1, D).
        aimless: Those of an untrained policy, (M, D). Until there are any, demonstrations that are all alike show no
            clock.
        moves: The change that led to each of those.
    """
    longest = max(episodes, key=len)
    low, high = longest.aminmax(dim=0)
    span = high - low
    alike = th.stack([(x - longest[: len(x)]).abs().amax(0) for x in episodes]).amax(0) <= _EXACT * span
    clocks = alike & ((longest.diff(dim=0).abs() > _TICK * span / len(longest)).float().mean(0) > _MOST)
    if aimless is None or moves is None:
        return clocks & ~alike.all()
    steps = th.stack([aimless - moves, aimless], 1)[:_MOST_CHECKED]
    for column in clocks.nonzero()[:, 0]:
        same = (steps[:, None, :, column] - longest[:, column].unfold(0, 2, 1)).abs() <= _EXACT * span[column]
        # Only steps from a demonstrated value can be checked, since its episodes may be longer.
        clocks[column] = same.all(2).any(1).sum() > _NEARLY_ALL * same[:, :, 0].any(1).sum()
    return clocks
