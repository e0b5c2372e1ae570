"""Spaces, vector environments and wrappers, in OIRL, with_reward and new_learner."""

import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from imitation.rewards import reward_nets
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common import callbacks, vec_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from toy_tasks import VECTOR, Clock, Corridor, NoFinalObs, Noise, random_demos, small_generator, small_trainer
from vector_envs import MODES, vector_env

from imitation_oirl import OIRL, Recipe, load_reward, new_learner, save_reward, with_reward
from imitation_oirl.rewards.steps import plain
from imitation_oirl.rewards.wrapper import LearnedRewardEnv
from imitation_oirl.rl import rollouts
from imitation_oirl.rl.recording import RecordingEnv
from sb3_options import OptionPPO, RolloutCallback, batches
from sb3_options.deferral import PassThrough

SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}


def trained_reward(make_env, **kwargs):
    trainer = small_trainer(make_env, **kwargs)
    trainer.train(64)
    return trainer.reward_test


@pytest.mark.parametrize("space", [spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3], start=[5, -1])])
def test_an_offset_only_renames_a_rewards_inputs(space):
    from_zero = spaces.Discrete(3) if isinstance(space, spaces.Discrete) else spaces.MultiDiscrete(space.nvec)
    recipe = Recipe(cloning_updates=5, use_action=True)
    shifted, unshifted = (trained_reward(lambda x=x: Noise(x, x), recipe=recipe) for x in (space, from_zero))
    save_reward(shifted, "reward")
    shifted = load_reward("reward", Noise(space, space))
    from_zero.seed(0)
    values, done = np.array([from_zero.sample() for _ in range(8)]), np.arange(8) < 2
    expected = unshifted.predict_processed(values, values, values, done)
    np.testing.assert_allclose(shifted.predict_processed(*[values + space.start] * 3, done), expected, atol=1e-5)
    assert new_learner(Noise(space, space), shifted, **SMALL).learn(16).num_timesteps == 16


def test_what_counts_from_zero_is_refused_on_an_offset():
    def make():
        return Noise(action_space=spaces.Discrete(3, start=1))

    venv = make_vec_env(make, 2)
    with pytest.raises(TypeError, match="Use OptionPPO"):
        small_trainer(make, gen_algo=small_generator(venv, PPO))
    with pytest.raises(ValueError, match="count discrete values from 0"):
        small_trainer(make, reward_net=reward_nets.BasicRewardNet(venv.observation_space, venv.action_space))
    with pytest.raises(ValueError, match="count actions from 0"):
        small_generator(with_reward(venv, small_trainer(make).reward_test), PPO).learn(32)


def test_tuple_observations_are_refused_with_the_wrapper_to_use():
    env, reward = gym.make("Blackjack-v1"), small_trainer().reward_test
    for use in (OIRL, lambda env: with_reward(env, reward), lambda env: new_learner(env, None)):
        with pytest.raises(ValueError, match="FlattenObservation"):
            use(env)


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_gives_only_real_transitions(mode):
    env = vector_env(Clock, mode)
    trainer = small_trainer(Clock, venv=env, gen_algo=OptionPPO("MlpPolicy", env, **SMALL))
    trainer.train(32)
    steps = trainer._source.recent.steps
    np.testing.assert_array_equal(steps.obs[::2, 0], np.arange(16) % 10)
    np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)
    assert not steps.terminated.any()
    learner = new_learner(env, trainer.reward_test, **SMALL).learn(32)
    assert [episode["r"] for episode in learner.ep_info_buffer] == [10_000] * 2


def test_without_final_observations_both_sides_end_in_the_state_before():
    trainer = small_trainer(Corridor, venv=NoFinalObs(make_vec_env(Corridor, 2, seed=0)))
    with pytest.warns(UserWarning, match="terminal_observation"):
        trainer.train(320)
    steps = trainer._source.recent.steps
    assert set(steps.next_obs[steps.terminated, 0]) <= {1 / 8, 7 / 8}
    assert not trainer.reward_test.spec.final_obs_known


class Goals(Noise):
    def __init__(self):
        super().__init__(spaces.Dict(observation=VECTOR, achieved_goal=VECTOR, desired_goal=VECTOR))

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.full(len(achieved_goal), 1000.0)


