"""Judging episodes, checking rewards and repairing them, against what the environments themselves report."""

import copy
import dataclasses
import json
import shlex
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from imitation.data.types import Trajectory
from stable_baselines3 import PPO
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toy_tasks import IMAGE, Noise, Scripted, random_demos, small_trainer

from imitation_oirl import (
    OIRL,
    Recipe,
    judge,
    load_reward,
    new_learner,
    repair,
    runs,
    save_demos,
    save_reward,
    with_reward,
)
from imitation_oirl.algorithms.stages.criteria import rated
from imitation_oirl.algorithms.verdicts.judging import examiner_for
from imitation_oirl.algorithms.verdicts.reward_check import check_reward
from imitation_oirl.cli import main
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos, load_expert
from imitation_oirl.envs.points import PickPlaceEnv
from imitation_oirl.envs.scripts import SCRIPTS, scripted_demos
from imitation_oirl.rewards.returns import late_rates, replayed
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.logs import EpisodeLog
from imitation_oirl.skills import LabelledDemos
from sb3_options import OptionPPO

PICK, POINT = "oirl/PickPlace-v0", "oirl/PointGoal-v0"
QUICK = {"n_steps": 128, "n_epochs": 4, "learning_rate": 3e-3, "compile": False}


@pytest.fixture(scope="module")
def demos():
    return expert_demos(PICK, 30)


@pytest.fixture(scope="module")
def reward(demos):
    return OIRL(make_venv(PICK, 1), demos).reward_test


def played(script, n_episodes=24, env=None):
    return scripted_demos(env or gym.make(PICK), script, n_episodes, seed=1)[0]


def never_grips(env, obs, rng):
    return np.append(10 * (env.block - env.hand), 1), 0


def carries_to(place):
    def script(env, obs, rng):
        action, phase = SCRIPTS[PICK](env, obs, rng)
        return np.append(10 * (place(env) - env.hand), -1) if env.holding else action, phase

    return script


def only_lifts(n_episodes=24):
    return played(carries_to(lambda env: np.append(env.hand[:2], env.goal[2])), n_episodes)


def blind_to(reward, demos, *columns):
    """A copy whose last stage has lost its terms in these columns."""
    reward = copy.deepcopy(reward)
    stage = reward.heads.stages[-1]
    for values in (stage.weights, stage.floor):
        values.view(3, -1)[:, stage.mix[list(columns)].any(0)] = 0
    reward.criteria = rated(reward.criteria, reward, LabelledDemos.of(demos))
    return reward


def test_each_episodes_probability_follows_its_true_outcome(reward):
    episodes = played(SCRIPTS[PICK], 12) + played(never_grips, 6) + only_lifts(12)
    truth = [np.linalg.norm(x.obs[-1, 4:7] - x.obs[-1, 7:]) < 0.05 for x in episodes]
    result = judge(reward, episodes)
    assert np.abs(result.success - truth).mean() < 0.03
    assert result.low < np.mean(truth) < result.high
    flattered = [dataclasses.replace(x, rews=np.ones(len(x))) for x in episodes]
    np.testing.assert_array_equal(judge(reward, flattered).success, result.success)


def test_a_slower_body_succeeds_also_without_actions_and_from_a_saved_reward(reward):
    episodes = played(SCRIPTS[PICK], env=gym.wrappers.TimeLimit(PickPlaceEnv(0.01, 0.3), 250))
    save_reward(reward, "reward")
    assert judge(load_reward("reward"), [{"obs": x.obs} for x in episodes]).verdict == "succeeds"


def test_failures_are_placed_in_their_stage_and_blamed_on_the_learner(reward):
    gripless, lifting = judge(reward, played(never_grips)), judge(reward, only_lifts())
    assert [(x.verdict, x.failing_stage, x.cause) for x in (gripless, lifting)] == [
        ("fails", 1, "learner"),
        ("fails", 2, "learner"),
    ]
    assert "goal_" in lifting.reasons[1]


