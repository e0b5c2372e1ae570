import copy
import inspect

import numpy as np
import pytest
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.common import AdversarialTrainer
from imitation.data import rollout
from imitation.data.wrappers import RolloutInfoWrapper
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.util import logger
from imitation.util.util import make_vec_env as imitation_vec_env
from stable_baselines3 import PPO, SAC, ppo
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from toy_tasks import (
    ACTION_SPACES,
    OBSERVATION_SPACES,
    Clock,
    Corridor,
    Noise,
    Scripted,
    random_demos,
    small_generator,
    small_trainer,
    steps_of,
)

from imitation_oirl import OIRL, OptionGAN, Recipe, evaluate_reward, load_reward, save_reward, with_reward
from imitation_oirl.algorithms.averaging import RewardAverage
from imitation_oirl.algorithms.buffers import Reservoir
from imitation_oirl.algorithms.discriminator import input_spread
from imitation_oirl.algorithms.option_gan import gated_trpo, option_gan_loss
from imitation_oirl.algorithms.verdicts.evaluation import energy_distance
from imitation_oirl.envs.experts import expert_demos, load_expert
from imitation_oirl.rl.episodes import run_policy
from sb3_options import OptionPPO


def test_takes_every_keyword_of_airl():
    assert set(inspect.signature(AdversarialTrainer).parameters) <= set(inspect.signature(OIRL).parameters)


def test_one_option_has_airls_logits_loss_and_step():
    venv = make_vec_env(lambda: Noise(action_space=ACTION_SPACES["discrete"]), 2)
    demos = random_demos(lambda: Noise(action_space=ACTION_SPACES["discrete"]))
    net = BasicShapedRewardNet(venv.observation_space, venv.action_space)
    shared = {"demonstrations": demos, "demo_batch_size": 8, "venv": venv, "gen_algo": small_generator(venv, PPO)}
    shared |= {"disc_opt_cls": th.optim.SGD, "disc_opt_kwargs": {"lr": 1.0}}
    airl = AIRL(**shared, reward_net=copy.deepcopy(net), custom_logger=logger.configure("logs", []))
    oirl = OIRL(**shared, reward_net=net, recipe=Recipe.thesis())

    rng = np.random.default_rng(0)
    keys, samples = ("obs", "acts", "next_obs", "dones"), {}
    for side in ("expert_samples", "gen_samples"):
        obs = np.float32(rng.normal(size=(2, 8, 3)))
        samples[side] = dict(zip(keys, (obs[0], rng.integers(3, size=8), obs[1], rng.random(8) < 0.3), strict=True))
    rows = (*net.preprocess(*samples["gen_samples"].values()), th.randn(8))
    th.testing.assert_close(oirl.logits_expert_is_high(*rows), airl.logits_expert_is_high(*rows))
    assert oirl.train_disc(**samples) == pytest.approx(airl.train_disc(**samples), abs=1e-5)
    th.testing.assert_close(net.state_dict(), airl.reward_train.state_dict())


@pytest.mark.parametrize(
    ("observations", "actions"),
    [*((name, "discrete") for name in OBSERVATION_SPACES), *(("vector", name) for name in ACTION_SPACES)],
)
def test_every_space_gives_a_reward_that_survives_its_file(observations, actions):
    def make():
        return Noise(OBSERVATION_SPACES[observations], ACTION_SPACES[actions])

    trainer = small_trainer(make, recipe=Recipe(cloning_updates=3, use_action=observations == "vector"))
    trainer.train(96)
    save_reward(trainer.reward_test, "reward.npz")
    steps = steps_of(max(random_demos(make), key=len))
    expected = trainer.reward_test.predict(*steps)
    assert expected.std() > 0
    np.testing.assert_allclose(load_reward("reward.npz", make()).predict_processed(*steps), expected, atol=1e-6)


def generator_of(name, venv):
    if name == "sac":
        return SAC(
            "MlpPolicy", venv, learning_starts=8, batch_size=8, buffer_size=500, policy_kwargs={"net_arch": [8]}, seed=0
        )
    if name == "trpo":
        return pytest.importorskip("sb3_contrib").TRPO("MlpPolicy", venv, n_steps=16, batch_size=16, seed=0)
    return small_generator(venv, PPO if name == "ppo" else OptionPPO)


@pytest.mark.parametrize("vec_env_cls", [DummyVecEnv, SubprocVecEnv])
@pytest.mark.parametrize("name", ["ppo", "sac", "trpo", "options"])
def test_generators_train_on_the_learned_reward(name, vec_env_cls):
    extra = {"start_method": "fork"} if vec_env_cls is SubprocVecEnv else {}
    venv = make_vec_env("Pendulum-v1", 2, seed=0, vec_env_cls=vec_env_cls, vec_env_kwargs=extra)
    generator = generator_of(name, venv)
    before = generator.policy.parameters_to_vector()
    small_trainer(venv=venv, demos=expert_demos("Pendulum-v1", 1), gen_algo=generator, gen_train_timesteps=32).train(64)
    venv.close()
    rewards = (generator.replay_buffer if name == "sac" else generator.rollout_buffer).rewards
    assert generator.num_timesteps == 64
    assert not np.array_equal(before, generator.policy.parameters_to_vector())
    assert 0 < np.abs(rewards).max() < 0.1  # Pendulum's own are far larger.


