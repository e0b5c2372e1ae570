"""The ants' bodies and surroundings, derived from the ``ant.xml`` that Gymnasium installs."""

from importlib import resources
from xml.etree import ElementTree

import mujoco
import numpy as np

from imitation_oirl.envs.mazes import CELL, Maze

BODIES = ("plain", "big", "amputated", "point")
_GEAR = 30
_MAZE_TIMESTEP = 0.02
_WALL_HEIGHT = 4.0
_POINT = """
<body name="torso" pos="0 0 0.6">
  <joint name="x" type="slide" axis="1 0 0" limited="false" armature="0" damping="20"/>
  <joint name="y" type="slide" axis="0 1 0" limited="false" armature="0" damping="20"/>
  <geom type="sphere" size="0.5" mass="5" friction="0.1"/>
</body>"""


def _scale(element: ElementTree.Element, attribute: str, factor: float) -> None:
    element.set(attribute, " ".join(map(str, factor * np.array(element.attrib[attribute].split(), float))))


def _become_point(root: ElementTree.Element, torso: ElementTree.Element) -> None:
    world, motors = root.findall("worldbody")[0], root.findall("actuator")[0]
    world.remove(torso)
    world.append(ElementTree.fromstring(_POINT))
    motors[:] = motors[:2]
    for motor, joint in zip(motors, "xy", strict=True):
        motor.set("joint", joint)


def _add_maze(root: ElementTree.Element, maze: Maze) -> None:
    root.findall("option")[0].set("timestep", str(_MAZE_TIMESTEP))
    world, half, z = root.findall("worldbody")[0], CELL / 2, _WALL_HEIGHT / 2
    # Walkers touch everything. The block touches walls but not the floor, which would cost contacts at every step.
    floor = root.findall(".//geom[@name='floor']")[0]
    floor.attrib |= {"contype": "0", "rgba": ".08 .1 .14 1"}
    del floor.attrib["material"]  # From above, an ant is lost on the chequers.
    wall = {"type": "box", "size": f"{half} {half} {z}", "contype": "0", "conaffinity": "3", "rgba": ".2 .22 .25 1"}
    for x, y in maze.walls:
        ElementTree.SubElement(world, "geom", wall, pos=f"{x} {y} {z}")
    goal = f"{maze.goal[0]} {maze.goal[1]} 0"
    ElementTree.SubElement(world, "site", type="cylinder", pos=goal, size="0.9 0.02", rgba=".1 .8 .2 1")
    if maze.block:
        block = ElementTree.SubElement(world, "body", name="block", pos=f"{maze.block[0]} {maze.block[1]} {z}")
        for axis in ("1 0 0", "0 1 0"):
            ElementTree.SubElement(block, "joint", type="slide", axis=axis, limited="false", armature="0", damping=".1")
        box = {"size": f"{0.95 * half} {0.95 * half} {z}", "contype": "2", "conaffinity": "1", "rgba": ".5 .12 .08 1"}
        # With friction or a tight fit, a glancing push would jam it. Any lighter, and an ant would sink into it.
        ElementTree.SubElement(block, "geom", wall | box, mass="0.05", condim="1", priority="1")


def ant_model(body: str, maze: Maze | None = None) -> mujoco.MjModel:
    """Gymnasium's ant with gear 30 and a cheaper integrator.

    Args:
        body: ``"plain"``; ``"big"``, with every leg twice as long and the start twice as high;
            ``"amputated"``, with one leg's last segment a quarter as long; or ``"point"``, a ball that is
            pushed along x and y.
        maze: Its walls and block. The block's two coordinates come last.
    """
    if body not in BODIES:
        raise ValueError(f"body must be one of {BODIES}, not {body!r}.")
    root = ElementTree.fromstring((resources.files("gymnasium") / "envs/mujoco/assets/ant.xml").read_text())
    root.findall("option")[0].set("integrator", "implicitfast")
    for motor in root.iter("motor"):
        motor.set("gear", str(_GEAR))
    # The floor is endless to the physics. Draw it so too.
    root.findall(".//geom[@name='floor']")[0].set("size", "0 0 1")
    root.findall(".//material[@name='MatPlane']")[0].set("texrepeat", "0.5 0.5")
    torso = root.findall(".//body[@name='torso']")[0]
    if body == "big":
        for part in torso.iter("body"):
            _scale(part, "pos", 2)
        for segment in torso.findall(".//geom[@fromto]"):
            _scale(segment, "fromto", 2)
    elif body == "amputated":
        _scale(torso.findall(".//geom[@name='left_ankle_geom']")[0], "fromto", 0.25)
    elif body == "point":
        _become_point(root, torso)
    if maze is not None:
        _add_maze(root, maze)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))
