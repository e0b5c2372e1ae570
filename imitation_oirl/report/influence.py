"""Which of its inputs a reward depends on, and how."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from matplotlib.axes import Axes
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from imitation_oirl.report.rewards import option_rewards
from imitation_oirl.report.style import EXPERT, INK, add_color_bar, option_color
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.steps import Steps
from sb3_options import batches
from sb3_options.layers import is_symbolic_grid

_MOST_INPUTS = 400
_PATCHES = 7
_RESPONSE_POINTS = 25


class Input(NamedTuple):
    """A part of what a reward is given."""

    name: str
    key: str | None
    """Its key in Dict observations."""
    where: tuple[Any, ...] | None
    """Its index in one observation, or None for the action."""
    is_number: bool = False
    """Whether it is one continuous number."""

    def array(self, obs: Any) -> np.ndarray:
        """The array that holds it in a batch of observations."""
        return obs if self.key is None else obs[self.key]

    def values(self, obs: Any) -> np.ndarray:
        """Its values in a batch of observations, as a view."""
        return self.array(obs)[(slice(None), *(self.where or ()))]


def parts_of(space: spaces.Space) -> dict[Any, Any]:
    """A Dict space's parts by key, or any other space under the key None."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def picture_keys(space: spaces.Space) -> list[str | None]:
    """The keys of the images and grids in an observation space, as ``parts_of`` names them."""
    return [key for key, part in parts_of(space).items() if is_image_space(part) or is_symbolic_grid(part)]


