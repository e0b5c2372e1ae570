"""Demonstrations against an environment's spaces."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from imitation.data.types import DictObs, Trajectory
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize, VecTransposeImage

from imitation_oirl.demos import load_demos, reading_notes, save_demos

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

UNIT = Box(-1, 1, (2,), np.float32)


def make_env(obs_space=UNIT, action_space=UNIT):
    env = gym.Env()
    env.observation_space, env.action_space = obs_space, action_space
    return env


def episode(**arrays):
    return {"obs": np.zeros((3, 2)), "acts": np.zeros((2, 2)), "done": False} | arrays


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (Discrete(3), [[2.0], [0.0]], [2, 0]),
        (Discrete(3, start=-1), [-1, 1], [-1, 1]),
        (Discrete(3, start=1), [[0, 0, 1], [1, 0, 0]], [3, 1]),
        (Box(-1, 1, (1,)), [0.5, -1], [[0.5], [-1]]),
        (Box(0, 9, (2, 2)), [[1, 2, 3, 4], [5, 6, 7, 8]], [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        (MultiBinary(2), [[True, False], [False, True]], [[1, 0], [0, 1]]),
        (MultiDiscrete([2, 5]), [[1.0, 4.0], [0.0, 0.0]], [[1, 4], [0, 0]]),
        (UNIT, [[1.001, 0], [0, -1.001]], [[1, 0], [0, -1]]),
    ],
)
def test_actions_take_the_spaces_shape_and_dtype(space, given, expected):
    (demo,) = load_demos(episode(acts=given), make_env(action_space=space))
    assert demo.acts.tolist() == expected
    assert (demo.acts.dtype, demo.obs.dtype) == (space.dtype, np.float32)


@pytest.mark.parametrize(
    ("arrays", "space", "message"),
    [
        ({"obs": [[0, 0], [0, np.nan], [0, 0]]}, UNIT, r"episode 1, step 1, column obs\[1\]: expected a finite.*NaN"),
        ({"rews": [0, np.inf]}, UNIT, "episode 1, step 1, column rews: expected a finite number; found inf"),
        ({"obs": np.full((3, 2), 1e300)}, UNIT, "expected a finite number; found 1e"),
        ({"obs": [[0, 0], [0, 0], [57, 0]]}, UNIT, r"step 2, column obs\[0\]: expected a value from -1 to 1; found 57"),
        ({"acts": [[0, -57], [0, 0]]}, UNIT, r"step 0, column acts\[1\].*found -57"),
        ({"obs": np.zeros((3, 5))}, UNIT, r"shape \(2,\) at each step; found \(5,\)"),
        ({"acts": [1, 2]}, Discrete(2), "from 0 to 1; found 2. Are they numbered from 1"),
        ({"acts": [0, 0.5]}, Discrete(2), "step 1, column acts: expected a whole number from 0 to 1; found 0.5"),
        ({"acts": ["left", "right"]}, Discrete(2), "step 0.*holds the text 'left'"),
        ({"options": [0, -2]}, UNIT, "step 1, column options: expected a whole number from -1"),
        ({"obs": np.zeros((1, 2)), "acts": []}, UNIT, "found no steps"),
    ],
)
def test_a_misfit_is_named(arrays, space, message):
    good = episode(acts=np.ones((2, *space.shape)))
    with pytest.raises(ValueError, match=message):
        load_demos([good, good | arrays], make_env(action_space=space))


def test_no_episodes():
    with pytest.raises(ValueError, match="no episodes"):
        load_demos([], make_env())


def test_unclipped_actions_are_clipped_and_stray_observations_kept():
    source = episode(acts=np.array([[3.5, 0], [0, -2]]), obs=np.full((3, 2), 1.5))
    with pytest.warns(UserWarning, match="found 3.5.*clipped"), pytest.warns(UserWarning, match="found 1.5.*kept"):
        (demo,) = load_demos(source, make_env())
    assert demo.acts.tolist() == [[1, 0], [0, -1]] and (demo.obs == 1.5).all()
    assert source["acts"][0, 0] == 3.5


def test_images_keep_the_raw_layout_and_dtype():
    images = np.random.default_rng(0).integers(256, size=(3, 8, 6, 3))
    venv = VecNormalize(VecTransposeImage(DummyVecEnv([lambda: make_env(Box(0, 255, (8, 6, 3), np.uint8))])))
    for given in (images, images.transpose(0, 3, 1, 2)):
        (demo,) = load_demos(episode(obs=given), venv)
        assert demo.obs.dtype == np.uint8 and np.array_equal(demo.obs, images)
    with pytest.raises(ValueError, match="whole number from 0 to 255"):
        load_demos(episode(obs=images / 255), venv)


def test_dict_observations_from_every_layout(tmp_path):
    env = make_env(Dict(pos=UNIT, room=Discrete(4)), Discrete(2))
    pos, room = np.array([[0, 0.5], [0.25, 1], [-1, 0]]), np.array([3, 0, 1])
    table = {"obs.room": room, "obs.pos_1": pos[:, 1], "obs.pos_0": pos[:, 0], "action": [1, 0, None], "episode": 0}
    trajectory = Trajectory(DictObs({"pos": pos, "room": room}), np.array([1, 0]), None, False)
    save_demos(tmp_path / "dict.npz", [trajectory])
    for source in (
        episode(obs={"pos": pos, "room": room, "unused": ["a", "b", "c"]}, acts=[1, 0]),
        episode(obs=[{"pos": p, "room": r} for p, r in zip(pos, room, strict=True)], acts=[1, 0]),
        pd.DataFrame(table | {"done": False}),
        trajectory,
        tmp_path / "dict.npz",
    ):
        (demo,) = load_demos(source, env)
        assert demo.obs == trajectory.obs and demo.obs.dtype == {"pos": np.float32, "room": np.int64}
        assert demo.acts.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"keys \['pos', 'room'\]; found 'obs/pos' \(2,\)"):
        load_demos(episode(obs={"pos": pos}, acts=[1, 0]), env)


def test_a_tuple_for_each_step():
    env = gym.wrappers.FlattenObservation(make_env(gym.spaces.Tuple([UNIT, Discrete(2, start=1)])))
    steps = [(np.array([0.5, 0]), 2), (np.array([1, 0]), 1), (np.array([0, -1]), 1)]
    assert load_demos(episode(obs=steps), env)[0].obs.tolist() == [[0.5, 0, 0, 1], [1, 0, 1, 0], [0, -1, 1, 0]]
    with pytest.raises(ValueError, match=r"step 2, column obs/_index_1: expected a whole number from 1 to 2; found 0"):
        load_demos(episode(obs=[*steps[:2], (np.zeros(2), 0)]), env)


def test_a_text_mission_names_the_wrappers():
    pytest.importorskip("minigrid")
    source = episode(obs={"image": np.zeros((3, 7, 7, 3)), "mission": ["go"] * 3})
    with pytest.raises(ValueError, match=r"mission.*imitation_oirl\.envs\.GridObservation.*ImgObsWrapper"):
        load_demos(source, gym.make("MiniGrid-Empty-5x5-v0"))
    demos = load_demos(source)
    assert list(demos[0].obs.keys()) == ["image"] and "'obs/mission' holds text" in reading_notes(demos)[0]
