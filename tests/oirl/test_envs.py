import os
import subprocess
import sys
from ctypes.util import find_library

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from minigrid.wrappers import FullyObsWrapper
from stable_baselines3.common.env_util import make_vec_env

from imitation_oirl.envs import ANTS, MAZES, GridObservation
from imitation_oirl.envs.ant_model import ant_model
from imitation_oirl.envs.ants import AntVecEnv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.grid_observation import agent_cells
from imitation_oirl.envs.grids import LAYOUTS


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", [*ANTS, *LAYOUTS])
def test_gymnasiums_checker_passes(name):
    env = gym.make(f"oirl/{name}-v0")
    check_env(env.unwrapped, skip_render_check=True)
    size = 4 if "Point" in name else 29 if name.endswith(tuple(MAZES)) else 27
    assert env.observation_space.shape == ((size,) if name in ANTS else (9, 9, 3))


def test_grid_observations_are_minigrids_full_ones():
    ours, theirs = (wrapper(gym.make("MiniGrid-DoorKey-6x6-v0")) for wrapper in (GridObservation, FullyObsWrapper))
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0]["image"])
    for action in np.random.default_rng(0).integers(6, size=50):
        np.testing.assert_array_equal(ours.step(action)[0], theirs.step(action)[0]["image"])


@pytest.mark.parametrize(
    ("source", "target", "shortest"), [("LavaCrossing-M", "LavaCrossing-R", 14), ("FlowerMaze-R", "FlowerMaze-T", 13)]
)
def test_the_planner_is_quickest_and_its_route_is_lava_in_the_target(source, target, shortest):
    demos, rows = expert_demos(f"oirl/{source}-v0", 20), LAYOUTS[target].split()
    assert min(map(len, demos)) == shortest
    for demo in demos:
        assert demo.terminal
        assert demo.rews.sum() == pytest.approx(1 - 0.9 * len(demo) / 324)
        assert "~" in [rows[y][x] for x, y in agent_cells(demo.obs)]
    assert expert_demos(f"oirl/{target}-v0", 1)[0].rews.sum() > 0.9


def test_bodies():
    plain, big, amputated = (ant_model(body) for body in ("plain", "big", "amputated"))
    lengths = [model.geom_size[2:, 1] for model in (plain, big, amputated)]
    np.testing.assert_allclose(lengths[1], 2 * lengths[0])
    np.testing.assert_allclose(sorted(lengths[2] / lengths[0]), [0.25] + [1] * 11)
    assert set(plain.actuator_gear[:, 0]) == {30}
    assert big.qpos0[2] == 2 * plain.qpos0[2]


def test_threaded_ants_follow_the_single_ones_exactly():
    fast, slow = AntVecEnv("oirl/BigAnt-v0", 3, seed=5, n_threads=2), make_vec_env("oirl/BigAnt-v0", 3, seed=5)
    np.testing.assert_array_equal(fast.reset(), slow.reset())
    for actions in np.random.default_rng(0).uniform(-1.2, 1.2, (510, 3, 8)):
        ours, theirs = fast.step(actions), slow.step(actions)
        np.testing.assert_equal(ours[:3], theirs[:3])
        if ours[2].any():
            np.testing.assert_array_equal(ours[3][1]["terminal_observation"], theirs[3][1]["terminal_observation"])
            assert ours[3][1]["episode"]["r"] == pytest.approx(theirs[3][1]["episode"]["r"], abs=1e-4)
            assert ours[3][1]["TimeLimit.truncated"]


def test_the_ant_is_paid_its_speed():
    (demo,) = expert_demos("oirl/Ant-v0", 1)
    speed = demo.rews + 0.005 * np.square(demo.acts).sum(1)
    assert speed.mean() == pytest.approx(demo.obs[:, 13].mean(), rel=0.03)
    assert speed.mean() > 1.2


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("task", "least"),
    [("HalfCheetah-v4", 5000), ("Walker2d-v4", 3000), ("Ant-v4", 2000), ("Hopper-v4", 2000), ("Reacher-v4", -10)],
)
def test_shipped_experts_are_good(task, least):
    assert np.mean([demo.rews.sum() for demo in expert_demos(task, 3)]) > least


@pytest.mark.skipif(not find_library("OSMesa"), reason="needs OSMesa to render without a display")
def test_ants_render():
    script = """
import gymnasium as gym, imitation_oirl
frames = []
for name in ("Ant", "BigAnt"):
    env = gym.make(f"oirl/{name}-v0", render_mode="rgb_array")
    env.reset(seed=0)
    frames.append(env.render())
    env.close()
print(frames[0].shape, frames[0].std() > 10, (frames[0] != frames[1]).any())
"""
    result = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "MUJOCO_GL": "osmesa"}, capture_output=True, text=True
    )
    assert result.stdout == "(240, 320, 3) True True\n", result.stderr
