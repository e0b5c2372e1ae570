"""Inputs that imitation's AIRL gets silently wrong, or fails on."""

import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from imitation.algorithms.adversarial.airl import AIRL
from imitation.data import rollout, types
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards import reward_nets
from imitation.util import logger
from imitation.util.networks import RunningNorm
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_tasks import ACTION_SPACES, IMAGE, Clock, Noise, random_demos, small_generator, small_trainer, steps_of

from imitation_oirl import OIRL, Recipe, save_demos, with_reward
from imitation_oirl.algorithms.endings import time_outs_show_mistakes
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.likelihood import action_log_probs
from sb3_options import OptionPPO

both_generators = pytest.mark.parametrize("kind", [PPO, OptionPPO])


def trainer_with(kind, make_env=Noise, venv=None, trainer_kwargs=(), **kwargs):
    venv = venv or make_vec_env(make_env, 2, seed=0)
    return small_trainer(make_env, venv=venv, gen_algo=small_generator(venv, kind, **kwargs), **dict(trainer_kwargs))


def small_sac(venv, **kwargs):
    return SAC(
        "MlpPolicy", venv, learning_starts=0, batch_size=8, buffer_size=999, policy_kwargs={"net_arch": [8]}, **kwargs
    )


@both_generators
def test_schedules_span_the_whole_run(kind):
    trainer, seen = trainer_with(kind, learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left), []

    def watch(_):
        seen.append(
            (trainer.policy.optimizer.param_groups[0]["lr"], trainer.logger.name_to_value["mean/gen/train/clip_range"])
        )

    trainer.train(128, watch)
    np.testing.assert_allclose(seen, np.outer([1, 0.75, 0.5, 0.25], [1e-3, 0.2]), 1e-6)


def test_an_off_policy_schedule_spans_the_run_and_one_environment_gets_a_real_buffer():
    venv, rates = make_vec_env(Noise, 1), []
    trainer = small_trainer(venv=venv, gen_algo=small_sac(venv, learning_rate=lambda left: 1e-3 * left, train_freq=16))
    trainer.train(512, lambda _: rates.append(trainer.gen_algo.actor.optimizer.param_groups[0]["lr"]))
    np.testing.assert_allclose(rates, [1e-3 * (1 - 240 / 512), 1e-3 * (1 - 496 / 512)])
    assert len(trainer._source.recent) == 512


@both_generators
def test_a_constant_potential_changes_no_error_at_a_time_limit(kind):
    trainer = trainer_with(
        kind, Clock, trainer_kwargs={"recipe": Recipe(cloning_updates=0, reward_scale=1)}, gae_lambda=0
    )
    trainer.reward_train.potential.mlp[-1].bias.data.fill_(10)
    trainer.policy.value_net.weight.data.zero_()
    trainer.policy.value_net.bias.data.fill_(-10)  # The value of a reward of 0 under that shaping.
    trainer.train_gen()
    np.testing.assert_allclose(trainer.gen_algo.rollout_buffer.advantages, 0, atol=1e-4)


class UndeclaredLimit(Clock):
    max_steps = None

    def step(self, action):
        return *super().step(action)[:3], self.t == 10, {}


@pytest.mark.filterwarnings("ignore:.*may be time-outs")
@pytest.mark.parametrize("make_env", [Clock, UndeclaredLimit])
def test_time_outs_are_no_terminations_on_either_side(make_env):
    marked = [dataclasses.replace(demo, terminal=True) for demo in random_demos(Clock)]
    trainer = small_trainer(make_env, demos=marked)
    trainer.train(32)
    assert not trainer._source.expert.steps.terminated.any()
    assert not trainer._source.recent.steps.terminated.any()
    rows = (np.float32([[3]]), np.zeros(1), np.float32([[4]]))
    assert trainer.reward_test.predict_processed(*rows, [True]) == trainer.reward_test.predict_processed(*rows, [False])


