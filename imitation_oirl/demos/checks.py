"""Checking episodes against the environment's spaces, and giving their arrays the spaces' shapes and dtypes."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from imitation_oirl.demos.environment import TEXT_ADVICE
from imitation_oirl.demos.names import shorten
from imitation_oirl.demos.records import Episode, is_obs

# How far a value may lie from the middle of its bounds, in half-widths, before it is refused. Actions get more room
# because a Gaussian policy's samples are often recorded before they are clipped.
OBS_REACH = 5.0
ACTION_REACH = 20.0
_QUIET_REACH = 1.1
_BLOCK_SIZE = 2**18


def conform(episodes: list[Episode], env_spaces: dict[str, spaces.Space]) -> list[str]:
    """Checks every array, and replaces those that need another shape, dtype or clipping.

    Args:
        episodes: Changed in place; the arrays that they came with are never written to.
        env_spaces: From ``raw_spaces``. If empty, episodes only need to be finite and agree with the first.

    Returns:
        A sentence for each array that strays past its bounds.
    """
    first = episodes[0].arrays
    unknown: dict[str, spaces.Space | None] = {key: None for key in first if is_obs(key) or key == "acts"}
    wanted = env_spaces or unknown
    obs_keys = {key for key in wanted if is_obs(key)}
    for episode in episodes:
        found = set(filter(is_obs, episode.arrays))
        if not obs_keys <= found:
            raise ValueError(_describe_keys(episode, obs_keys, found, wanted.get("obs")))
        for key in found - obs_keys:
            del episode.arrays[key]
    labels = spaces.Box(-1, np.iinfo(np.int32).max, (), np.int64)
    strays = []
    for key, space in {**wanted, "rews": None, "options": labels}.items():
        if having := [episode for episode in episodes if key in episode.arrays]:
            shape = having[0].arrays[key].shape[1:] if space is None else space.shape or ()
            for episode in having:
                _decode_one_hot(episode, key, space)
                _reshape(episode, key, shape, "the first episode's" if space is None else "the environment's")
            strays.append(_conform_values(having, key, space))
    return list(filter(None, strays))


def _describe_keys(episode: Episode, wanted: set[str], found: set[str], vector: spaces.Space | None) -> str:
    own = {key: episode.columns.get(key, [key])[0] for key in sorted(found)}
    parts = ", ".join(f"{name!r} {episode.arrays[key].shape[1:]}" for key, name in list(own.items())[:30])
    if wanted != {"obs"}:
        keys = shorten(sorted(key.removeprefix("obs/") for key in wanted))
        return f"{episode}: expected Dict observations with the keys {keys}; found {parts}."
    shape = "" if vector is None else f" of shape {vector.shape}"
    kind = "Tuple" if any("/_index_" in key for key in found) else "Dict"
    return (
        f"{episode}: expected one array{shape} as the observation; found a {kind} of "
        f"{parts}. Choose one, or list those to join in order, with names={{'obs': [...]}} (--name obs=...)."
    )


def _decode_one_hot(episode: Episode, key: str, space: spaces.Space | None) -> None:
    array = episode.arrays[key]
    if not isinstance(space, spaces.Discrete) or space.n == 1 or array.shape[1:] != (space.n,):
        return
    if ((array == 1).sum(axis=1) == 1).all() and np.count_nonzero(array) == len(array):
        episode.arrays[key] = array.argmax(axis=1) + space.start


def _reshape(episode: Episode, key: str, shape: tuple[int, ...], owner: str) -> None:
    array = episode.arrays[key]
    if array.dtype.kind not in "biuf":
        advice = TEXT_ADVICE if key.startswith("obs/") else ""
        raise ValueError(f"{episode}: expected numbers in {key}; found dtype {array.dtype}. {advice}".strip())
    found = array.shape[1:]
    if found == shape:
        return
    sizes = [size for size in found if size != 1]
    if len(shape) == 3 and found == (shape[2], shape[0], shape[1]):  # Recorded through VecTransposeImage.
        episode.arrays[key] = array.transpose(0, 2, 3, 1)
    elif sizes in ([size for size in shape if size != 1], [np.prod(shape)]):
        episode.arrays[key] = array.reshape(len(array), *shape)
    else:
        columns = f" in {', '.join(episode.columns[key][:30])}" if key in episode.columns else ""
        raise ValueError(f"{episode}: expected {key} of {owner} shape {shape} at each step; found {found}{columns}.")


def _bounds(space: spaces.Space | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the space's inclusive bounds, infinite where there are none."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.asarray(space.start), np.asarray(space.start + count - 1)
    return (np.array(-np.inf), np.array(np.inf)) if space is None else (np.array(0), np.array(1))


def _conform_values(episodes: list[Episode], key: str, space: spaces.Space | None) -> str | None:
    dtype = None if space is None else space.dtype
    whole = dtype is not None and dtype.kind != "f"
    low, high = _bounds(space)
    largest = np.finfo(float if whole or dtype is None else dtype).max
    finite_low, finite_high = (low, high) if whole else (np.maximum(low, -largest), np.minimum(high, largest))
    warning = None
    for group in _blocks(episodes, key):
        block = group[0].arrays[key] if len(group) == 1 else np.concatenate([e.arrays[key] for e in group])
        fits = (block >= finite_low) & (block <= finite_high)
        if whole and block.dtype.kind == "f":
            fits &= block == np.round(block)
        if fits.all():
            continue
        if (wrong := ~(np.abs(block) <= largest)).any():
            raise ValueError(_describe(group, key, block, wrong, "a finite number"))
        if whole:
            numbering = " Are they numbered from 1?" if (block >= low + 1).all() and (block <= high + 1).all() else ""
            raise ValueError(_describe(group, key, block, ~fits, "a whole number", (low, high)) + numbering)
        with np.errstate(invalid="ignore"):  # Unbounded columns give NaN, which compares as False.
            half = np.maximum((high.astype(float) - low) / 2, 1e-6)
            reach = np.abs(block - (low + half)) / half
        if (wrong := reach > (ACTION_REACH if key == "acts" else OBS_REACH)).any():
            advice = " Check the units, the order of the columns and the environment."
            raise ValueError(_describe(group, key, block, wrong, "a value", (low, high)) + advice)
        if warning is None and (wrong := reach > _QUIET_REACH).any():
            warning = _describe(group, key, block, wrong, "a value", (low, high))
        if key == "acts":
            for episode in group:
                episode.arrays[key] = np.clip(episode.arrays[key], low, high)
    for episode in episodes:
        array = episode.arrays[key]
        if key == "rews" and array.dtype.kind != "f":
            episode.arrays[key] = array.astype(float)
        elif dtype is not None:
            episode.arrays[key] = array.astype(dtype, copy=False)
    outcome = "clipped, as SB3 clips them before each step" if key == "acts" else "kept"
    return warning and f"{warning} Such values are {outcome}."


def _blocks(episodes: list[Episode], key: str) -> Iterator[list[Episode]]:
    """Groups short episodes, so that a great many of them cost few NumPy calls."""
    start = size = 0
    for stop, episode in enumerate(episodes, start=1):
        size += episode.arrays[key].size
        if size >= _BLOCK_SIZE or stop == len(episodes):
            yield episodes[start:stop]
            start, size = stop, 0


def _describe(
    group: list[Episode],
    key: str,
    block: np.ndarray,
    wrong: np.ndarray,
    expected: str,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
) -> str:
    """Names the episode, step, column and value of the first wrong entry of a block."""
    width = block[0].size
    step, column = divmod(int(wrong.argmax()), width)
    value = float(block[step].flat[column])
    for episode in group:
        if step < len(episode.arrays[key]):
            break
        step -= len(episode.arrays[key])
    names = episode.columns.get(key, [key])
    name = names[column] if len(names) == width else f"{'+'.join(names)}[{column}]"
    if bounds is not None:
        low, high = (float(np.broadcast_to(bound, block.shape[1:]).flat[column]) for bound in bounds)
        expected += f" from {low:g} to {high:g}"
    found = "NaN or an empty cell" if np.isnan(value) else f"{value:g}"
    return f"{episode}, step {step}, column {name}: expected {expected}; found {found}."
