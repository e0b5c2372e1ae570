"""What OIRL decides from demonstrations, and whether new policies learn the task from its reward."""

import dataclasses
import re

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from imitation.data.types import Trajectory
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from toy_tasks import IMAGE, Corridor, Noise, Scripted, small_generator, small_trainer, steps_of

from imitation_oirl import OIRL, Recipe, judge, load_demos, load_reward, new_learner, save_reward, with_reward
from imitation_oirl.algorithms.stages.clocks import find_clocks
from imitation_oirl.algorithms.stages.course import single_stage
from imitation_oirl.algorithms.stages.fit import fit_weights
from imitation_oirl.algorithms.stages.learner import order_examples
from imitation_oirl.algorithms.stages.strays import find_strays
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.outside import Rewired
from imitation_oirl.envs.scripts import SCRIPTS, scripted_demos
from imitation_oirl.report import reward_inputs
from imitation_oirl.rewards import NetworkReward
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.landmarks import Landmarks
from sb3_options import OptionPPO

QUICK = {"n_steps": 128, "n_epochs": 4, "learning_rate": 3e-3, "compile": False}


def learned(venv, demos, n_steps=25_000, **kwargs):
    generator = OptionPPO("MlpPolicy", venv, n_steps=128, batch_size=512, n_epochs=1, seed=0, **kwargs)
    trainer = OIRL(venv, demos, gen_algo=generator, recipe=Recipe(cloning_updates=200), n_disc_updates_per_round=1)
    trainer.train(n_steps, progress_bar=False)
    return trainer


def success(policy, venv):
    return np.mean(run_policy(policy, venv, 32).successes)


def test_a_moving_goal_transfers_to_turned_controls():
    trainer = learned(make_venv("oirl/PointGoal-v0", 16, 0), expert_demos("oirl/PointGoal-v0"))
    target = make_venv("oirl/PointGoal-Changed-v0", 16, 1)
    assert trainer.reward_test.heads.progress is None
    assert success(trainer.policy, target) < 0.5
    assert success(new_learner(target, trainer.reward_test, 0, **QUICK).learn(80_000), target) > 0.9


class Switch(gym.Env):
    """A walk along a line, first right to a switch and then left to the exit. It shows the place and the switch."""

    max_steps = 30
    observation_space, action_space = spaces.Box(-2, 2, (2,), np.float32), spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x, self.on = 0, self.np_random.uniform(-0.3, 0.1), False
        return np.float32([self.x, self.on]), {}

    def step(self, action):
        self.t, self.x = self.t + 1, min(max(self.x + 0.2 * float(action[0]), -2), 2)
        self.on |= self.x > 1.2
        won = self.on and abs(self.x + 0.6) < 0.2
        return np.float32([self.x, self.on]), 0.0, False, self.t == self.max_steps, {"is_success": won}


def switch_expert(env, obs, rng):
    return np.clip([4 * (-0.6 - env.x) if env.on else 1], -0.8, 0.8) + rng.normal(0, 0.05), int(env.on)


def test_stages_solve_what_one_option_does_not():
    demos, rates = scripted_demos(Switch(), switch_expert, 50, 0)[0], []
    for n_options in (4, 1):
        reward = learned(make_vec_env(Switch, 16, seed=0), demos, 12_000, n_options=n_options).reward_test
        assert (reward.n_heads > 1) == (n_options > 1)
        target = make_vec_env(lambda: Rewired(Switch(), [[-1]]), 16, seed=1)
        rates.append(success(new_learner(target, reward, 0, **QUICK).learn(90_000), target))
    assert rates[0] > 0.8
    assert rates[1] < rates[0] - 0.4


def test_a_poor_players_falls_are_not_sought():
    rng, venv = np.random.default_rng(0), make_vec_env("CartPole-v1", 16, seed=0)
    shaky = Scripted(lambda obs: int(obs[2] + 0.3 * obs[3] > 0) if rng.random() > 0.55 else rng.integers(2))
    demos = [demo for demo in run_policy(shaky, venv, 48).episodes if demo.terminal]
    trainer = learned(venv, demos)
    assert "count as mistakes" in trainer.decisions[1]
    model = new_learner(venv, trainer.reward_test, 0, **QUICK).learn(50_000)
    assert np.mean([len(x) for x in run_policy(model, venv, 16).episodes]) > 2 * np.mean([len(x) for x in demos])