def test_hindsight_replay_never_gets_the_true_reward():
    def sac(env):
        settings = {"buffer_size": 99, "learning_starts": 12, "policy_kwargs": {"net_arch": [8]}}
        return SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **settings)

    venv = make_vec_env(Goals)
    with pytest.raises(TypeError, match="HerReplayBuffer"):
        small_trainer(Goals, venv=venv, gen_algo=sac(venv))
    model = sac(with_reward(venv, small_trainer(Goals).reward_test))
    with pytest.raises(ValueError, match="HerReplayBuffer"):
        model.learn(20)
    assert model._n_updates == 0


def monitored_outside(filename=None):
    return VecMonitor(vec_env.VecCheckNan(VecNormalize(DummyVecEnv([Clock] * 2))), filename)


@pytest.mark.filterwarnings("ignore:Training and eval env are not of the same type")
def test_a_monitor_outside_vec_normalize_reports_the_true_returns():
    trainer = small_trainer(Clock, venv=monitored_outside("log"))
    evaluation = callbacks.EvalCallback(monitored_outside(), n_eval_episodes=1, eval_freq=16, verbose=0)
    trainer.train(32, evaluation)
    assert np.isfinite(evaluation.last_mean_reward)
    assert list(load_results(".").r) == [10_000] * 2
    target = with_reward(monitored_outside(), trainer.reward_test)
    learners = [small_generator(target, PPO), new_learner(monitored_outside(), trainer.reward_test, **SMALL)]
    for model in (trainer.gen_algo, *(learner.learn(32) for learner in learners)):
        assert [episode["r"] for episode in model.ep_info_buffer] == [10_000] * 2
    assert evaluate_policy(learners[0], target, 2)[0] == 10_000


def test_a_video_recorder_outside_vec_normalize_goes_on_filming():
    pytest.importorskip("moviepy")

    class Filmed(Clock):
        render_mode, metadata = "rgb_array", {"render_modes": ["rgb_array"], "render_fps": 10}

        def render(self):
            return np.zeros((16, 16, 3), np.uint8)

    venv = vec_env.VecVideoRecorder(VecNormalize(DummyVecEnv([Filmed])), "videos", lambda step: step == 0, 4)
    new_learner(venv, small_trainer(Clock).reward_test, **SMALL).learn(16)
    assert any(name.endswith(".mp4") for name in os.listdir("videos"))


def test_a_wrapper_that_could_change_normalised_steps_is_refused():
    class Scaled(vec_env.VecEnvWrapper):
        reset = step_wait = None

    with pytest.raises(ValueError, match="Scaled is outside VecNormalize"):
        with_reward(Scaled(VecNormalize(make_vec_env(Noise))), small_trainer().reward_test)


def test_a_new_learner_is_evaluated_on_a_plain_normalised_environment():
    model, plain_env = new_learner(Clock(), small_trainer(Clock).reward_test, **SMALL), make_vec_env(Clock)
    evaluation = callbacks.EvalCallback(VecNormalize(plain_env), n_eval_episodes=1, eval_freq=16, verbose=0)
    model.learn(16, evaluation)
    assert evaluation.last_mean_reward == 10_000


def test_periodic_callbacks_count_the_scouts_steps(monkeypatch):
    monkeypatch.setattr("imitation_oirl.algorithms.schedule._SHORTEST_PHASE", 32)
    trainer, seen = small_trainer(), []
    watch = callbacks.ConvertCallback(lambda step, _: seen.append(step["actions"]) or True)
    trainer.train(8 * 32, [callbacks.CheckpointCallback(24, "saved"), watch])
    assert sorted(int(name.split("_")[2]) for name in os.listdir("saved")) == [48, 96, 144, 192, 240]
    assert 2 * len(seen) == 8 * 32 - trainer._schedule.scout.num_timesteps < 8 * 32


@pytest.mark.parametrize("space", [VECTOR, spaces.Discrete(4), spaces.Dict(vector=VECTOR, choice=spaces.Discrete(2))])
def test_a_reward_takes_a_single_step(space):
    trainer = small_trainer(lambda: Noise(space))
    trainer.train(64)
    obs, acts = plain(random_demos(lambda: Noise(space))[0].obs), np.zeros((1, 2), np.float32)
    batch = batches.take(obs, slice(1)), acts, batches.take(obs, slice(1, 2))
    for method in (trainer.reward_test.predict, trainer.reward_test.predict_processed, trainer.reward_train.predict):
        single = method(*(batches.take(part, 0) for part in batch), True)
        assert (np.shape(single), single) == ((), method(*batch, np.array([True]))[0])


