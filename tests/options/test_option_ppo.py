import copy
import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from toy_tasks import ACTION_SPACES, OBSERVATION_SPACES, Noise, small_generator

from sb3_options import OptionPPO, RolloutCallback, export_onnx
from sb3_options.losses import Coefficients, ppoc_loss
from sb3_options.option_math import NO_OPTION


def noise_venv(observations="vector", actions="box"):
    return make_vec_env(lambda: Noise(OBSERVATION_SPACES[observations], ACTION_SPACES[actions]), 2, seed=0)


def collect(model):
    _, callback = model._setup_learn(1)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    return model.rollout_buffer


def test_takes_ppos_arguments_in_order():
    theirs = list(inspect.signature(PPO).parameters.values())
    ours = list(inspect.signature(OptionPPO).parameters.values())
    assert [(x.name, x.default) for x in ours[: len(theirs)]] == [(x.name, x.default) for x in theirs]
    assert all(x.kind is x.KEYWORD_ONLY for x in ours[len(theirs) :])


@pytest.mark.parametrize(
    ("actions", "extra"),
    [
        *((name, {}) for name in ("box", "discrete", "multidiscrete", "multibinary")),
        ("box", {"use_sde": True}),
        ("box", {"clip_range_vf": 0.05, "normalize_advantage": False}),
    ],
)
def test_one_option_has_ppos_values_losses_and_gradients(actions, extra):
    """With plain gradient steps of rate 1, equal weights afterwards mean equal gradients."""
    settings = {"batch_size": 32, "n_epochs": 3, "ent_coef": 0.1, "learning_rate": 1.0, "max_grad_norm": 0.1, **extra}
    settings["policy_kwargs"] = {"optimizer_class": th.optim.SGD}
    ours = small_generator(noise_venv(actions=actions), n_options=1, **settings)
    ppo = small_generator(noise_venv(actions=actions), PPO, **settings)
    assert not ours.policy.load_state_dict(ppo.policy.state_dict(), strict=False).unexpected_keys
    buffer = collect(ours)
    with th.no_grad():
        for step in range(16):
            taken = th.tensor(buffer.actions[step])
            values, log_probs, _ = ppo.policy.evaluate_actions(
                th.tensor(buffer.observations[step]), taken.squeeze(1) if actions == "discrete" else taken
            )
            rewards = buffer.rewards[step].copy()
            for _, env, final in (x for x in buffer._timeouts if x[0] == step):
                rewards[env] += 0.99 * ppo.policy.predict_values(th.tensor(final[None])).item()
            row = (buffer.observations[step], buffer.actions[step], rewards, buffer.episode_starts[step])
            ppo.rollout_buffer.add(*row, values, log_probs)
        last_values = ppo.policy.predict_values(th.tensor(ours._last_obs))
    ppo.rollout_buffer.compute_returns_and_advantage(last_values, buffer.dones[-1])
    assert buffer._timeouts
    np.testing.assert_allclose(buffer.advantages, ppo.rollout_buffer.advantages, atol=1e-5)

    ppo.set_logger(Logger(None, []))
    ours.train()
    ppo.train()
    for name in ("loss", "policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction"):
        key = f"train/{name}"
        assert ours.logger.name_to_value[key] == pytest.approx(ppo.logger.name_to_value[key], abs=1e-4), name
    for name, weight in ppo.policy.state_dict().items():
        th.testing.assert_close(ours.policy.state_dict()[name], weight, atol=1e-4, rtol=1e-4)


class TwoStates(gym.Env):
    """The action is the next state. Each pair of state and action has its own reward."""

    REWARDS = np.array([[0.0, 1.0], [2.0, -1.0]])
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = self.t = 0
        return 0, {}

    def step(self, action):
        reward, self.state, self.t = self.REWARDS[self.state, action], int(action), self.t + 1
        return self.state, reward, False, self.t == 7, {}


def test_advantages_equal_exact_values_on_a_small_mdp():
    model = OptionPPO(
        "MlpPolicy",
        TwoStates(),
        n_steps=64,
        gamma=0.9,
        gae_lambda=0.0,
        n_options=2,
        seed=0,
        policy_kwargs={"net_arch": []},
        device="cpu",
    )
    policy = model.policy
    with th.no_grad():
        policy.action_net.weight.normal_()
        policy.option_net.weight.normal_(0, 0.5)
        policy.option_net.bias.zero_()
        heads = policy.heads(th.arange(2))
        pi, beta, over = (
            heads.action_params.softmax(-1),
            heads.termination_logits.sigmoid(),
            heads.option_logits.softmax(-1),
        )
        q = th.zeros(2, 2)
        for _ in range(300):  # Sutton, Precup and Singh's equations, indexed [state, option, action].
            arrival = (1 - beta) * q + beta * (over * q).sum(1, keepdim=True)
            q_action = th.tensor(TwoStates.REWARDS).float()[:, None] + 0.9 * arrival.T[None]
            q = (pi * q_action).sum(-1)
        policy.value_net.weight.copy_(q.T)
        policy.value_net.bias.zero_()
    buffer = collect(model)
    states, options, actions = buffer.observations.ravel(), buffer.options.ravel(), buffer.actions.ravel().astype(int)
    assert set(options) == {0, 1}
    np.testing.assert_allclose(
        buffer.advantages.ravel(), (q_action - q[..., None])[states, options, actions], atol=1e-4
    )