def test_an_ending_that_chance_reaches_now_and_then_needs_the_users_word():
    class Dawdler:
        def predict(self, obs, *_):
            self.t = getattr(self, "t", -1) + 1
            return np.array([int(self.t % 36 >= 30 or self.t % 2 == 0)]), None

    demos = run_policy(Dawdler(), make_vec_env(Corridor), 10).episodes
    with pytest.raises(ValueError, match=r"goals or mistakes.*demo_endings"):
        small_trainer(Corridor, demos=demos).train(32)
    trainer = small_trainer(Corridor, demos=demos, recipe=Recipe(cloning_updates=5, demo_endings="goals"))
    trainer.train(32)
    assert trainer.reward_test.spec.has_goals


@pytest.mark.parametrize(
    ("task", "n_stages", "gamma"),
    [
        ("oirl/PickPlace-v0", 3, 0.95),
        ("oirl/DoorKey-v0", 3, 0.95),
        ("oirl/PointGoal-v0", 1, 0.98),
        ("oirl/LavaCrossing-M-v0", 1, 0.95),
        ("oirl/Ant-v0", 1, 0.986),
        pytest.param(
            "oirl/Swimmer-v0",
            1,
            0.999,
            marks=pytest.mark.skipif(gym.__version__ < "1", reason="MuJoCo 3 cannot read Gymnasium 0.29's swimmer."),
        ),
    ],
)
def test_the_stages_and_the_discount_come_from_the_demonstrations(task, n_stages, gamma):
    trainer = OIRL(make_venv(task, 1), expert_demos(task, 4 if "Swimmer" in task else 30))
    reward = trainer.reward_test
    assert reward.n_heads == n_stages
    assert reward.spec.gamma == trainer.gen_algo.gamma == new_learner(trainer.venv, reward).gamma
    assert reward.spec.gamma == pytest.approx(gamma, abs=min(0.005, (1 - gamma) / 2))


@pytest.mark.parametrize("kind", [OptionPPO, PPO])
def test_a_gamma_that_the_user_sets_wins(kind):
    venv = make_venv("oirl/PointGoal-v0", 2)
    trainer = OIRL(venv, expert_demos("oirl/PointGoal-v0", 5), gen_algo=small_generator(venv, kind, gamma=0.99))
    assert trainer.reward_test.spec.gamma == trainer.gen_algo.gamma == 0.99


def test_the_stages_end_where_the_scripts_phases_do():
    demos, phases = scripted_demos(gym.make("oirl/DoorKey-v0"), SCRIPTS["oirl/DoorKey-v0"], 30, 0)
    reward = OIRL(make_venv("oirl/DoorKey-v0", 1), demos).reward_test
    paid = np.concatenate([reward.predict_processed(*steps_of(demo))[:-1] for demo in demos])
    following = np.concatenate([own[1:] for own in phases])
    np.testing.assert_allclose([np.median(paid[following == phase]) for phase in (0, 1)], [0, 0.75 * 0.03], atol=0.005)
    assert np.median(paid[following == 2]) > 0.045


def keyed(env, keys=("position", "speed", "goal")):
    class Keyed(gym.ObservationWrapper):
        observation_space = spaces.Dict({key: spaces.Box(-1, 1, (2,), np.float32) for key in keys})

        def observation(self, obs):
            return dict(zip(keys, obs.reshape(3, 2), strict=True))

    return Keyed(env)


