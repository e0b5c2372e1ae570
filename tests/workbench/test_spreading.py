"""Copies of an environment on several cores give the steps that they give on one."""

import contextlib
import multiprocessing
import os

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from imitation_oirl.demos.environment import find_time_limit
from imitation_oirl.rl import spreading
from imitation_oirl.rl.spreading import SpreadVecEnv, best_process_count, probe, spread_venv


def steps_of(venv):
    rng, seen = np.random.default_rng(0), [venv.reset().tolist()]
    for step in range(60):
        obs, rewards, dones, infos = venv.step(rng.integers(2, size=venv.num_envs))
        ends = [(info["terminal_observation"].tolist(), info["episode"]["l"]) for info in infos if "episode" in info]
        seen += [obs.tolist(), rewards.tolist(), dones.tolist(), ends]
        if step == 30:
            venv.seed(7)
            seen.append(venv.reset().tolist())
    return seen


def test_a_task_that_only_this_process_registered_gives_the_same_steps_on_two(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Short-v0", gym.spec("CartPole-v1").entry_point, max_episode_steps=15)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    monkeypatch.setattr(spreading, "best_process_count", lambda *_: 2)
    monkeypatch.setattr(spreading.loky, "cpu_count", lambda: 2)
    before = set(multiprocessing.active_children())
    with contextlib.closing(spread_venv(lambda: gym.make("Short-v0"), 5, 3, 10_000)) as venv:
        assert venv.n_processes == 2 and find_time_limit(venv) == 15
        assert steps_of(venv) == steps_of(make_vec_env(lambda: gym.make("Short-v0"), 5, 3))
        venv.set_attr("mark", 1)
        venv.set_attr("mark", 2, [4, 1])
        assert venv.get_attr("mark") == [1, 2, 1, 1, 2] and venv.get_attr("mark", [4, 0]) == [2, 1]
        assert venv.env_is_wrapped(Monitor) == [True] * 5
        with pytest.raises(AttributeError):
            venv.get_attr("absent", [4])
        (worker,) = set(multiprocessing.active_children()) - before
        os.kill(worker.pid, 9)
        with pytest.raises(RuntimeError, match="killed, or crashed"):
            venv.step(np.zeros(5, int))
    assert set(multiprocessing.active_children()) == before


def test_a_task_that_would_differ_in_a_worker_stays_here():
    here = os.getpid()

    def make():
        env = gym.make("CartPole-v1")
        env.unwrapped.gravity = 5.0 if os.getpid() == here else 9.8
        return env

    with contextlib.closing(SpreadVecEnv(make, 4, 0, 2, probe(make)[1])) as venv:
        assert venv.n_processes == 1
        assert steps_of(venv) == steps_of(make_vec_env(make, 4, 0))


def test_only_long_runs_of_slow_tasks_are_spread():
    assert best_process_count(1e-3, 300_000, 16, 2) == 2
    assert best_process_count(1e-3, 300_000, 16, 64) == 8
    assert best_process_count(1e-3, 8_000, 16, 2) == 1
    assert best_process_count(2e-5, 10**7, 16, 2) == 1
    assert best_process_count(1.0, 10**6, 1, 8) == 1
