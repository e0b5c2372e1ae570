"""What Gymnasium allows works with OptionPPO, or is refused before training."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from toy_tasks import VECTOR, Clock, NoFinalObs, Noise, small_generator
from vector_envs import MODES, vector_env

from sb3_options import OptionPPO, export_onnx
from sb3_options.acting import Actor, actor_for
from sb3_options.vector_env import from_vector_env

OFFSETS = {
    "discrete": spaces.Discrete(3, start=1),
    "negative": spaces.Discrete(3, start=-1),
    "multidiscrete": spaces.MultiDiscrete([2, 3], start=[5, -1]),
}
GOALS = spaces.Dict([("observation", VECTOR), ("goal", spaces.Box(-1, 1, (2,), np.float64)), ("achieved", VECTOR)])


def from_zero(space):
    return spaces.Discrete(space.n) if isinstance(space, spaces.Discrete) else spaces.MultiDiscrete(space.nvec)


@pytest.mark.parametrize("name", OFFSETS)
def test_an_offset_only_renames_observations_and_actions(name):
    space = OFFSETS[name]
    shifted, plain = (
        small_generator(make_vec_env(lambda x=x: Noise(x, x), 2, seed=0)).learn(64) for x in (space, from_zero(space))
    )
    np.testing.assert_array_equal(shifted.policy.parameters_to_vector(), plain.policy.parameters_to_vector())
    obs = plain.env.reset()
    actions = plain.predict(obs, deterministic=True)[0]
    np.testing.assert_array_equal(shifted.predict(obs + space.start, deterministic=True)[0], actions + space.start)
    params = plain.policy.heads(th.tensor(obs)).action_params[:, 0]
    th.testing.assert_close(
        shifted.policy.action_dist.executed_log_prob(params, th.tensor(actions + space.start).float().view(2, -1)),
        plain.policy.action_dist.log_prob(params, th.tensor(actions).view(2, -1)),
    )


def test_onnx_keeps_offsets():
    runtime = pytest.importorskip("onnxruntime")
    space = OFFSETS["discrete"]
    model = small_generator(make_vec_env(lambda: Noise(space, space)))
    export_onnx(model.policy, "policy.onnx")
    inputs = {"obs": np.arange(1, 4), "prev_option": np.full(3, -1), "prev_survival": np.ones(3, np.float32)}
    exported = runtime.InferenceSession("policy.onnx").run(None, inputs)[0]
    np.testing.assert_array_equal(exported, model.predict(inputs["obs"], deterministic=True)[0])


@pytest.mark.parametrize(
    ("observations", "actions", "advice"),
    [
        (spaces.Tuple([VECTOR, spaces.Discrete(2)]), VECTOR, "FlattenObservation"),
        (spaces.Dict(inner=spaces.Dict(x=VECTOR)), VECTOR, "FlattenObservation"),
        (spaces.Dict(mission=spaces.Text(5)), VECTOR, "FlattenObservation"),
        (spaces.MultiDiscrete([[2, 2], [2, 2]]), VECTOR, "FlattenObservation"),
        (spaces.Box(0, 1, ()), VECTOR, "FlattenObservation"),
        (VECTOR, spaces.Tuple([VECTOR]), "ActionWrapper"),
        (VECTOR, spaces.MultiDiscrete([[2, 2], [2, 2]]), "ActionWrapper"),
    ],
)
def test_other_spaces_are_refused_with_the_wrapper_to_use(observations, actions, advice):
    with pytest.raises(ValueError, match=advice):
        small_generator(Noise(observations, actions))


@pytest.mark.parametrize(("space", "asynchronous"), [(VECTOR, False), (GOALS, False), (VECTOR, True)])
@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_steps_as_sb3s_own_does(mode, space, asynchronous):
    ours = from_vector_env(vector_env(lambda: Noise(space), mode, asynchronous))
    theirs = make_vec_env(lambda: Noise(space), 2)
    ours.seed(3), theirs.seed(3)
    np.testing.assert_equal(dict(ours.reset()) if space is GOALS else ours.reset(), theirs.reset())
    endings = set()
    for _ in range(60):
        (*step, infos), (*expected, expected_infos) = (x.step(np.zeros((2, 2), np.float32)) for x in (ours, theirs))
        np.testing.assert_equal(step, expected)
        for index in np.flatnonzero(step[2]):
            for key in ("terminal_observation", "TimeLimit.truncated"):
                np.testing.assert_equal(infos[index][key], expected_infos[index][key])
            assert infos[index]["episode"]["l"] == expected_infos[index]["episode"]["l"]
            endings.add(infos[index]["TimeLimit.truncated"])
    assert endings == {False, True}
    assert not ours.unwrapped.has_attr("missing")
    assert ours.get_attr("max_steps") == [10, 10]
    ours.close()


@pytest.mark.parametrize("mode", MODES)
def test_option_ppo_takes_a_vector_env(mode):
    model = small_generator(vector_env(Clock, mode)).learn(32)
    np.testing.assert_array_equal(model.rollout_buffer.observations[:, 0, 0], np.arange(16) % 10)
    model.save("model")
    loaded = OptionPPO.load("model", vector_env(Clock, mode))
    assert evaluate_policy(loaded, loaded.get_env(), 2)[0] == 10_000


@pytest.mark.skipif(len(MODES) == 1, reason="This Gymnasium always resets in the same step.")
def test_a_vector_env_that_must_spend_a_step_on_resets_is_refused():
    for env in (
        gym.make_vec("CartPole-v1", 2, "vector_entry_point"),
        gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2, "sync")),
        gym.make_vec("CartPole-v1", 2, "async", {"shared_memory": False}),
    ):
        with pytest.raises(ValueError, match="vectorization_mode='sync'"):
            OptionPPO("MlpPolicy", env)
        env.close()


@pytest.mark.skipif(len(MODES) == 1, reason="This Gymnasium has no vector wrappers.")
def test_a_vector_envs_wrappers_stay_in_force():
    wrappers = gym.wrappers.vector
    env = wrappers.TransformObservation(vector_env(Clock, MODES[0]), lambda obs: 10 - obs)
    model = small_generator(wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(env))).learn(32)
    np.testing.assert_array_equal(model.rollout_buffer.observations[:, 0, 0], 10 - np.arange(16) % 10)
    assert [episode["l"] for episode in model.ep_info_buffer] == [10, 10]


def test_a_time_out_without_its_observation_is_bootstrapped_from_the_one_before():
    model = small_generator(NoFinalObs(make_vec_env(Clock)), n_options=1, learning_rate=0).learn(16)
    assert model.rollout_buffer.next_values[9] == pytest.approx(model.policy.predict_values(th.tensor([[9.0]])).item())


def test_a_dict_of_vectors_acts_in_numpy_as_the_network_does():
    venv = make_vec_env(lambda: Noise(GOALS), 2, seed=0)
    policy, obs = small_generator(venv, learning_rate=0.02).learn(64).policy, venv.reset()
    actor = actor_for(policy)
    assert type(actor) is not Actor
    for ours, expected in zip(actor.outputs(policy, obs)[:2], Actor(policy).outputs(policy, obs), strict=False):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    actions = policy.predict(obs, deterministic=True)[0]
    for convert in (np.array, list):
        single = {key: convert(obs[key][1]) for key in reversed(obs)}
        np.testing.assert_allclose(policy.predict(single, deterministic=True)[0], actions[1], atol=1e-6)


def test_the_model_knows_whether_gamma_was_chosen():
    venv = VecNormalize(make_vec_env(Clock))
    model = small_generator(venv)
    assert (model.gamma, type(model.gamma), model.gamma_is_default) == (0.99, float, True)
    assert not small_generator(venv, gamma=model.gamma).gamma_is_default
    model.save("default")
    assert OptionPPO.load("default").gamma_is_default
    assert not OptionPPO.load("default", gamma=0.99).gamma_is_default
    assert not OptionPPO.load("default", custom_objects={"gamma": 0.9}).gamma_is_default
    model.gamma = 0.99
    assert not model.gamma_is_default
    model.set_gamma(0.9)
    assert (model.gamma, model.rollout_buffer.gamma, venv.gamma) == (0.9, 0.9, 0.9)
    model.save("chosen")
    loaded = OptionPPO.load("chosen")
    assert (loaded.gamma, loaded.rollout_buffer.gamma, loaded.gamma_is_default) == (0.9, 0.9, False)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.set_gamma(99)