@pytest.mark.parametrize("family", ["stages", "network"])
def test_a_reward_on_chosen_keys_needs_only_those(family):
    def source():
        return keyed(gym.make("oirl/PointGoal-v0"))

    demos = scripted_demos(source(), SCRIPTS["oirl/PointGoal-v0"], 30, 0)[0]
    trainer = small_trainer(
        source, demos=demos, recipe=Recipe(reward=family, cloning_updates=5, columns=["goal", "position"])
    )
    trainer.train(64)
    save_reward(trainer.reward_test, "reward")
    reward = load_reward("reward")
    if family == "stages":
        assert re.search(r"goal\[0\] within \S+ of position\[0\]", reward.describe()[0])
    envs, paid = (source(), keyed(gym.make("oirl/PointGoal-v0"), ("position", "other", "goal"))), []
    for venv in (with_reward(env, reward) for env in envs):
        venv.seed(0)
        venv.reset()
        paid.append(venv.step(np.ones((1, 2)))[1])
    assert paid[0] == paid[1] != 0
    with pytest.raises(ValueError, match="observations"):
        with_reward(keyed(gym.make("oirl/PointGoal-v0"), ("place", "speed", "goal")), reward)


@pytest.mark.parametrize("family", ["stages", "network"])
def test_column_names_reach_the_rewards_file_and_the_report(family):
    names = ["x", "y", "vx", "vy", "to_x", "to_y"]
    table = [{**dict(zip(names, x.obs.T, strict=True)), "acts": x.acts} for x in expert_demos("oirl/PointGoal-v0", 30)]
    venv = make_venv("oirl/PointGoal-v0", 2)
    demos = load_demos(table, venv, names={"obs": names}, early_ends="terminated")
    small_trainer(venv=venv, demos=demos, recipe=Recipe(reward=family)).save("trainer")
    save_reward(OIRL.load("trainer", venv).reward_test, "reward")
    reward = load_reward("reward")
    assert [part.name for part in reward_inputs(reward)] == names
    assert family == "network" or re.search(r"x within \S+ of to_x", reward.describe()[0])


def test_images_get_the_network_and_the_user_is_told():
    trainer = small_trainer(lambda: Noise(IMAGE))
    assert isinstance(trainer.reward_test, NetworkReward)
    assert "network" in trainer.decisions[-1]


class Counted(gym.Wrapper):
    n_steps = 0

    def step(self, action):
        Counted.n_steps += 1
        return self.env.step(action)


def test_scouts_are_replaced_and_get_head_starts_within_the_budget(monkeypatch):
    monkeypatch.setattr("imitation_oirl.algorithms.schedule._SHORTEST_PHASE", 64)
    demos, scouts = scripted_demos(Switch(), switch_expert, 10, 0)[0], []
    trainer = small_trainer(lambda: Counted(Switch()), demos=demos, recipe=Recipe(cloning_updates=5, scout_steps=400))
    counts = []
    trainer.train(2048, lambda _: (scouts.append(trainer._schedule.scout), counts.append(Counted.n_steps)))
    scouts = set(scouts) - {None}
    assert len(scouts) >= 3
    assert sum(scout.num_timesteps for scout in scouts) < trainer._state.scout_steps
    assert 2048 - 32 < counts[-1] <= trainer.gen_algo.num_timesteps == 2048


@pytest.mark.parametrize(("task", "speed"), [("oirl/Hopper-v0", 5), ("oirl/Ant-v0", 13)])
def test_a_gait_is_rewarded_for_its_speed_and_never_for_its_height(task, speed):
    reward = OIRL(make_venv(task, 1), expert_demos(task, 4)).reward_test
    assert reward.describe() == [f"The reward wants obs[{speed}] high."]
    assert reward.heads.stages[0].price.view(3, -1)[:2, 0].isinf().all()


def test_a_gait_that_terminates_at_an_unobserved_finish_line_is_still_a_gait():
    shown = [demo for demo in expert_demos("oirl/Hopper-v0", 12) if not demo.terminal]
    demos = [Trajectory(x.obs[: 601 + 7 * n], x.acts[: 600 + 7 * n], None, True) for n, x in enumerate(shown)]
    venv = make_venv("oirl/Hopper-v0", 1, 0)
    trainer = OIRL(venv, demos)
    reward = trainer.reward_test
    assert "finish line" in trainer.decisions[2] and reward.describe() == ["The reward wants obs[5] high."]
    falls = run_policy(Scripted(lambda obs: np.zeros(3)), venv, 3).episodes
    finishing, falling = ([reward.predict_processed(*steps_of(x))[-1] for x in own] for own in (demos, falls))
    assert np.median(finishing) > 1 and max(falling) < -1
    assert (judge(reward, demos).verdict, judge(reward, falls).verdict) == ("succeeds", "fails")