def test_the_criteria_ask_where_the_object_ends_and_not_how_it_is_held(demos):
    trainer = OIRL(make_venv("oirl/PickPlace-v0", 16, 0), demos, recipe=Recipe(cloning_updates=0))
    trainer.train(2048, progress_bar=False)
    reward = trainer.reward_test
    names, criteria = reward.criteria.readings.names(reward.entry_names), reward.criteria
    asked = [criteria.name(term, names)[0] for term in range(len(criteria.center))]
    assert asked == [f"block_{axis} - goal_{axis}" for axis in "xyz"]


@pytest.mark.parametrize("kind", [OptionPPO, PPO])
def test_a_learner_logs_each_rollouts_learned_reward_before_it_is_normalised(kind, reward):
    venv = VecNormalize(with_reward(make_venv(PICK, 4, 0), reward), norm_obs=False)
    model, logged, seen = kind("MlpPolicy", venv, n_steps=256, n_epochs=1, seed=0), [], []
    source, reward_fn = venv.venv, venv.venv.reward_fn
    source.reward_fn = lambda steps, options: seen.append(reward_fn(steps, options)) or seen[-1]
    writer = mock.Mock(KVWriter, write=lambda values, *_: logged.append(values["rollout/learned_reward"]))
    model.set_logger(Logger(None, [writer]))
    model.learn(2048, EpisodeLog(), log_interval=None)
    np.testing.assert_allclose(logged, np.concatenate(seen).reshape(2, -1).mean(1), 1e-4)


def test_one_episode_or_a_mixed_result_is_unsure(reward, demos):
    assert judge(reward, demos[:1]).verdict == judge(reward, demos[:12] + only_lifts(8)).verdict == "unsure"