def test_each_step_is_paid_by_its_own_options_head():
    trainer = small_trainer(Clock, recipe=Recipe(cloning_updates=0))
    net = trainer.reward_train
    net.heads.tower.mlp[-1].bias.data[0, 0, 1:5] = th.tensor([-3.0, -1, 1, 3])
    trainer.train_gen()
    buffer = trainer.gen_algo.rollout_buffer
    np.testing.assert_allclose(buffer.rewards, 0.1 * (2 * buffer.options - 3), atol=1e-6)


def test_the_export_is_the_mean_of_evenly_spaced_gated_snapshots():
    net, average, rewards = small_trainer().reward_train, RewardAverage(4), []
    steps = steps_of(max(random_demos(Noise), key=len))
    for _ in range(14):
        for weight in net.heads.parameters():
            weight.data.normal_(0, 0.2)
        average.update(net)
        with th.no_grad():
            parts = net.parts(*net.preprocess(*steps))
            rewards.append((parts.gate_logits.softmax(-1) * (parts.shared[..., None] + parts.residuals)).sum(-1)[0])
    expected = th.stack([rewards[i] for i in (4, 8, 12, 13)]).mean(0)
    np.testing.assert_allclose(average.export(net, 1.0, False).predict(*steps), expected, atol=1e-5)


def test_the_reservoir_is_a_uniform_sample():
    store, rng = Reservoir(1000), np.random.default_rng(0)
    for rows in np.arange(20_000).reshape(40, -1):
        store.add([rows, {"twice": 2 * rows}], rng)
    np.testing.assert_allclose(np.bincount(store.fields[0] // 5000), 250, atol=45)
    np.testing.assert_array_equal(store.fields[1]["twice"], 2 * store.fields[0])


def test_input_spread_by_hand():
    for slopes, expected in (([[5, 0], [-5, 0]], 0), ([[3, 4], [3, -4]], 3 + 4 - 5)):
        assert input_spread(th.tensor(slopes).float()).item() == pytest.approx(expected, abs=1e-3)


def test_the_scout_takes_its_share_of_the_budget(monkeypatch):
    monkeypatch.setattr("imitation_oirl.algorithms.schedule._SHORTEST_PHASE", 32)
    trainer, rounds = small_trainer(recipe=Recipe(reward="network", cloning_updates=5)), []
    trainer.train(16 * 32, rounds.append)
    assert rounds == list(range(16))
    assert trainer.gen_algo.num_timesteps == 16 * 32
    assert trainer._schedule.scout.num_timesteps == 12 * 32


def corridor_demos():
    return run_policy(Scripted(lambda _: 1), make_vec_env(Corridor), 10).episodes


@pytest.mark.parametrize(("has_final_obs", "family"), [(True, "network"), (True, "stages"), (False, "stages")])
def test_learns_a_reward_whose_ending_is_the_goal(has_final_obs, family):
    demos, venv = corridor_demos(), make_vec_env(Corridor, 8, seed=0)
    if not has_final_obs:
        demos = [{"obs": demo.obs[:-1], "acts": demo.acts, "terminated": np.arange(6) == 5} for demo in demos]
    trainer = OIRL(
        venv,
        demos,
        gen_algo=OptionPPO("MlpPolicy", venv, n_steps=128, batch_size=256, seed=0),
        recipe=Recipe(reward=family, cloning_updates=200),
    )
    trainer.train(25_000)
    assert evaluate_policy(trainer.policy, venv)[0] == 1
    before, after = np.float32([[1], [7], [1]]) / 8, np.float32([[0], [8], [2]]) / 8
    failing, arriving, going_on = trainer.reward_test.predict(before, np.zeros(3), after, np.array([1, 1, 0]))
    assert failing < 100 * going_on < arriving  # A discount of 0.99 makes going on worth 100 steps.
    fresh = PPO("MlpPolicy", with_reward(venv, trainer.reward_test), n_steps=64, batch_size=128, seed=0).learn(5000)
    assert evaluate_policy(fresh, venv)[0] == 1


def test_learns_cartpole_whose_ending_is_bad():
    venv, demos = make_vec_env("CartPole-v1", 8, seed=0), expert_demos("CartPole-v1", 5)
    trainer = OIRL(
        venv,
        demos,
        gen_algo=OptionPPO("MlpPolicy", venv, n_steps=256, batch_size=256, seed=0),
        recipe=Recipe(cloning_updates=400),
    )
    trainer.train(35_000)
    assert evaluate_policy(trainer.policy, venv, 8)[0] > 450
    obs, acts, next_obs, _ = steps_of(demos[0])
    living, dying = (trainer.reward_test.predict(obs, acts, next_obs, np.full(500, done)) for done in (False, True))
    assert dying.max() < 100 * living.min()  # A discount of 0.99 makes even the worst life last 100 steps.


def test_evaluate_reward_tells_a_right_reward_from_its_opposite():
    trainer = small_trainer(Corridor, demos=corridor_demos())
    reward, scores = trainer.reward_test, []
    for sign in (1, -1):
        reward._rewards = lambda obs, acts, next_obs, done, sign=sign: sign * (next_obs[:, 0] == 1)
        scores.append(evaluate_reward(reward, make_vec_env(Corridor, 8), corridor_demos(), 50_000, seed=0).closeness)
    assert scores[0] > 0.9
    assert scores[1] < 0.3


def test_energy_distance_of_two_points():
    assert energy_distance(th.zeros(4, 2), th.tensor([[3.0, 4.0]] * 4)) == pytest.approx(10**0.5)


def test_option_gan_loss_by_hand():
    logits, gate = th.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]]), th.tensor([[0.75, 0.25]] * 3)
    loss, cross_entropy = option_gan_loss(logits, gate, th.ones(3))
    assert cross_entropy == pytest.approx(np.log1p(np.exp([-1, 0, 1])).mean())
    # Balance 2 x 0.25^2, variance over options 0.25^2, and the heads' correlation is 1/2.
    assert loss - cross_entropy == pytest.approx(10 * 0.125 - 0.0625 - 0.1 * 0.5 * np.log(0.75), abs=1e-4)


