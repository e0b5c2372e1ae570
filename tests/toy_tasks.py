"""Tiny environments with known answers, and small trainers on them."""

import dataclasses

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from imitation_oirl import OIRL, Recipe
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.presets import policy_name
from sb3_options import OptionPPO
from sb3_options.deferral import PassThrough

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
ACTION_SPACES = {
    "box": spaces.Box(-1, 2, (2,), np.float32),
    "box2d": spaces.Box(-1, 1, (2, 2), np.float32),
    "discrete": spaces.Discrete(3),
    "multidiscrete": spaces.MultiDiscrete([2, 3]),
    "multibinary": spaces.MultiBinary(3),
}
OBSERVATION_SPACES = {
    "vector": VECTOR,
    "discrete": spaces.Discrete(5),
    "multidiscrete": spaces.MultiDiscrete([2, 4]),
    "image": IMAGE,
    "large image": spaces.Box(0, 255, (40, 40, 1), np.uint8),
    "grid": spaces.Box(0, 3, (5, 5, 2), np.uint8),
    "dict": spaces.Dict(
        {"vector": VECTOR, "choice": spaces.Discrete(2), "camera": spaces.Box(0, 255, (36, 36, 1), np.uint8)}
    ),
}


class Noise(gym.Env):
    """Random observations in any space. Episodes terminate at random, or time out after 10 steps."""

    max_steps = 10

    def __init__(self, observation_space=VECTOR, action_space=ACTION_SPACES["box"]):
        self.observation_space, self.action_space = observation_space, action_space

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        self.t += 1
        return self._observe(), self.np_random.normal(), self.np_random.random() < 0.05, self.t == self.max_steps, {}


class Clock(gym.Env):
    """Shows its step count, and times out after 10 steps. Its own reward is 1000."""

    max_steps = 10
    observation_space, action_space = spaces.Box(0, 10, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 1000.0, False, self.t == self.max_steps, {}


class Corridor(gym.Env):
    """A walk along a line that terminates at either end. It starts near the left one."""

    max_steps = 40
    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x = 0, 2
        return np.float32([self.x / 8]), {}

    def step(self, action):
        self.t, self.x = self.t + 1, self.x + 2 * int(action) - 1
        return np.float32([self.x / 8]), float(self.x == 8), self.x in (0, 8), self.t == self.max_steps, {}


class NoFinalObs(PassThrough):
    """A VecEnv that does not report the observations that end its episodes."""

    def step_wait(self):
        *step, infos = self.venv.step_wait()
        return *step, [{key: x for key, x in info.items() if key != "terminal_observation"} for info in infos]


@dataclasses.dataclass
class Scripted:
    """A policy given as a function of one observation."""

    function: object

    def predict(self, obs, *_):
        rows = range(len(next(iter(obs.values())))) if isinstance(obs, dict) else obs
        return np.array([self.function(row) for row in rows]), None


def random_demos(make_env, n_episodes=8, seed=0):
    venv = make_vec_env(make_env, 1, seed=seed)
    venv.action_space.seed(seed)
    return run_policy(Scripted(lambda _: venv.action_space.sample()), venv, n_episodes).episodes


def small_generator(venv, kind=OptionPPO, **kwargs):
    settings = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0, **kwargs}
    return kind(settings.pop("policy", policy_name(venv.observation_space)), venv, **settings)


def small_trainer(make_env=Noise, *, venv=None, demos=None, gen_algo=None, kind=OIRL, **kwargs):
    """Rounds of 32 steps."""
    venv = make_vec_env(make_env, 2, seed=0) if venv is None else venv
    settings = {"recipe": Recipe(cloning_updates=5), "demo_batch_size": 16, **kwargs}
    demos = random_demos(make_env) if demos is None else demos
    return kind(venv, demos, gen_algo=gen_algo or small_generator(venv), **settings)


def steps_of(demo):
    """A trajectory as the arguments of a reward net."""
    done = np.arange(len(demo)) == len(demo) - 1
    return demo.obs[:-1], demo.acts, demo.obs[1:], done & demo.terminal
