"""Models read out of real environments, and learned rewards paid back in them."""

import gymnasium as gym
import numpy as np
import pytest
from imitation.data.types import Trajectory

from imitation_oirl.envs import GridObservation
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rewards import with_reward
from imitation_oirl.tabular import GradientIRL, TabularReward, mdp_from_env, optimal_policy
from imitation_oirl.tabular.planning import Planner


def make(name, **kwargs):
    """The newest version, since the two supported Gymnasiums differ."""
    return gym.make(max(key for key in gym.registry if key.startswith(f"{name}-v")), **kwargs)


def play(env, mdp, policy, seed):
    """One episode in the real environment, of at most 100 steps, and its return."""
    rng = np.random.default_rng(seed)
    observations, actions, total, terminated, truncated = [env.reset(seed=seed)[0]], [], 0, False, False
    while not (terminated or truncated) and len(actions) < 100:
        actions.append(int(rng.choice(mdp.n_actions, p=policy[mdp.states_of(observations[-1:])[0]])))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)
        total += reward
    return Trajectory(np.array(observations), np.array(actions), None, terminated), total


@pytest.mark.parametrize("name", ["FrozenLake", "CliffWalking", "Taxi", "oirl/LavaCrossing-M"])
def test_the_model_explains_the_real_environments_steps_and_endings(name):
    env = make(name)
    mdp = mdp_from_env(env)
    uniform = np.full((mdp.n_states, mdp.n_actions), 1 / mdp.n_actions)
    for seed in range(10):
        episode, _ = play(env, mdp, uniform, seed)
        states = mdp.states_of(episode.obs)
        assert mdp.initial[states[0]] > 0
        assert mdp.transitions[states[:-1] * mdp.n_actions + episode.acts, states[1:]].min() > 0
        assert mdp.absorbing[states].tolist() == [False] * len(episode) + [episode.terminal]


@pytest.mark.parametrize(
    ("name", "method"), [("FrozenLake", "natural"), ("CliffWalking", "natural"), ("Taxi", "rprop")]
)
def test_default_features_match_a_toy_text_expert(name, method):
    env = make(name)
    mdp = mdp_from_env(env)
    table = env.unwrapped.P
    rewards = [[sum(p * r for p, _, r, _ in table[s][a]) for a in range(mdp.n_actions)] for s in range(mdp.n_states)]
    expert = optimal_policy(mdp, rewards * ~mdp.absorbing[:, None])
    demos, returns = zip(*(play(env, mdp, expert, seed) for seed in range(30)), strict=True)
    policy = GradientIRL(mdp, demos, method).train().policy
    assert np.mean([play(env, mdp, policy, seed)[1] for seed in range(30)]) == pytest.approx(np.mean(returns), abs=0.1)


def test_default_features_separate_actions_with_the_same_outcomes():
    env = make("FrozenLake", is_slippery=False)
    env.unwrapped.P[0][1] = env.unwrapped.P[0][2]
    demos = [Trajectory(np.array([0, 1, 2, 6, 10, 14, 15]), np.array([2, 2, 1, 1, 1, 2]), None, True)]
    assert GradientIRL(mdp_from_env(env), demos).train().disagreement == 0


def test_a_reward_learned_at_one_gap_crosses_the_lava_at_another():
    source, target = (gym.make(f"oirl/LavaCrossing-{gap}-v0") for gap in "MR")
    learner = GradientIRL(mdp_from_env(source), expert_demos("oirl/LavaCrossing-M-v0", 5)).train()
    mdp = mdp_from_env(target)
    policy = optimal_policy(mdp, learner.rewards_in(mdp))
    assert min(play(target, mdp, policy, seed)[1] for seed in range(10)) > 0.8


@pytest.mark.parametrize("offset", [None, -5, 5])
def test_with_reward_pays_the_mdps_value(offset):
    env = gym.make("oirl/LavaCrossing-M-v0")
    mdp = mdp_from_env(env)
    learner = GradientIRL(mdp, expert_demos("oirl/LavaCrossing-M-v0", 5)).train()
    rewards = learner.rewards + (offset or 0)
    q = Planner(mdp).solve(rewards).q
    if offset is None:
        venv, q = with_reward(env, learner.reward_test), (q - q.min()) / np.ptp(q)
    else:
        venv = with_reward(env, TabularReward(mdp, rewards, normalize=False))
    observations, paid, done = venv.reset(), [], False
    value = q[mdp.states_of(observations)].max()
    while not done:
        observations, (reward,), (done,), _ = venv.step(learner.policy[mdp.states_of(observations)].argmax(1))
        paid.append(reward)
    assert paid @ mdp.gamma ** np.arange(len(paid)) == pytest.approx(value, rel=1e-4)


def test_a_tabular_reward_takes_a_single_step():
    mdp = mdp_from_env(make("FrozenLake"))
    assert TabularReward(mdp, np.arange(mdp.n_states), normalize=False).predict_processed(2, 1, 6, False) == 2


@pytest.mark.parametrize("name", ["seals/CliffWorld7x4-v0", "seals/Random-v0", "seals/RiskyPath-v0"])
def test_a_seals_expert_is_matched(name):
    pytest.importorskip("seals")
    env = gym.make(name)
    mdp = mdp_from_env(env)
    expert = optimal_policy(mdp, env.unwrapped.reward_matrix)
    demos = [play(env, mdp, expert, seed)[0] for seed in range(20)]
    states = mdp.states_of(np.concatenate([demo.obs[:-1] for demo in demos]))
    assert (GradientIRL(mdp, demos).train().policy * (expert == 0))[states].sum() == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gym.make("CartPole-v1"), "exposes no transition table"),
        (lambda: gym.wrappers.FlattenObservation(make("FrozenLake")), "changes its observations"),
        (lambda: gym.make("minigrid:MiniGrid-Empty-5x5-v0"), "GridObservation"),
        (lambda: GridObservation(gym.make("minigrid:MiniGrid-LavaCrossingS9N1-v0")), "grid changes"),
    ],
)
def test_environments_without_a_fixed_table_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        mdp_from_env(build())


def test_a_state_that_only_sometimes_ends_the_episode_is_refused():
    env = make("FrozenLake")
    env.unwrapped.P[0][0] = [(1.0, 1, 0, True)]
    with pytest.raises(ValueError, match="state 1 only sometimes"):
        mdp_from_env(env)