def test_option_gan_mixes_its_policy_by_the_discriminators_gate():
    pytest.importorskip("sb3_contrib")
    venv = make_vec_env(Noise, 2, seed=0)
    trainer = small_trainer(
        venv=venv, gen_algo=gated_trpo(venv, 3, n_steps=16, batch_size=16, seed=0), kind=OptionGAN, recipe=None
    )
    trainer.train(96)
    steps, policy = steps_of(max(random_demos(Noise), key=len)), trainer.policy
    with th.no_grad():
        rows = trainer.reward_train.preprocess(*steps)
        parts = trainer.reward_train.parts(*rows)
        gate, hidden = parts.gate_logits[0].softmax(-1), policy.mlp_extractor.policy_net(rows[0])
        weights, biases = policy.action_net.weight[:, :-3].view(2, 3, -1), policy.action_net.weight[:, -3:]
        means = th.einsum("akh,bh->bak", weights, hidden) + biases + policy.action_net.bias[:, None]
        th.testing.assert_close(policy.get_distribution(rows[0]).distribution.mean, (means * gate[:, None]).sum(-1))
        logits = (gate * (parts.shared[0, :, None] + parts.residuals[0])).sum(-1)
    assert gate.std() > 0
    np.testing.assert_allclose(trainer.reward_test.predict_processed(*steps), logits.sigmoid().cpu(), atol=1e-6)
    trainer.save("trainer")
    np.testing.assert_array_equal(
        OptionGAN.load("trainer", venv).reward_test.predict(*steps), trainer.reward_test.predict(*steps)
    )


def test_a_flat_generator_learns_cartpole_from_a_cold_start():
    venv = make_vec_env("CartPole-v1", 8, seed=0)
    generator = PPO("MlpPolicy", venv, 2e-3, n_steps=128, batch_size=256, n_epochs=5, seed=0)

    def is_short(_):
        return bool(np.mean([episode["l"] for episode in generator.ep_info_buffer]) < 100)

    OIRL(venv, expert_demos("CartPole-v1", 5), gen_algo=generator).train(90_000, is_short)
    assert evaluate_policy(generator, venv, 8)[0] > 150  # Untrained, it lasts about 20 steps.


@pytest.mark.parametrize("kind", [PPO, OptionPPO])
def test_runs_in_an_airl_script(kind):
    rng = np.random.default_rng(0)
    venv = imitation_vec_env("CartPole-v1", rng=rng, n_envs=2, post_wrappers=[lambda env, _: RolloutInfoWrapper(env)])
    rollouts = rollout.rollout(load_expert("CartPole-v1", venv), venv, rollout.make_min_episodes(2), rng=rng)
    learner = small_generator(venv, kind, policy=ppo.MlpPolicy)
    net = BasicShapedRewardNet(venv.observation_space, venv.action_space)
    before = net.predict(*steps_of(rollouts[0]))
    trainer = OIRL(
        demonstrations=rollouts,
        demo_batch_size=2048,
        gen_replay_buffer_capacity=16,
        n_disc_updates_per_round=3,
        venv=venv,
        gen_algo=learner,
        reward_net=net,
        allow_variable_horizon=True,
        recipe=Recipe(cloning_updates=5),
    )
    trainer.train(70)
    assert (learner.num_timesteps, trainer._disc_step, trainer.policy) == (64, 6, learner.policy)
    assert not np.allclose(net.predict(*steps_of(rollouts[0])), before)