def test_a_timed_out_episode_has_not_reached_a_goal_that_ends_episodes():
    demos = expert_demos(POINT, 30)
    reward = OIRL(make_venv(POINT, 1), demos).reward_test
    elsewhere = [Trajectory(x.obs[: len(x) // 4 + 1], x.acts[: len(x) // 4], None, True) for x in demos]
    cut_off = [dataclasses.replace(x, terminal=False) for x in demos]
    assert [round(judge(reward, x).estimate, 1) for x in (demos, elsewhere, cut_off)] == [1, 0, 0]
    unfinished = [{"obs": x.obs[:-1], "acts": x.acts, "terminated": np.arange(len(x)) == len(x) - 1} for x in demos]
    assert judge(reward, unfinished).verdict == "unsure"


@pytest.mark.parametrize("family", ["stages", "network"])
def test_a_gait_gets_its_share_of_the_experts_speed(family):
    demos, venv = expert_demos("oirl/Ant-v0", 10), make_venv("oirl/Ant-v0", 8, 1)
    trainer = small_trainer(venv=venv, demos=demos, recipe=Recipe(reward=family, cloning_updates=0))
    trainer.train(512, progress_bar=False)
    expert = load_expert("oirl/Ant-v0", venv)
    weak = Scripted(lambda obs: 0.45 * expert.predict(obs, deterministic=True)[0])
    episodes = run_policy(weak, make_venv("oirl/Ant-v0", 2, 1), 2).episodes
    truth = np.mean([x.rews.sum() for x in episodes]) / np.mean([x.rews.sum() for x in demos])
    assert 0.1 < truth < 0.8
    assert judge(trainer.reward_test, episodes).estimate == pytest.approx(truth, abs=0.1)


def test_what_cannot_be_judged_is_unsure_or_refused(reward, demos):
    pictures = random_demos(lambda: Noise(IMAGE))
    assert judge(small_trainer(lambda: Noise(IMAGE)).reward_test, pictures).verdict == "unsure"
    with pytest.raises(ValueError, match=r"shape \(10,\), but these have \(8, 8, 3\)"):
        judge(reward, pictures)
    released = copy.deepcopy(reward)
    released.criteria = None
    assert (judge(released, demos).verdict, judge(released, demos, demos).verdict) == ("unsure", "succeeds")


def test_a_reward_that_ignores_the_goal_is_wrong_before_any_learner_has_tried_it(reward, demos):
    good, blind = (
        check_reward(examiner_for(x), LabelledDemos.of(demos), []) for x in (reward, blind_to(reward, demos, 7, 8, 9))
    )
    assert (good.verdict, good.cause, blind.verdict, blind.cause) == ("unsure", None, "fails", "reward")
    assert "another episode's goal" in blind.reasons[0]
    for name in ("standing still", "stopping short", "backwards", "another episode's goal", "leaving out stage 1"):
        assert name in good.reasons[0]


def test_training_ends_with_the_verdict_of_a_cold_scout(capsys):
    venv = make_venv(POINT, 16, 0)
    generator = OptionPPO("MlpPolicy", venv, n_steps=128, batch_size=512, n_epochs=1, seed=0)
    trainer = OIRL(venv, expert_demos(POINT), gen_algo=generator, recipe=Recipe(cloning_updates=50, scout_kwargs=QUICK))
    assert trainer.verdict.verdict == "unsure"
    trainer.train(130_000)
    assert capsys.readouterr().err.endswith(f"{trainer.verdict}\n")
    trainer.save("trainer")
    assert OIRL.load("trainer", venv).verdict == trainer.verdict
    assert trainer.verdict.verdict == "succeeds"


def test_an_exploited_reward_trains_a_working_policy_after_its_repair():
    demos, target = expert_demos(POINT), make_venv("oirl/PointGoal-Changed-v0", 16, 1)
    blind = blind_to(OIRL(make_venv(POINT, 1), demos).reward_test, demos, 5)
    blind.heads.goal.tolerance.fill_(1e6)
    stage = blind.heads.stages[-1]  # Being level with the goal now earns more than arriving.
    stage.bend.fill_(0.01)
    stage.top = stage(th.zeros(1, 6))[0] - stage.span

    def tried(reward):
        return run_policy(new_learner(target, reward, 0, **QUICK).learn(80_000), target, 32)

    before = tried(blind)
    assert np.mean(before.successes) < 0.7
    assert np.mean(tried(repair(blind, demos, before.episodes)).successes) > 0.9


def test_failed_demonstrations_and_marks_count_as_the_judges_failures_do(reward, demos):
    blind, lifts = blind_to(reward, demos, 7, 8), only_lifts()
    assert judge(blind, lifts).cause == "reward"
    marks = [False] * len(lifts) + [None] * 3
    for repaired in (repair(blind, demos, failures=lifts), repair(blind, demos, lifts + demos[:3], marks=marks)):
        assert judge(repaired, only_lifts(40)[24:]).cause == "learner"
        assert late_rates(repaired, demos).mean() == pytest.approx(0.1, abs=0.01)
    assert judge(blind, lifts).cause == "reward"


@pytest.mark.parametrize("with_venv", [True, False])
@pytest.mark.parametrize("strays", [True, False], ids=["failures stray far", "failures steer towards the block"])
def test_a_repaired_network_asks_for_the_whole_grasp(demos, strays, with_venv):
    network = OIRL(make_venv("oirl/PickPlace-v0", 1), demos, recipe=Recipe(reward="network")).reward_test
    away = np.linspace(0, 1, 61)[:, None] ** 4 * np.float32([9, 9, 9, 0, 0, 0, 0, 0, 0, 0])
    failures = [Trajectory((x.obs[0] + away).astype(np.float32), np.zeros((60, 4)), None, False) for x in demos[:16]]
    if not strays:  # Their moves follow the distance from the block, as they would follow a speed.
        failures = played(lambda env, obs, rng: (np.append(env.block - env.hand, 1), 0), 16)
    repaired = repair(network, demos, failures=failures, venv=make_venv(PICK, 3, 0) if with_venv else None)
    starts = np.stack([demo.obs[0] for demo in demos])
    holding = np.column_stack([starts[:, 4:7], np.zeros(len(starts), np.float32), starts[:, 4:]])
    beside = holding + np.float32([0.05, 0, 0, 0, 0, 0, 0, 0, 0, 0])
    assert np.median(repaired.locate(holding)[1]) == repaired.n_heads - 1
    assert np.median(repaired.locate(beside)[1]) == 0


@pytest.mark.parametrize("family", ["stages", "network"])
def test_a_gait_that_is_repaired_with_falls_is_still_about_speed(family):
    task = "oirl/Hopper-v0"
    demos, venv = expert_demos(task, 10), make_venv(task, 8, 1)
    expert = load_expert(task, venv)
    weak = Scripted(lambda obs: 0.6 * expert.predict(obs, deterministic=True)[0])
    falls = run_policy(weak, venv, 16).episodes
    assert all(episode.terminal for episode in falls)
    repaired = repair(OIRL(venv, demos, recipe=Recipe(reward=family)).reward_test, demos, falls)
    assert repaired.describe() == ["The reward wants obs[5] high."]
    brinks = repaired.heads.falls[1]
    assert brinks.isfinite().any()
    leaning = falls[0].obs[[0, 0]] + np.outer([0, 1], np.eye(11)[1])
    again = repair(repaired, demos, failures=[Trajectory(leaning, falls[0].acts[:1], None, True)]).heads.falls[1]
    assert again[1, 1] <= leaning[1, 1] + 1e-6
    assert (again[0] >= brinks[0]).all()
    assert (again[1] <= brinks[1]).all()
    standing = [replayed(demo, np.zeros(len(demo) + 1, int)) for demo in demos]
    assert (judge(repaired, standing).verdict, judge(repaired, demos).verdict) == ("fails", "succeeds")


def test_a_mark_overrules_the_judge_from_then_on(reward, demos):
    lenient, lifts = blind_to(reward, demos, 7, 8), only_lifts()
    lenient.criteria.limit[lenient.criteria.mix[7:9].any(0)] = 1e6
    with pytest.raises(ValueError, match="nothing to repair"):
        repair(lenient, demos, lifts)
    assert judge(repair(lenient, demos, lifts, marks=dict.fromkeys(range(24), False)), lifts).verdict == "fails"


@pytest.mark.parametrize(
    ("marks", "message"),
    [({5: False}, "no episode 5"), ([False], "2 episodes, but 1 marks"), ({0: "no"}, "found 'no'")],
)
def test_bad_marks_are_refused(reward, demos, marks, message):
    with pytest.raises(ValueError, match=message):
        repair(reward, demos, demos[:2], marks=marks)


def test_the_commands_lead_with_the_verdict_and_repair_into_a_new_run(demos, capsys):
    def oirl(line):
        assert main(shlex.split(f"{line} --quiet")) == 0
        return capsys.readouterr().out

    save_demos("demos.npz", demos)
    small = "--steps 256 --n-envs 8 --set algo_kwargs.n_steps=32"
    trained = oirl(f"train --env {PICK} --demos demos.npz --out source {small} --cloning-updates 1 --reward network")
    assert trained.startswith(str(runs.Run("source").verdict))
    shown = json.loads(oirl(f"transfer source --env oirl/PickPlace-Changed-v0 --out first {small} --json"))
    assert (shown["verdict"], len(shown["success"]), shown["run"]) == ("fails", 32, "first")
    assert oirl("evaluate first").startswith("Verdict: fails")
    assert json.loads(oirl("evaluate first --json"))["verdict"] == "fails"

    before = runs.Run("first").status
    assert oirl("repair first --out second").startswith("Verdict: fails")
    first, second = runs.Run("first"), runs.Run("second")
    assert first.status == before
    assert "rollout/learned_reward" in second.metrics()
    assert dataclasses.replace(second.settings, source=first.settings.source) == first.settings
    assert second.guesses[-3:] == second.reward().describe()
    assert "512 steps" in oirl("transfer --out second --resume --steps 512")
    for line, message in (("source", "Transfer it first"), ("first --failed 1", "Marks need the episodes")):
        assert main(f"repair {line} --out third".split()) == 1
        assert message in capsys.readouterr().err


def test_a_cycle_that_no_column_measures_gets_no_verdict_unless_episodes_can_end_early():
    rng, time = np.random.default_rng(0), np.arange(201)[:, None] / 5
    cycles = [np.float32(np.tanh(time) * np.sin(time + x + [0, np.pi / 2])) for x in rng.uniform(0, 7, 20)]
    demos = [Trajectory(obs, np.zeros((200, 1), np.float32), None, False) for obs in cycles]
    resting = [Trajectory(0 * demo.obs, demo.acts, None, False) for demo in demos]
    env = gym.Wrapper(gym.make("Pendulum-v1"))
    env.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    reward = OIRL(DummyVecEnv([lambda: env]), demos).reward_test
    assert judge(reward, resting).verdict == "unsure"
    reward.source_terminates = True
    assert judge(reward, resting).verdict == "succeeds"