@pytest.mark.parametrize(
    ("lengths", "n_terminal", "mistakes"),
    [
        ([20, 30, 100], 2, False),
        ([20, 100, 100], 1, True),
        ([450, 470, 500], 2, True),
        ([450, 470], 2, False),
        ([1] * 9, 1, False),
    ],
)
def test_late_or_rare_endings_of_the_expert_count_as_mistakes(lengths, n_terminal, mistakes):
    demos = [types.Trajectory(np.zeros(n + 1), np.zeros(n), None, i < n_terminal) for i, n in enumerate(lengths)]
    assert time_outs_show_mistakes(LabelledDemos.of(demos), 0.99) is mistakes


@both_generators
def test_vec_normalize_leaves_both_sides_and_the_export_in_raw_units(kind):
    venv = VecNormalize(make_vec_env(Clock, 2))
    trainer = trainer_with(kind, Clock, venv)
    trainer.train(96)
    assert venv.obs_rms.mean == pytest.approx(4.5, abs=0.5)
    for steps in (trainer._source.recent.steps, trainer._source.expert.steps):
        assert set(steps.obs.ravel()) == set(range(10))
        np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)
    target = with_reward(VecNormalize(make_vec_env(Clock), norm_reward=False), trainer.reward_test)
    target.reset()
    paid = [target.step(np.zeros(1, int))[1][0] for _ in range(10)]
    np.testing.assert_allclose(paid, trainer.reward_test.predict(*steps_of(random_demos(Clock)[0])), atol=1e-6)


def test_sac_under_vec_normalize_never_sees_the_true_reward():
    venv = VecNormalize(make_vec_env(lambda: gym.wrappers.TransformReward(Noise(), lambda _: 1000.0), 1))
    trainer = small_trainer(venv=venv, gen_algo=small_sac(venv, train_freq=16))
    trainer.train(64)
    assert np.abs(trainer.gen_algo.replay_buffer.rewards).max() < 1
    assert trainer.gen_algo.get_vec_normalize_env().ret_rms.var < 1


def test_frames_stacked_after_normalising_are_refused():
    with pytest.raises(ValueError, match="Put VecNormalize outside"):
        small_trainer(venv=VecFrameStack(VecNormalize(make_vec_env(Noise, 2)), 2))


@both_generators
def test_the_mass_at_a_bound_is_counted(kind):
    policy = small_generator(make_vec_env(Noise), kind).policy
    policy.action_net.weight.data.zero_()
    log_probs = action_log_probs(policy, np.zeros((1, 3), np.float32), np.float32([[-1, 0.5]]), None)
    np.testing.assert_allclose(log_probs, stats.norm.logcdf(-1) + stats.norm.logpdf(0.5), 1e-5)


def test_squashed_policies_get_sb3s_log_probs_inside_and_a_mass_at_the_bound():
    venv, obs = make_vec_env(Noise), np.float32([[0.5, -0.5, 0.2]])
    policy = small_generator(venv, PPO, use_sde=True, policy_kwargs={"squash_output": True}).policy
    expected = policy.evaluate_actions(th.tensor(obs), th.tensor([[0.0, 0.5]]))[1].item()
    assert action_log_probs(policy, obs, np.float32([[0.5, 1.25]]), None).item() == pytest.approx(expected, abs=1e-4)
    with th.no_grad():
        normal = policy.get_distribution(th.tensor(obs)).distribution
    expected = stats.norm(normal.loc, normal.scale).logsf(np.arctanh(1 - 1e-6)).sum()
    assert action_log_probs(policy, obs, np.float32([[2, 2]]), None).item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("when", ["between rounds", "within a rollout"])
@both_generators
def test_evaluating_on_the_training_environment_stores_no_impossible_step(kind, when):
    trainer = trainer_with(kind, Clock, trainer_kwargs={"gen_replay_buffer_capacity": 999})
    if when == "between rounds":
        trainer.train(96, lambda _: evaluate_policy(trainer.policy, trainer.venv, 2))
    else:
        trainer.train(96, callbacks.EvalCallback(trainer.venv, n_eval_episodes=2, eval_freq=7, verbose=0))
    steps = trainer._source.recent.steps
    assert len(steps.acts) >= 80
    np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)