def reward_inputs(reward: ExportedReward) -> list[Input]:
    """What a reward sees: each number, each whole picture, and perhaps the action. Over 400 numbers come in runs."""
    inputs, space = [], reward.observation_space
    for key, part in parts_of(space).items():
        name, size = "obs" if key is None else key, math.prod(part.shape)
        if key is not None and reward.spec.columns and key not in reward.spec.columns:
            continue
        if reward.spec.columns and key is None:
            inputs += [Input(reward.entry_names()[column], key, (column,), True) for column in reward.spec.columns]
        elif key in picture_keys(space) or not part.shape:
            inputs.append(Input(name, key, ()))
        elif size > _MOST_INPUTS:
            inputs += [Input(f"{name}[{x.start}:{x.stop}]", key, (x,)) for x in _cuts(part.shape[0], _MOST_INPUTS // 4)]
        else:
            is_number = isinstance(part, spaces.Box)
            indices = list(np.ndindex(part.shape))
            names = (
                reward.entry_names(key) if is_number and reward.column_names else [f"{name}{list(x)}" for x in indices]
            )
            inputs += [Input(own, key, index, is_number) for own, index in zip(names, indices, strict=True)]
    return inputs + [Input("action", None, None)] * reward.uses_actions


def _cuts(size: int, most: int) -> list[slice]:
    edges = np.linspace(0, size, min(size, most) + 1).astype(int).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _running_copy(steps: Steps) -> Steps:
    """Steps that may be overwritten, without their terminations, whose lump sums would drown all else."""
    obs, next_obs = (batches.map_obs(np.array, field) for field in (steps.obs, steps.next_obs))
    return Steps(obs, steps.acts, next_obs, np.zeros_like(steps.terminated))


def input_influence(reward: ExportedReward, steps: Steps, inputs: Sequence[Input], seed: int = 0) -> np.ndarray:
    """How far the reward moves, on average, when one input takes its values from another of the steps.

    The state and the next state take theirs from the same step, so the input still moves as it really does.

    Returns:
        A row per input, with ``option_rewards``' 1 + K columns.
    """
    steps = _running_copy(steps)
    donors = steps.take(np.random.default_rng(seed).permutation(len(steps.acts)))
    before, changes = option_rewards(reward, steps), []
    for part in inputs:
        changed = _running_copy(steps)
        if part.where is None:
            changed = changed._replace(acts=donors.acts)
        else:
            part.values(changed.obs)[:] = part.values(donors.obs)
            part.values(changed.next_obs)[:] = part.values(donors.next_obs)
        changes.append(np.abs(option_rewards(reward, changed) - before).mean(0))
    return np.array(changes)


def plot_influence(axes: Axes, inputs: Sequence[Input], influence: np.ndarray, most: int = 8) -> None:
    """Bars for the inputs with the highest ``input_influence``, and a dot for each option's own reward."""
    top = np.argsort(-influence[:, 0], kind="stable")[:most]
    rows, n_options = np.arange(len(top)), influence.shape[1] - 1
    axes.barh(rows, influence[top, 0], 0.7, color="#cfd5dc")
    for option in range(n_options) if n_options > 1 else ():
        offset = 0.44 * (option / (n_options - 1) - 0.5)
        axes.plot(influence[top, 1 + option], rows + offset, "o", color=option_color(option), ms=4, clip_on=False)
    axes.set_yticks(rows, [_shortened(inputs[index].name) for index in top], parse_math=False)
    axes.set(xlabel="Mean change in the reward", xlim=(0, None), ylim=(len(top) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)


def _shortened(name: str) -> str:
    return name if len(name) <= 22 else f"{name[:10]}…{name[-11:]}"


def input_response(reward: ExportedReward, steps: Steps, part: Input) -> tuple[np.ndarray, np.ndarray]:
    """Sets an input that ``is_number`` to 25 values over its range, in all of the steps.

    It still changes from state to next state by as much as it did.

    Returns:
        The values, and at each the mean of ``option_rewards``, (25, 1 + K).
    """
    changed, now = _running_copy(steps), part.values(steps.obs)
    low, high = np.percentile(now, [1, 99])
    values, means = np.linspace(low, high, _RESPONSE_POINTS), []
    for value in values:
        part.values(changed.obs)[:] = value
        part.values(changed.next_obs)[:] = value + part.values(steps.next_obs) - now
        means.append(option_rewards(reward, changed).mean(0))
    return values, np.array(means)


def plot_response(axes: Axes, part: Input, response: tuple[np.ndarray, np.ndarray], shown: Steps | None = None) -> None:
    """An ``input_response``, with a line for each option. The middle 90% of the ``shown`` steps' values is shaded."""
    values, (exported, *by_option) = response[0], response[1].T
    for option, curve in enumerate(by_option) if len(by_option) > 1 else ():
        axes.plot(values, curve, color=option_color(option), lw=1)
    axes.plot(values, exported, color=INK, lw=2)
    if shown is not None:
        axes.axvspan(*np.percentile(part.values(shown.obs), [5, 95]), color=EXPERT, alpha=0.1, lw=0)
    axes.set_xlabel(_shortened(part.name), parse_math=False)
    axes.set_ylabel("Reward per step")


def _picture_axes(space: Any) -> tuple[int, int, int]:
    """The axes of a picture's rows, columns and channels."""
    if is_symbolic_grid(space):
        return 1, 0, 2
    return (1, 2, 0) if is_image_space_channels_first(space) else (0, 1, 2)


def patch_influence(reward: ExportedReward, steps: Steps, key: str | None = None) -> np.ndarray:
    """``input_influence`` of up to 7 x 7 patches of an image or a grid, as (rows, columns, 1 + K)."""
    space = parts_of(reward.observation_space)[key]
    order = _picture_axes(space)
    rows, columns = (_cuts(space.shape[axis], _PATCHES) for axis in order[:2])
    patches = [(row, column, slice(None)) for row in rows for column in columns]
    inputs = [Input("", key, tuple(patch[order.index(axis)] for axis in range(3))) for patch in patches]
    return input_influence(reward, steps, inputs).reshape(len(rows), len(columns), -1)


def plot_patches(
    axes: Axes, space: spaces.Space, picture: np.ndarray, values: np.ndarray, top: float | None = None
) -> None:
    """One of ``patch_influence``'s maps, (rows, columns), over a picture in grey. ``top`` ends the colour scale."""
    grey = picture.transpose(_picture_axes(space)).mean(-1)
    edges = [[0, *(cut.stop for cut in _cuts(size, _PATCHES))] for size in grey.shape]
    axes.imshow(grey, cmap="gray", vmin=0, extent=(0, grey.shape[1], grey.shape[0], 0))
    mesh = axes.pcolormesh(*edges[::-1], values, cmap="inferno", vmin=0, vmax=top or None, alpha=0.65)
    add_color_bar(axes, mesh)
    axes.set_axis_off()