def test_ppoc_ends_the_running_option_where_it_is_worse():
    model = small_generator(noise_venv(), n_options=2)
    batch = collect(model).samples().take(th.arange(3))
    batch = batch._replace(prev_options=th.tensor([0, 1, NO_OPTION]), old_q_values=th.tensor([[1.0, 3.0]] * 3))
    logits = th.zeros(2, 3, 2, requires_grad=True)
    heads = model.policy.heads(batch.observations)._replace(termination_logits=logits[0], option_logits=logits[1])
    ppoc_loss(heads, batch, th.tensor(1.0), Coefficients(*[th.tensor(0.1)] * 7)).backward()
    # V = 2, sigmoid'(0) = 1/4, and the mean is over 3 rows.
    th.testing.assert_close(logits.grad[0], th.tensor([[-1 + 0.1, 0], [0, 1 + 0.1], [0, 0]]) / 12)
    th.testing.assert_close(logits.grad[1], th.tensor([[0.5, -0.5]] * 3) / 3)


class Cue(gym.Env):
    """Shows at the first step which action will pay at the fourth. Without memory, half is the best."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([0, self.t / 4]), float(self.t == 4 and action == self.cue), self.t == 4, False, {}


@pytest.mark.parametrize(("kind", "solves"), [(OptionPPO, True), (PPO, False)])
def test_only_options_solve_a_task_that_needs_persistence(kind, solves):
    model = kind("MlpPolicy", make_vec_env(Cue, 16, seed=0), 2e-3, n_steps=64, batch_size=256, n_epochs=5, seed=0)
    score, _ = evaluate_policy(model.learn(40_000), make_vec_env(Cue, 10, seed=1), 200)
    assert score > 0.95 if solves else score < 0.62


@pytest.mark.parametrize(
    ("observations", "actions"),
    [*((name, "discrete") for name in OBSERVATION_SPACES), *(("vector", name) for name in ACTION_SPACES)],
)
def test_every_space_trains_and_survives_saving(observations, actions):
    venv = noise_venv(observations, actions)
    model = small_generator(venv, n_options=3)
    before = model.policy.parameters_to_vector()
    model.learn(64).save("model")
    assert not np.array_equal(before, model.policy.parameters_to_vector())
    model.policy.save("policy")
    obs = venv.envs[0].reset(seed=0)[0]
    action, state = model.predict(obs, deterministic=True)
    assert venv.action_space.contains(np.asarray(action, venv.action_space.dtype))
    for loaded in (OptionPPO.load("model"), type(model.policy).load("policy")):
        np.testing.assert_equal(loaded.predict(obs, deterministic=True), (action, state))


def test_a_newer_model_format_is_refused():
    model = small_generator(noise_venv())
    model.format_version += 1
    model.save("model")
    with pytest.raises(ValueError, match="format version 2"):
        OptionPPO.load("model")


def test_deterministic_options_end_at_their_median_duration():
    policy = small_generator(noise_venv(), n_options=2).policy
    with th.no_grad():
        policy.option_net.weight.zero_()
        policy.option_net.bias[2:] = th.tensor([0.0, 5.0])
    obs, state, options = np.zeros((1, 3), np.float32), (np.array([0]), np.ones(1)), []
    assert policy.predict(obs, None, np.array([False]), True)[1][0] == 1
    assert policy.predict(obs, state, np.array([True]), True)[1][0] == 1
    for _ in range(8):
        state = policy.predict(obs, state, np.array([False]), True)[1]
        options.append(int(state[0][0]))
    assert options == [0] * 6 + [1] * 2  # 0.9 ** 7 is the first power below a half.


@pytest.mark.parametrize("hooked", [False, True])
def test_acting_follows_the_networks_distributions(hooked):
    policy = small_generator(noise_venv(), n_options=3).policy
    obs = np.tile(np.float32([0.3, -0.5, 0.1]), (20_000, 1))
    policy.predict(obs)
    policy.load_from_vector(0.15 * np.random.normal(size=len(policy.parameters_to_vector())))  # It moves the weights.
    policy.log_std.data -= 3
    if hooked:
        policy.option_net.register_forward_hook(lambda module, inputs, output: 3 * output)
    actions, (options, _) = policy.predict(obs, (np.ones(len(obs), int), np.ones(len(obs))))
    with th.no_grad():
        heads = policy.heads(th.tensor(obs[:1]))
    np.testing.assert_allclose(np.bincount(options) / len(obs), heads.transition(th.tensor([1]))[0], atol=0.012)
    np.testing.assert_allclose(actions[options == 1].mean(0), heads.action_params[0, 1, :2], atol=0.01)
    np.testing.assert_allclose(actions[options == 1].std(0), heads.action_params[0, 1, 2:].exp(), rtol=0.05)


def test_callbacks_see_ppos_locals_and_change_nothing():
    class Watch(BaseCallback):
        def _on_step(self):
            seen.append([np.array(self.locals[name]).ravel() for name in ("values", "log_probs", "options")])
            return {"obs_tensor", "actions", "clipped_actions", "new_obs", "rewards", "infos", "n_steps"} <= set(
                self.locals
            )

    seen = []
    watched = small_generator(noise_venv()).learn(32, Watch())
    buffer = watched.rollout_buffer
    np.testing.assert_allclose(seen, np.stack([buffer.values, buffer.log_probs, buffer.options], 1), atol=1e-5)
    alone = small_generator(noise_venv()).learn(32)
    np.testing.assert_array_equal(watched.policy.parameters_to_vector(), alone.policy.parameters_to_vector())


class Marks(RolloutCallback):
    def _on_training_start(self):
        self.marks = []

    def _on_rollout_start(self):
        self.marks.append(("start", self.num_timesteps))

    def _on_rollout_end(self):
        self.marks.append(("end", self.num_timesteps))


@pytest.mark.parametrize("kind", [PPO, OptionPPO])
def test_a_rollout_callback_is_called_at_both_ends_and_keeps_the_fast_path(kind):
    callback = Marks()
    small_generator(noise_venv(), kind).learn(64, [callback, RolloutCallback()])
    assert callback.marks == [("start", 0), ("end", 32), ("start", 32), ("end", 64)]
    assert callback.n_calls == (0 if kind is OptionPPO else 32)


def test_a_rollout_callback_that_defines_a_step_gets_it():
    class Stop(RolloutCallback):
        def _on_step(self):
            return self.num_timesteps < 6

    assert small_generator(noise_venv()).learn(64, [Marks(), Stop()]).num_timesteps == 6


def test_logs_option_figures():
    model = small_generator(make_vec_env("Pendulum-v1", 2), n_steps=1024, n_options=2)
    options = collect(model).options
    logged = model.logger.name_to_value
    assert logged["options/usage_1"] == pytest.approx(options.mean())
    assert logged["options/switch_rate"] == pytest.approx(
        0.05, abs=0.015
    )  # It ends 10% of the time, and half come back.
    assert logged["options/duration"] == pytest.approx(1 / (0.05 + 1 / 200), rel=0.25)
    assert abs(logged["options/divergence"]) < 0.01
    model.policy.action_net.bias.data[1] += 2
    collect(model)
    assert model.logger.name_to_value["options/divergence"] == pytest.approx(2**2 / 2, abs=0.4)


def test_deliberation_cost_lengthens_options():
    def switch_rate(cost):
        model = small_generator(
            noise_venv(), n_steps=256, batch_size=128, n_epochs=4, learning_rate=3e-3, deliberation_cost=cost
        )
        collect(model.learn(3000))
        return model.logger.name_to_value["options/switch_rate"]

    assert switch_rate(3.0) < 0.5 * switch_rate(0.0)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({"n_options": 0}, "n_options"), ({"option_update": "x"}, "dac"), ({"deliberation_cost": -1}, "0 or more")],
)
def test_bad_arguments_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        small_generator(noise_venv(), **kwargs)


def test_a_loss_that_is_not_finite_stops_training():
    model = small_generator(make_vec_env(lambda: gym.wrappers.TransformReward(Noise(), lambda _: np.nan), 2))
    with pytest.raises(FloatingPointError, match="not finite"):
        model.learn(32)


@pytest.mark.parametrize(
    ("observations", "actions"), [("vector", "box"), ("dict", "multidiscrete"), ("grid", "discrete")]
)
def test_onnx_acts_as_predict_does(observations, actions):
    runtime = pytest.importorskip("onnxruntime")
    model = small_generator(noise_venv(observations, actions), learning_rate=0.02).learn(64)
    export_onnx(model.policy, "policy.onnx")
    session, obs = runtime.InferenceSession("policy.onnx"), model.env.reset()
    state, fed = None, {"prev_option": np.full(2, -1), "prev_survival": np.ones(2, np.float32)}
    for _ in range(12):
        fed |= {f"obs.{key}": x for key, x in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        exported, fed["prev_option"], fed["prev_survival"] = session.run(None, copy.copy(fed))
        action, state = model.predict(obs, state, deterministic=True)
        np.testing.assert_allclose(exported, action, atol=1e-4)
        np.testing.assert_array_equal(fed["prev_option"], state[0])
        obs = model.env.step(action)[0]


def test_schedules_stop_at_zero_when_the_last_rollout_overshoots():
    seen = []
    model = OptionPPO("MlpPolicy", "CartPole-v1", lambda left: seen.append(left) or left / 1000, n_steps=64, n_epochs=1)
    model.learn(80)
    assert sorted(set(seen)) == pytest.approx([0, 1 - 64 / 80, 1])
