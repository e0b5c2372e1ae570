"""Rewards, options and paths on MiniGrid worlds that are seen through ``GridObservation``."""

from collections.abc import Sequence
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from imitation.data.types import Trajectory
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from imitation_oirl.envs.grid_observation import agent_cells, grid_space, with_agent
from imitation_oirl.report.rewards import option_rewards
from imitation_oirl.report.style import add_color_bar, add_option_legend, option_color
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.steps import Steps

World = str | np.ndarray
"""A task's id, or one of its observations."""

_EMPTY = (1, 0, 0)
_KINDS = {2: "wall", 4: "door", 5: "key", 6: "ball", 7: "box", 8: "goal", 9: "lava"}
_COLORS = {"": "white", "wall": "0.45", "lava": "#ffb380", "goal": "#8fd694"}
_ENDINGS = ("goal", "lava")


def is_world(space: spaces.Space) -> bool:
    """Whether a space is ``GridObservation``'s."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space == grid_space(*space.shape[:2])


def world_cells(world: World) -> np.ndarray:
    """A world's codes without the agent, (width, height, 3)."""
    cells = np.array(gym.make(world).reset(seed=0)[0] if isinstance(world, str) else world)
    cells[tuple(agent_cells(cells[None]).T)] = _EMPTY
    return cells


def _kinds(cells: np.ndarray) -> np.ndarray:
    """Each cell's name, or "" for floor, as (height, width)."""
    return np.array([[_KINDS.get(code, "") for code in row] for row in cells[..., 0].T.tolist()])


def _draw_cells(axes: Axes, kinds: np.ndarray) -> None:
    axes.imshow([[to_rgba(_COLORS.get(kind, "#f3dd8a")) for kind in row] for row in kinds])
    axes.set_axis_off()


def reward_maps(world: World, reward: ExportedReward) -> np.ndarray:
    """What a step in each cell earns, as the mean over headings: (1 + K, height, width), NaN in walls.

    The first map is the exported reward's, and the others are the options'. Lava and the goal end the episode, so
    they show what their absorbing state earns per step, which is the same for all options.
    """
    cells = world_cells(world)
    kinds = _kinds(cells)
    ys, xs = np.nonzero(kinds != "wall")
    places = [SimpleNamespace(agent_pos=at, agent_dir=way) for at in zip(xs, ys, strict=True) for way in range(4)]
    obs = np.array([with_agent(cells, place) for place in places])
    earned = option_rewards(reward, Steps(obs, np.zeros(len(obs)), obs, np.zeros(len(obs), bool)))
    if (ends := np.isin(kinds[ys, xs], _ENDINGS).repeat(4)).any():
        last = option_rewards(reward, Steps(obs[ends], np.zeros(ends.sum()), obs[ends], ends[ends]))
        earned[ends] = (last - earned[ends]) / max(reward.spec.absorbing_steps, 1)
    maps = np.full((earned.shape[1], *kinds.shape), np.nan)
    maps[:, ys, xs] = earned.reshape(len(ys), 4, -1).mean(1).T
    return maps


def plot_reward(axes: Axes, world: World, reward: ExportedReward | np.ndarray, option: int | None = None) -> None:
    """A heat map of a reward or of its ``reward_maps``, with lava, the goal and other things named.

    An ``option``'s map leaves out the endings, and its colours span what any option gives elsewhere.
    """
    cells = world_cells(world)
    maps, kinds = reward if isinstance(reward, np.ndarray) else reward_maps(cells, reward), _kinds(cells)
    _draw_cells(axes, kinds)
    if option is None:
        values, limit = maps[0], np.nanmax(np.abs(maps[0])) or 1.0
        image = axes.imshow(values, cmap="RdBu", vmin=-limit, vmax=limit)
    else:
        maps = np.where(np.isin(kinds, _ENDINGS), np.nan, maps[1:])
        values = maps[option]
        image = axes.imshow(values, cmap="viridis", vmin=np.nanmin(maps), vmax=np.nanmax(maps))
    for y, x in np.argwhere(~np.isin(kinds, ("", "wall"))):
        red, green, blue, alpha = image.to_rgba(np.ma.masked_invalid(values[y, x : x + 1]))[0]
        dark = alpha and 0.3 * red + 0.6 * green + 0.1 * blue < 0.55
        axes.text(x, y, kinds[y, x], ha="center", va="center", fontsize=72 / len(kinds), color="w" if dark else "k")
    add_color_bar(axes, image)


def plot_paths(
    axes: Axes, world: World, episodes: Sequence[Trajectory], options: Sequence[np.ndarray] | None = None
) -> None:
    """Episodes on their map, slightly apart, with each step in its option's colour."""
    _draw_cells(axes, _kinds(world_cells(world)))
    offsets = np.random.default_rng(0).uniform(-0.25, 0.25, (len(episodes), 2))
    for index, (episode, offset) in enumerate(zip(episodes, offsets, strict=True)):
        points = agent_cells(np.asarray(episode.obs)) + offset
        colors = "0.15" if options is None else [option_color(option) for option in options[index]]
        axes.add_collection(LineCollection(list(np.stack([points[:-1], points[1:]], 1)), colors=colors, lw=1.5))
    if options is not None:
        add_option_legend(axes, np.unique(np.concatenate(options)).tolist())