def test_a_small_replay_buffer_is_a_uniform_sample():
    class Long(Clock):
        max_steps, observation_space = 512, spaces.Box(0, 512, (1,), np.float32)

    trainer = trainer_with(PPO, Long, trainer_kwargs={"gen_replay_buffer_capacity": 128}, n_steps=512, batch_size=512)
    trainer.train_gen()
    assert len(trainer._source.recent) == 128
    assert stats.kstest(trainer._source.recent.steps.obs.ravel() / 512, "uniform").pvalue > 0.01


@pytest.mark.parametrize("own_net", [True, False])
def test_shaping_uses_the_generators_discount(own_net):
    env = Noise()
    net = None if own_net else reward_nets.BasicShapedRewardNet(env.observation_space, env.action_space)
    trainer = trainer_with(PPO, trainer_kwargs={"reward_net": net}, gamma=0.95)
    for weight in (potential := (trainer.reward_train if own_net else net).potential).parameters():
        weight.data.zero_()
    list(potential.parameters())[-1].data.fill_(10)
    rows = trainer.reward_train.preprocess(np.zeros((2, 3)), np.zeros((2, 2)), np.ones((2, 3)), np.array([False, True]))
    assert trainer.reward_train.shaping(*rows).tolist() == pytest.approx([0.95 * 10 - 10, -10], abs=1e-5)


@pytest.mark.parametrize("policy", ["MlpPolicy", "CnnPolicy"])
def test_channels_last_images_get_the_log_probs_that_they_were_drawn_with(policy):
    def make():
        return Noise(IMAGE, ACTION_SPACES["discrete"])

    trainer = trainer_with(
        OptionPPO, make, policy=policy, learning_rate=0, trainer_kwargs={"recipe": Recipe(cloning_updates=0)}
    )
    trainer.policy.action_net.weight.data.normal_()
    trainer.train(32)
    assert trainer._source.recent.steps.obs.dtype == np.uint8
    np.testing.assert_allclose(
        trainer._source.recent.log_probs, trainer.gen_algo.rollout_buffer.log_probs.ravel(), atol=1e-4
    )


class Doubled(reward_nets.ForwardWrapper):
    def forward(self, *rows):
        return 2 * self.base(*rows)


def test_reward_test_drops_only_shaping_and_is_frozen():
    env, steps = Clock(), steps_of(random_demos(Clock)[0])
    shaped = reward_nets.BasicShapedRewardNet(
        env.observation_space, env.action_space, normalize_input_layer=RunningNorm
    )
    net = reward_nets.NormalizedRewardNet(Doubled(shaped), RunningNorm)
    before = shaped.base.predict(*steps)
    trainer = trainer_with(PPO, Clock, trainer_kwargs={"reward_net": net, "recipe": Recipe(n_snapshots=1)})
    trainer.train(64)
    reward, base, norm = trainer.reward_test, shaped.base.predict(*steps), net.normalize_output_layer
    assert not np.allclose(base, before)
    expected = (2 * base - norm.running_mean.item()) / (norm.running_var.item() + norm.eps) ** 0.5
    for _ in range(2):
        np.testing.assert_allclose(reward.train().predict_processed(*steps), expected, atol=1e-4)
        trainer.train(32)


@both_generators
def test_demonstrations_do_not_move_a_policys_input_statistics(kind):
    trainer = trainer_with(kind, policy_kwargs={"features_extractor_class": NormalizeFeaturesExtractor})
    trainer.train(64)
    assert trainer.policy.features_extractor.normalize.count == 64


