"""The expert of the grid tasks: shortest paths, with ties broken at random."""

import itertools
from typing import Any

import numpy as np

_MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))

Pose = tuple[int, int, int]


def _ahead(pose: Pose) -> tuple[int, int]:
    x, y, heading = pose
    return x + _MOVES[heading][0], y + _MOVES[heading][1]


def _successors(world: Any, pose: Pose) -> list[Pose]:
    """The poses after turning left, turning right and stepping forward."""
    x, y, heading = pose
    cell = world.grid.get(*_ahead(pose))
    forward = (*_ahead(pose), heading) if cell is None or cell.can_overlap() else pose
    return [(x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4), forward]


def steps_to_face(world: Any, kind: str) -> dict[Pose, int]:
    """The fewest steps from each pose (x, y, heading) of a MiniGrid world until an object of that kind is ahead."""

    def kind_at(x: int, y: int) -> str | None:
        cell = world.grid.get(x, y)
        if cell is not None and cell is getattr(world, "blue_door", None) and not world.red_door.is_open:
            return "wall"  # Its turn has not come.
        return None if cell is None or getattr(cell, "is_open", False) else cell.type

    poses = itertools.product(range(1, world.width - 1), range(1, world.height - 1), range(4))
    waiting = {pose: _successors(world, pose) for pose in poses if kind_at(*pose[:2]) is None}
    steps = {pose: 0 for pose in waiting if kind_at(*_ahead(pose)) == kind}
    for distance in itertools.count(1):
        reached = [pose for pose, after in waiting.items() if pose not in steps and any(p in steps for p in after)]
        if not reached:
            break
        steps |= dict.fromkeys(reached, distance)
    return steps


def plan_step(world: Any, obs: Any, rng: np.random.Generator) -> tuple[int, int]:
    """The next action towards a key (phase 0), else a shut door (1), else the goal (2) or a box (3)."""
    present = {cell.type for cell in world.grid.grid if cell is not None and not getattr(cell, "is_open", False)}
    if "door" not in present:
        present.discard("key")  # It has served.
    actions = world.actions
    aims = {"key": actions.pickup, "door": actions.toggle, "goal": actions.forward, "box": actions.pickup}
    phase, kind = next((phase, kind) for phase, kind in enumerate(aims) if kind in present)
    distance, pose = steps_to_face(world, kind), (*world.agent_pos, world.agent_dir)
    if kind == "box" and world.carrying:  # It turns from the open door, and puts the key down.
        return int(actions.left if world.grid.get(*_ahead(pose)) else actions.drop), phase
    if distance[pose] == 0:
        return int(aims[kind]), phase
    costs = np.array([distance.get(after, np.inf) for after in _successors(world, pose)])
    return int(rng.choice(np.flatnonzero(costs == costs.min()))), phase
