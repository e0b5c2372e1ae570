"""The report's measurements and plots, on rewards and labels whose answers can be worked out by hand."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from imitation.data.types import Trajectory
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env
from toy_tasks import Clock

from imitation_oirl import report
from imitation_oirl.demos import known_options, with_known_options
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.report import sampling
from imitation_oirl.rewards import NetworkReward
from imitation_oirl.rewards.nets import RewardHeads, RewardSpec
from imitation_oirl.rewards.progress import ProgressMap
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.skills import OptionLabels

LINE = spaces.Box(-9, 9, (3,), np.float32)
SHARED, RESIDUAL, ENDING = 0, 1, 5


def linear_reward(space, fill, members=1, progress=None, **changes):
    """Two options under an even gate. ``fill`` sets the weights, (members, features, outputs)."""
    spec = dataclasses.replace(RewardSpec(2, 0.5, (), "relu", False, absorbing=True, final_obs_known=True), **changes)
    heads = RewardHeads(space, spaces.Discrete(3), spec, members)
    with th.no_grad():
        fill(heads.tower.mlp[-1].weight)
    return NetworkReward(space, spaces.Discrete(3), spec, heads.state_dict(), [], 1.0, True, progress)


def setting(*entries):
    def fill(weight):
        for index, value in entries:
            weight[index] = value

    return fill


def standing(obs):
    return Steps(obs, np.zeros(len(obs), int), obs, np.zeros(len(obs), bool))


def labels_of(*paths, n_options=3):
    return [OptionLabels(np.eye(n_options)[path], np.array(path)) for path in paths]


@pytest.fixture
def axes():
    return Figure().subplots()


def test_usage_and_durations_break_at_the_end_of_an_episode(axes):
    labels = labels_of([0, 0, 2, 2, 2], [2, 0, 0, 0, 0])
    assert report.option_usage(labels).tolist() == [0.6, 0, 0.4]
    assert [x.tolist() for x in report.option_durations(labels)] == [[2, 4], [], [3, 1]]
    report.plot_usage(axes, labels)
    assert [bar.get_width() for bar in axes.patches] == [0.6, 0, 0.4]


def test_timelines_show_option_certainty_and_length(axes):
    labels = labels_of([0, 2, 2], [1])
    labels[0].probs[2] = [0.3, 0.2, 0.5]
    report.plot_timelines(axes, labels)
    pixels = axes.images[0].get_array()
    assert [to_hex(pixel) for pixel in (*pixels[0], pixels[1, 0])] == list(map(report.option_color, (0, 2, 2, 1)))
    assert pixels[..., 3].tolist() == [[1, 1, 0.5], [1, 0, 0]]


def test_long_timelines_and_curves_are_thinned_but_keep_their_span(axes):
    report.plot_timelines(axes, labels_of([0] * 50_000))
    assert axes.images[0].get_array().shape[1] == 1000
    assert axes.get_xlim() == (0, 50_000)
    report.plot_curve(axes, (np.arange(3000), 2 * np.arange(3000)))
    assert axes.lines[0].get_xydata().tolist() == [[4.5 + 10 * n, 9 + 20 * n] for n in range(300)]


def test_learning_curves_stand_against_the_expert(axes):
    metrics = {
        "mean/gen/rollout/ep_rew_mean": ([1, 2, 5], [3, np.nan, 4]),
        "mean/scout/rollout/ep_rew_mean": ([3], [1]),
    }
    report.plot_learning(axes, metrics, expert=np.array([8, 10]))
    assert {line.get_label(): list(line.get_ydata()) for line in axes.lines} == {
        "policy": [3, 4],
        "scout": [1],
        "expert": [9, 9],
    }


def test_an_options_reward_is_its_mean_over_the_snapshots():
    reward = linear_reward(LINE, setting(((..., 0, SHARED), 1.0), ((1, 1, RESIDUAL), 4.0)), members=2)
    # Residuals are centred, so the second snapshot has +2 y and -2 y, and the first none.
    assert report.option_rewards(reward, standing(np.float32([[1, 3, 0]]))).tolist() == [[1, 4, -2]]


def test_influence_is_weight_times_spread():
    reward = linear_reward(LINE, setting(((0, 0, SHARED), 2.0), ((0, 2, RESIDUAL), 1.0)))
    obs = np.random.default_rng(0).uniform(0, [3, 9, 6], (4000, 3)).astype(np.float32)
    inputs, before = report.reward_inputs(reward), obs.copy()
    assert [part.name for part in inputs] == ["obs[0]", "obs[1]", "obs[2]"]
    # Two uniform draws lie a third of their range apart.
    expected = [[2, 2, 2], [0, 0, 0], [0, 1, 1]]
    np.testing.assert_allclose(report.input_influence(reward, standing(obs), inputs), expected, rtol=0.05, atol=1e-6)
    values, means = report.input_response(reward, standing(obs), inputs[0])
    np.testing.assert_allclose(means[:, 0], 2 * values, rtol=1e-4)
    assert (obs == before).all()


def test_a_progress_term_is_measured_on_real_moves(axes):
    marks = np.linspace(-2, 3, 101)
    reward = linear_reward(
        LINE, setting(), progress=ProgressMap([1], [1], marks[:, None], marks, detour=0, width=1, n_steps=1, weight=1)
    )
    rng = np.random.default_rng(0)
    obs = rng.uniform(0, 1, (2000, 3)).astype(np.float32)
    steps = standing(obs)._replace(next_obs=obs + rng.uniform(0, 0.03, obs.shape).astype(np.float32))
    # u is the second column, so a step earns its move. Swapping the state alone would show 0.33.
    influence = report.input_influence(reward, steps, report.reward_inputs(reward))
    np.testing.assert_allclose(influence[:, 0], [0, 0.01, 0], atol=1e-3)
    report.plot_progress(axes, reward, [Trajectory(obs[:6], np.zeros(5, int), None, False)])
    np.testing.assert_allclose(axes.lines[0].get_ydata(), obs[:5, 1], atol=1e-3)


def test_inputs_are_what_the_reward_sees():
    def names(space, **changes):
        return [part.name for part in report.reward_inputs(linear_reward(space, setting(), **changes))]

    assert names(LINE, columns=(2, 0), use_action=True) == ["obs[2]", "obs[0]", "action"]
    mixed = spaces.Dict(a=spaces.Box(0, 1, (1, 2)), b=spaces.Discrete(4), c=spaces.Box(0, 255, (8, 8, 3), np.uint8))
    assert names(mixed) == ["a[0, 0]", "a[0, 1]", "b", "c"]
    assert names(spaces.Box(0, 1, (5000,)))[::99] == ["obs[0:50]", "obs[4950:5000]"]


@pytest.mark.parametrize("channels_first", [False, True])
def test_the_patch_that_changes_is_found_where_it_is(channels_first):
    images = np.zeros((32, 14, 21, 3), np.uint8)
    images[::2, 2:4, 15:18] = 255
    images = images.transpose(0, 3, 1, 2) if channels_first else images
    reward = linear_reward(spaces.Box(0, 255, images.shape[1:], np.uint8), setting(((..., SHARED), 1.0)))
    assert np.argwhere(report.patch_influence(reward, standing(images))[..., 0]).tolist() == [[1, 5]]


def test_pay_rates_count_the_absorbing_state():
    reward = linear_reward(LINE, setting(((0, 0, SHARED), 1.0), ((0, 1, ENDING), 1.0)))
    obs = np.float32([[1, 0, 0], [4, 0, 0], [2, 8, 0]])
    episodes = [Trajectory(obs, np.zeros(2, int), None, terminal) for terminal in (False, True)]
    for_ever = [1, 4] + [10] * 60
    expected = [np.average(x, weights=0.5 ** np.arange(len(x))) for x in (for_ever[:2], for_ever)]
    np.testing.assert_allclose(report.pay_rates(reward, episodes), expected, rtol=1e-6)


def test_a_grids_heat_map_is_what_the_environments_own_states_earn():
    task = "oirl/LavaCrossing-R-v0"
    env = gym.make(task)
    th.manual_seed(0)
    reward = linear_reward(env.observation_space, lambda weight: weight.normal_())
    env.reset(seed=0)
    world, views = env.unwrapped, []
    world.agent_pos = (6, 3)
    for world.agent_dir in range(4):
        views.append(world.gen_obs())
    maps = report.reward_maps(task, reward)
    expected = report.option_rewards(reward, standing(np.array(views))).mean(0)
    np.testing.assert_allclose(maps[:, 3, 6], expected, atol=1e-5)
    assert np.isnan(maps[0]).sum() == 32
    endings_pay_3 = linear_reward(env.observation_space, setting())
    endings_pay_3.heads.tower.mlp[-1].bias[..., ENDING] = 3
    assert report.reward_maps(task, endings_pay_3)[0, 4, 1:8].tolist() == [3] * 6 + [0]
    np.testing.assert_array_equal(report.reward_maps(expert_demos(task, 1)[0].obs[5], reward), maps)


@pytest.mark.parametrize(("n_episodes", "length"), [(3, 10), (5000, 1), (400, 100), (2, 20_000)])
def test_a_sample_of_demonstrations_fits_its_budget_and_spans_the_set(n_episodes, length):
    demos = [Trajectory(np.full((length + 1, 1), n), np.zeros(length, int), None, True) for n in range(n_episodes)]
    demos[0] = with_known_options(demos[0], np.ones(length, int))
    sample = sampling.sample_demos(demos, 2000)
    assert min(n_episodes * length, 500) <= sum(map(len, sample)) <= 2000
    assert (sample[0].obs[0], sample[-1].obs[0]) == (0, n_episodes - 1)
    assert all(demo.terminal == (len(demo) == length) for demo in sample)
    assert known_options(sample[0]).tolist() == [1] * len(sample[0])


def test_episodes_that_were_cut_off_give_no_returns():
    whole, cut = (sampling.sample_episodes(make_vec_env(Clock, 4), None, 16 * n_steps) for n_steps in (10, 7))
    assert whole.returns.tolist() == [10_000] * 16
    assert cut.returns is None
    assert [(episode.obs.ravel().tolist(), episode.terminal) for episode in cut.episodes] == [([*range(8)], False)] * 16