@both_generators
def test_a_callback_that_returns_false_stops_training(kind):
    class Stop(callbacks.BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 40

    trainer = trainer_with(kind)
    trainer.train(320, Stop())
    assert trainer.gen_algo.num_timesteps == 40
    trainer.train(320, lambda _: False)
    assert trainer.gen_algo.num_timesteps == 72


@pytest.mark.parametrize("wrap", [lambda venv: venv, VecNormalize])
@both_generators
def test_sb3s_callbacks_work_and_see_the_true_reward(kind, wrap):
    trainer = trainer_with(kind, Clock, wrap(make_vec_env(Clock, 2)))
    stop = callbacks.StopTrainingOnRewardThreshold(9999)
    evaluation = callbacks.EvalCallback(wrap(make_vec_env(Clock)), stop, n_eval_episodes=1, eval_freq=24, verbose=0)
    trainer.train(320, [evaluation, callbacks.CheckpointCallback(20, "saved", save_vecnormalize=True)])
    assert evaluation.best_mean_reward == 10_000
    assert trainer.gen_algo.num_timesteps == 48
    assert kind.load("saved/rl_model_40_steps").num_timesteps == 40


@pytest.mark.parametrize("asked_by", ["generator", "trainer"])
def test_tensorboard_gets_scalars(asked_by):
    if asked_by == "generator":
        trainer = trainer_with(OptionPPO, tensorboard_log="logs")
    else:
        trainer = small_trainer(log_dir="logs", init_tensorboard=True)
    trainer.train(64)
    tags = EventAccumulator(str(next(Path("logs").iterdir()))).Reload().Tags()["scalars"]
    assert {"mean/disc/disc_loss", "mean/gen/train/value_loss", "mean/gen/options/duration"} <= set(tags)


def test_a_quiet_run_shows_one_bar_and_makes_no_folder(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    trainer = trainer_with(PPO)
    trainer.train(320)
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 2 + len(trainer.decisions) + len(trainer.verdict.reasons))
    assert all(sentence in output.err for sentence in trainer.decisions)
    assert not [path for path in tmp_path.iterdir() if "torchinductor" not in path.name]


def test_a_custom_logger_gets_airls_keys():
    small_trainer(custom_logger=logger.configure("logs", ["csv"])).train(32)
    assert "mean/disc/disc_acc" in Path("logs/progress.csv").read_text()
    assert "raw/gen/train/loss" in Path("logs/raw/gen/progress.csv").read_text()


def test_a_run_follows_the_generators_seed_alone():
    def run(draws_before):
        th.rand(draws_before)
        trainer = small_trainer()
        trainer.train(96)
        return trainer.reward_test.state_dict(), trainer.policy.state_dict()

    th.testing.assert_close(run(1), run(5), rtol=0, atol=0)


def test_minibatches_give_the_whole_batchs_loss():
    def first_loss(minibatch):
        trainer = small_trainer(demo_batch_size=32, demo_minibatch_size=minibatch)
        trainer.train_gen()
        return trainer.train_disc()["disc_loss"]

    assert first_loss(4) == pytest.approx(first_loss(32), 1e-5)


def altered(**changes):
    (demo,) = random_demos(Clock, 1)
    return [demo, dataclasses.replace(demo, **{name: change(getattr(demo, name)) for name, change in changes.items()})]


@pytest.mark.parametrize(
    ("demos", "message"),
    [
        (altered(obs=lambda obs: np.where(obs == 3, np.nan, obs)), r"episode 1, step 3"),
        (altered(obs=lambda obs: 57 * obs), "from 0 to 10; found 57"),
        (altered(obs=lambda obs: obs.repeat(2, 1)), r"\(1,\).*\(2,\)"),
        (altered(acts=lambda acts: acts + 1), "from 0 to 1; found 2"),
        ({"obs": np.zeros((5, 1)), "episode": np.zeros(5), "shove": np.zeros(5)}, "action"),
        ([], "no episodes"),
    ],
)
def test_bad_demonstrations_are_refused_in_the_constructor(demos, message):
    with pytest.raises(ValueError, match=message):
        small_trainer(Clock, demos=demos)


def test_minigrids_mission_gets_the_name_of_a_wrapper():
    pytest.importorskip("minigrid")
    with pytest.raises(ValueError, match="GridObservation"):
        OIRL(gym.make("MiniGrid-Empty-5x5-v0"), random_demos(Clock))


def in_form(form, demos):
    flat = rollout.flatten_trajectories(demos)
    table = {"obs": np.float64(flat.obs), "actions": np.float64(flat.acts[:, None]), "episode": np.arange(80) // 10}
    if form == "path":
        save_demos("demos.npz", demos)
        return "demos.npz"
    if form == "frame":
        return pytest.importorskip("pandas").DataFrame({key: x.ravel() for key, x in table.items()})
    minimal = types.TransitionsMinimal(flat.obs, flat.acts, flat.infos)
    return {"dict": table, "transitions": flat, "minimal": minimal}[form]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["path", "dict", "frame", "transitions", "minimal"])
def test_demonstrations_in_any_form(form):
    demos = random_demos(Clock)
    trainer = small_trainer(Clock, demos=in_form(form, demos))
    trainer.train(32)
    np.testing.assert_array_equal(trainer._demos.acts, np.concatenate([demo.acts for demo in demos]))
    if form != "minimal":  # It alone does not say which rows follow each other.
        assert list(trainer._demos.lengths) == [10] * 8
        np.testing.assert_array_equal(trainer._source.expert.steps.next_obs, trainer._source.expert.steps.obs + 1)


def test_a_plain_environment_and_a_single_demonstrated_step():
    env, demo = Noise(), types.Trajectory(np.zeros((2, 3)), np.zeros((1, 2)), None, False)
    trainer = OIRL(env, [demo], gen_algo=small_generator(env), recipe=Recipe(cloning_updates=100))
    trainer.train(32)
    np.testing.assert_allclose(trainer.policy.predict(np.zeros(3), deterministic=True)[0], 0, atol=0.1)


@pytest.mark.parametrize(
    ("name", "policy", "reason"), [("MaskablePPO", "MlpPolicy", "masks"), ("RecurrentPPO", "MlpLstmPolicy", "history")]
)
def test_generators_without_step_probabilities_are_refused(name, policy, reason):
    venv = make_vec_env(Clock, 2)
    with pytest.raises(TypeError, match=reason):
        small_trainer(Clock, venv=venv, gen_algo=getattr(pytest.importorskip("sb3_contrib"), name)(policy, venv))
    with pytest.raises(TypeError, match="stochastic"):
        small_trainer(Clock, venv=venv, gen_algo=DQN("MlpPolicy", venv, buffer_size=10))


@pytest.mark.parametrize("own_net", [True, False])
def test_a_state_only_reward_pays_in_an_environment_with_other_actions(own_net):
    net = (
        None
        if own_net
        else reward_nets.BasicRewardNet(Noise().observation_space, ACTION_SPACES["box"], use_action=False)
    )
    trainer = small_trainer(reward_net=net)
    trainer.train(64)
    venv = with_reward(make_vec_env(lambda: Noise(action_space=ACTION_SPACES["discrete"]), seed=1), trainer.reward_test)
    obs = venv.reset()
    expected = trainer.reward_test.predict(obs, np.zeros((1, 2)), obs, np.zeros(1))
    np.testing.assert_allclose(venv.step(np.array([2]))[1], expected, atol=1e-6)
    with pytest.raises(ValueError, match="actions"):
        with_reward(venv, small_trainer(recipe=Recipe(use_action=True)).reward_test)


def test_an_override_of_the_logit_with_airls_signature_is_what_trains():
    class Shifted(OIRL):
        def logits_expert_is_high(self, state, action, next_state, done, log_policy_act_prob=None):
            return super().logits_expert_is_high(state, action, next_state, done, log_policy_act_prob) + self.shift

    def losses(kind, shift=0):
        trainer = small_trainer(Clock, kind=kind)
        trainer.shift = shift
        trainer.train_gen()
        return [trainer.train_disc()["disc_loss"] for _ in range(3)]

    assert losses(Shifted) == losses(OIRL)
    assert losses(Shifted, 100)[0] == pytest.approx(50, abs=1)  # The agent's half is wrong by 100.


def test_every_public_attribute_of_airl_exists():
    venv, demos = make_vec_env(Clock, 2), random_demos(Clock)
    net = reward_nets.BasicRewardNet(venv.observation_space, venv.action_space)
    theirs = AIRL(demonstrations=demos, demo_batch_size=8, venv=venv, gen_algo=PPO("MlpPolicy", venv), reward_net=net)
    ours = small_trainer(Clock)
    assert [name for name in dir(theirs) if not name.startswith("_") and not hasattr(ours, name)] == []