def test_failed_demonstrations_are_left_out_of_the_reward_and_named():
    demos, venv = expert_demos("oirl/PickPlace-v0", 28), make_venv("oirl/PickPlace-v0", 1, 0)
    rng = np.random.default_rng(0)
    failed = run_policy(Scripted(lambda obs: rng.normal(0, 0.5, 4)), venv, 12).episodes
    clean, mixed = OIRL(venv, demos), OIRL(venv, failed + demos)
    assert not any("leaves them out" in sentence for sentence in clean.decisions)
    named = [int(x) for x in re.search(r"counted from 0: (.*)\)", mixed.decisions[2])[1].split(", ")]
    assert len(named) >= 10 and max(named) < 12
    assert mixed.reward_test.n_heads == 3
    assert (judge(mixed.reward_test, failed + demos).success > 0.5).tolist() == [False] * 12 + [True] * 28


@pytest.mark.parametrize("seed", range(5))
def test_going_to_a_rarer_goal_is_a_failure_only_where_that_goal_is_not_observed(seed):
    rng = np.random.default_rng(seed)
    goals = np.where(np.arange(40) < 12, -1.0, 1.0)[:, None]
    places = goals * np.linspace(0, 2, 40).clip(max=1) + rng.normal(0, 0.01, (40, 40))
    episodes = th.tensor(np.stack([places, goals + 0 * places], -1), dtype=th.float32)
    assert not find_strays(list(episodes), False).any()
    assert find_strays(list(episodes[..., :1]), False).tolist() == [True] * 12 + [False] * 28


def test_a_gaits_speed_earns_nothing_halfway_to_the_postures_at_which_it_terminates(tmp_path):
    demos = expert_demos("oirl/Hopper-v0", 12)
    save_reward(learned(make_venv("oirl/Hopper-v0", 16, 0), demos, 22_000).reward_test, tmp_path / "reward.npz")
    reward = load_reward(tmp_path / "reward.npz")
    brinks = reward.heads.falls[1]
    # Hopper terminates beyond an angle of 0.2. In so short a run it is only sure to fall backwards.
    assert -0.22 < brinks[0, 1] <= -0.2 and brinks[1, 1] >= 0.2 and brinks[:, 2:].isinf().all()
    striding = max(demos, key=len).obs[200:]
    toppling, taller = striding.copy(), striding.copy()
    toppling[:, 1], taller[:, 0] = -0.15, taller[:, 0] + 1
    levels = [reward.locate(obs)[0].mean() for obs in (striding, taller, toppling)]
    assert levels == pytest.approx([1, 1, 0], abs=0.1)


class WithClocks(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-1, 1, (env.observation_space.shape[0] + 2,), np.float32)

    def reset(self, **kwargs):
        self.t = -1
        return super().reset(**kwargs)

    def observation(self, obs):
        self.t += 1
        return np.float32([*obs, 1 - self.t / 100, 0.98**self.t])