class Counted:
    """A reward function that counts its calls."""

    n_calls = 0

    def __call__(self, steps, options):
        self.n_calls += 1
        return 3 + steps.obs[:, 0] * steps.next_obs[:, 1] + steps.acts[:, 0] - 5 * steps.terminated


@pytest.mark.parametrize("settings", [None, {}, {"clip_reward": 1.0, "gamma": 0.8}, {"training": False}])
def test_deferring_rewards_changes_nothing_but_the_number_of_calls(settings):
    def train(callback):
        venv = LearnedRewardEnv(make_vec_env(Noise, 2, seed=0), reward := Counted())
        venv = venv if settings is None else VecNormalize(venv, **settings)
        small_generator(venv).save("model")
        return OptionPPO.load("model", venv).learn(96, callback), reward.n_calls

    (deferred, few), (stepwise, many) = train(RolloutCallback()), train(lambda *_: True)
    assert (few, many) == (3, 48)
    np.testing.assert_allclose(deferred.rollout_buffer.rewards, stepwise.rollout_buffer.rewards, atol=1e-4)
    np.testing.assert_allclose(deferred.rollout_buffer.returns, stepwise.rollout_buffer.returns, atol=1e-4)
    if settings is not None:
        np.testing.assert_allclose(*([*vars(model.env.ret_rms).values()] for model in (deferred, stepwise)), 1e-4)


def test_rewards_are_not_deferred_past_a_wrapper_that_reads_them():
    venv = VecMonitor(LearnedRewardEnv(DummyVecEnv([Clock]), lambda steps, _: steps.obs[:, 0]))
    assert small_generator(venv).learn(16).ep_info_buffer[0]["r"] == sum(range(10))


class InPlaceClocks(vec_env.VecEnv):
    """Two clocks in a VecEnv that never replaces an attribute."""

    close = set_attr = None

    def __init__(self):
        self.times = np.zeros((2, 1), np.float32)
        super().__init__(2, Clock.observation_space, Clock.action_space)

    def reset(self):
        self.times[:] = 0
        return self.times

    def step_async(self, actions):
        self.times[:] += 1

    def step_wait(self):
        dones = self.times[:, 0] == 10
        infos = [{"terminal_observation": time.copy(), "TimeLimit.truncated": True} for time in self.times]
        return self.reset() if dones.any() else self.times, np.ones(2), dones, infos

    def get_attr(self, name, indices=None):
        return [getattr(Clock, name)] * 2

    def env_method(self, *args, **kwargs):
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * 2


ENVIRONMENTS = {
    "dummy": lambda: make_vec_env(Clock, 2),
    "workers": lambda: vec_env.SubprocVecEnv([Clock] * 2, "fork"),
    "in place": InPlaceClocks,
    "plain": lambda: gym.wrappers.TimeLimit(Clock(), 10),
}


@pytest.mark.parametrize(
    ("name", "use"),
    [*((name, use) for name in ENVIRONMENTS for use in ("none", "reset")), ("dummy", "step"), ("workers", "step")],
)
def test_episodes_restart_only_after_outside_use(name, use):
    venv = ENVIRONMENTS[name]()
    trainer = small_trainer(Clock, venv=venv, gen_replay_buffer_capacity=999)
    actions = {"none": lambda: None, "reset": venv.reset, "step": lambda: venv.step(np.zeros(2, int))}
    trainer.train(2 * trainer.gen_train_timesteps, lambda _: actions[use]())
    expected = np.arange(32) % 10 if use == "none" else np.arange(32) % 16 % 10
    np.testing.assert_array_equal(trainer._source.recent.steps.obs[:: trainer.venv.num_envs, 0], expected)
    assert not {"reset", "step", "step_async"} & vars(venv).keys()
    if name == "workers":
        venv.close()


def test_learners_share_one_environment_and_may_start_mid_episode():
    class StartsLate(PassThrough):
        def reset(self):
            self.venv.reset()
            return [self.venv.step(np.zeros(1, int)) for _ in range(3)][-1][0]

    env, firsts = RecordingEnv(make_vec_env(Clock), None), []
    early, late = small_generator(env), small_generator(StartsLate(env))
    for learner in (early, early, late, late, early):
        callback = rollouts.start_learning(learner, [], 16)
        (steps, _), _ = rollouts.run_rollout(learner, env, callback, lambda steps, _: steps.obs[:, 0], 1.0)
        np.testing.assert_array_equal(learner.rollout_buffer.rewards, learner.rollout_buffer.observations[..., 0])
        firsts.append(steps.obs[0, 0])
    assert firsts == [0, 6, 3, 9, 0]
