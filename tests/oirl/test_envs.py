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


@pytest.mark.parametrize("task", ["oirl/BigAnt-v0", "oirl/BigAntPush-v0"])
def test_threaded_ants_follow_the_single_ones_exactly(task):
    fast, slow = AntVecEnv(task, 3, seed=5, n_threads=2), make_vec_env(task, 3, seed=5)
    np.testing.assert_array_equal(fast.reset(), slow.reset())
    for actions in np.random.default_rng(0).uniform(-1.2, 1.2, (510, 3, 8)):
        ours, theirs = fast.step(actions), slow.step(actions)
        np.testing.assert_equal(ours[:3], theirs[:3])
        if ours[2].any():
            np.testing.assert_array_equal(ours[3][1]["terminal_observation"], theirs[3][1]["terminal_observation"])
            assert ours[3][1]["episode"]["r"] == pytest.approx(theirs[3][1]["episode"]["r"], abs=1e-4)
            assert ours[3][1]["TimeLimit.truncated"]


def steer(task, *waypoints):
    """A point mass's last position, success and return after it has headed for each waypoint in turn."""
    env, total = gym.make(task), 0
    obs, _ = env.reset(seed=0)
    for step in range(500):
        obs, reward, terminated, truncated, info = env.step(
            np.clip(waypoints[step * len(waypoints) // 500] - obs[:2], -1, 1)
        )
        total += reward
        assert not terminated
    assert truncated
    return obs[:2], info["is_success"], total


def test_the_maze_has_to_be_gone_round():
    end, success, total = steer("oirl/PointMaze-v0", (0, 16))
    assert not success
    assert total < 0
    np.testing.assert_allclose(end, (0, 3.5), atol=0.1)
    _, success, total = steer("oirl/PointMaze-v0", (16, 0), (16, 16), (0, 16))
    assert success
    assert 2 * np.hypot(12, 4) + 8 < 0.1 * total < 3 * 16


def test_the_block_shuts_the_goal_unless_it_is_pushed_east():
    end, success, total = steer("oirl/PointPush-v0", (0, 19))
    assert not success
    assert total < 0
    np.testing.assert_allclose(end, (0, 11.9), atol=0.2)
    assert not steer("oirl/PointPush-v0", (0, 6), (-8, 0), (-8, 8), (0, 8), (0, 19))[1]
    assert steer("oirl/PointPush-v0", (-8, 0), (-8, 8), (0, 8), (0, 19))[1]


@pytest.mark.parametrize("name", MAZES)
def test_the_maze_experts_arrive(name):
    ends = np.array([demo.obs[-1, :2] for demo in expert_demos(f"oirl/Ant{name}-v0", 30)])
    assert np.mean(np.linalg.norm(ends - MAZES[name].goal, axis=1) < 5) >= 0.9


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