def test_columns_that_tell_the_time_change_neither_the_discount_nor_the_reward():
    def make():
        return WithClocks(gym.make("oirl/PickPlace-v0"))

    script = SCRIPTS["oirl/PickPlace-v0"]
    demos = scripted_demos(make(), lambda env, obs, rng: script(env, obs[:-2], rng), 30, 0)[0]
    reward = learned(make_vec_env(make, 16, seed=0), demos, 12_000).reward_test
    assert (reward.spec.gamma, reward.n_heads) == (0.95, 3)
    obs = demos[0].obs
    assert np.array_equal(reward.locate(obs)[0], reward.locate(np.c_[obs[:, :-2], obs[::-1, -2:]])[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_reading_is_a_clock_only_if_an_untrained_policy_cannot_change_it(seed):
    rng, time = np.random.default_rng(seed), np.arange(60.0)

    def episode(steady):
        return th.tensor(np.c_[np.sin(time / 3), steady, rng.normal(size=60), time > 30], dtype=th.float32)

    demos, aimless = (
        [episode(time)[: rng.integers(40, 60)] for _ in range(5)],
        episode(rng.integers(2, size=60).cumsum()),
    )
    assert find_clocks(demos, aimless[1:], aimless.diff(dim=0)).tolist() == [True, False, False, False]
    assert not find_clocks(demos[:1] * 2, None, None).any()


class WithLastFrame(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 * env.observation_space.shape[0],), np.float32)

    def reset(self, **kwargs):
        self.last = None
        return super().reset(**kwargs)

    def observation(self, obs):
        last, self.last = self.last, obs
        return np.append(obs, obs if last is None else last)


def test_no_stage_of_a_task_that_comes_to_rest_asks_for_a_speed_or_magnifies_what_moves_later():
    def make():
        return WithLastFrame(gym.make("oirl/PickPlace-v0"))

    size = make().observation_space.shape[0] // 2
    script = SCRIPTS["oirl/PickPlace-v0"]
    demos = scripted_demos(make(), lambda env, obs, rng: script(env, obs[:size], rng), 30, 0)[0]
    heads = learned(make_vec_env(make, 16, seed=0), demos, 12_000).reward_test.heads.cpu()
    hand = [index for index, name in enumerate(make().unwrapped.columns) if name.startswith("hand")]
    states = th.tensor(np.concatenate([demo.obs for demo in demos]))
    assert len(heads.stages) > 1
    for stage in heads.stages:
        assert not any((stage.mix[index] * stage.mix[index + size]).any() for index in hand)
        assert stage.terms(states).square().mean(0).max() < 1.3


def test_the_last_stage_asks_where_the_block_is_and_not_where_the_hand_is():
    demos = expert_demos("oirl/PickPlace-v0", 30)
    reward = learned(make_venv("oirl/PickPlace-v0", 16, 0), demos, 12_000).reward_test
    last, names = reward.heads.stages[-1], reward.column_names
    asked = {last.name(term, names)[0] for term in last.weights.view(3, -1).sum(0).nonzero()[:, 0].tolist()}
    assert {f"block_{axis} - goal_{axis}" for axis in "xyz"} <= asked
    assert all("block" in term for term in asked)


def test_a_falling_bodys_height_is_no_speed_and_outweighs_the_speed_that_it_must_land_at():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 50)
    pull = rng.uniform(0.9, 1.1, (40, 1))
    falls = th.tensor(np.stack([1 - pull * time**2, -2 * pull * time], -1), dtype=th.float32)
    descents = [th.tensor(np.c_[x * (1 - time), -x * (time < 1)], dtype=th.float32) for x in pull[:, 0]]
    course = single_stage(descents, th.ones(2, dtype=th.bool), True, rng)
    aimless = {"aimless": falls[:, 1:].flatten(0, 1), "aimless_moves": falls.diff(dim=1).flatten(0, 1)}
    course = dataclasses.replace(course, **aimless)
    assert course.speeds(th.eye(2)).tolist() == [False, True]
    stage = course.untrained(0, rng)
    fit_weights(stage, [order_examples(course, 0, stage, rng)])
    hovering, descending = stage(th.tensor([[1.0, 0.0], [0.5, -1.0]]))
    assert descending > hovering


def test_landmarks_give_each_codes_place_and_patterns_wherever_they_are():
    grids = th.zeros(2, 9, 5, 1)
    grids[0, 2, 2] = grids[1, 6, 2] = 1
    features = Landmarks(spaces.Box(0, 2, (9, 5, 1), np.uint8))(grids)
    assert th.equal(features[0, :32], features[1, :32])
    assert features[:, 32:35].tolist() == [[1, 1, 0]] * 2
    assert features[:, 37:].tolist() == [[-1, 0, 0, 0], [1, 0, 0, 0]]
