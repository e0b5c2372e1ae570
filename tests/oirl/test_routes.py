"""The pay for progress, rewards on chosen columns, the reward's constant, and policy transfer."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from imitation.data.types import Trajectory
from imitation.rewards import reward_nets
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_tasks import IMAGE, Clock, Noise, random_demos, small_generator, small_trainer, steps_of

from imitation_oirl import OIRL, OptionGAN, Recipe, load_reward, save_reward, with_reward
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.learner import new_learner

U_TURN = [(0, 0), (16, 0), (16, 16), (0, 16)]
HOOK = [(0, 0), (-6, 2), (-6, 7), (0, 12), (0, 19)]

NETWORK = Recipe(reward="network", cloning_updates=5)


class Field(Noise):
    """x, y, a gait's swing, a clock, noise, and the speed along x."""

    max_steps = 400

    def __init__(self):
        super().__init__(spaces.Box(-1000, 1000, (6,), np.float32))

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs / 100, reward, False, truncated, info


def along(corners, shares):
    corners = np.array(corners, float)
    lengths = np.r_[0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()]
    return np.stack([np.interp(shares, lengths / lengths[-1], axis) for axis in corners.T], -1)


def walk(corners, rng, n_moving=300, n_steps=400, stop=1.0, terminal=False):
    time = np.arange(n_steps + 1)
    xy = along(corners, np.minimum(stop, time / (n_moving * rng.uniform(0.95, 1.05)))) + rng.normal(0, 0.3, 2)
    others = [np.sin(time + rng.uniform(0, 6)), time, rng.normal(size=len(time)), np.gradient(xy[:, 0])]
    return Trajectory(np.float32(np.column_stack([xy, *others])), np.zeros((n_steps, 2), np.float32), None, terminal)


def walks(corners, n_episodes=12, seed=0, **kwargs):
    rng = np.random.default_rng(seed)
    return [walk(corners, rng, **kwargs) for _ in range(n_episodes)]


def route_of(demos, **recipe):
    return small_trainer(Field, demos=demos, recipe=Recipe(**recipe)).reward_test.heads.progress


def paid(reward, xy):
    obs = np.float32(np.pad(xy, ((0, 0), (0, 4))))
    return reward.predict_processed(obs[:-1], np.zeros((len(obs) - 1, 2)), obs[1:], np.zeros(len(obs) - 1, bool))


@pytest.mark.parametrize("corners", [U_TURN, HOOK])
@pytest.mark.parametrize("how", [{}, {"n_episodes": 2}, {"n_steps": 300, "terminal": True}])
@pytest.mark.filterwarnings("ignore:.*may be time-outs")
def test_progress_reads_the_position_alone_and_is_the_share_of_the_route(corners, how):
    route, shares = route_of(walks(corners, **how)), np.linspace(0, 1, 41)
    assert route.columns.tolist() == [0, 1]
    levels = route(th.tensor(np.float32(along(corners, shares)))).numpy()
    assert (np.diff(levels[:-2]) > 0).all()
    np.testing.assert_allclose(levels - levels[20], shares - 0.5, atol=0.1)


def test_the_experts_pace_earns_the_weight_and_a_wrong_turn_costs():
    reward = small_trainer(Field, demos=walks(HOOK), recipe=NETWORK).reward_test  # Untrained, so g is 0.
    assert np.median(paid(reward, along(HOOK, np.arange(300) / 300))) == pytest.approx(0.1 * 10, rel=0.15)
    assert paid(reward, along([(0, 0), (0, 3.5)], np.linspace(0, 1, 50))).sum() < 0
    assert paid(reward, np.array([(0, 0), (0, 19)])) < 5


@pytest.mark.parametrize("seed", range(5))
def test_no_round_trip_earns_anything(seed):
    rng, reward = np.random.default_rng(seed), small_trainer(Field, demos=walks(U_TURN), recipe=NETWORK).reward_test
    corners = rng.uniform(-4, 20, (5, 2))
    assert paid(reward, along([*corners, corners[0]], np.linspace(0, 1, rng.integers(6, 2000)))).sum() < 0.01


def test_a_demonstration_that_got_stuck_makes_no_goal():
    stuck = walks([(0, 0), (8, 0), (8, 3)], 2)
    points = th.tensor([[8.0, 3.0], [8.0, 0.0], [12.0, 0.0]])
    assert route_of(walks(U_TURN) + stuck)(points).diff().min() > 0


def test_there_is_no_route_without_a_long_way_to_an_end():
    assert route_of(walks(U_TURN, n_moving=450)) is None
    assert route_of(walks(U_TURN, n_moving=50)) is None
    assert route_of(walks(U_TURN), columns=(2, 3, 4)) is None
    assert route_of(walks(U_TURN), progress_weight=0) is None


def test_a_route_must_be_a_detour_that_other_episodes_share():
    rng = np.random.default_rng(0)
    assert route_of(walks(U_TURN, n_episodes=1)) is None
    assert route_of(walks([(0, 0), (16, 16)])) is None
    assert route_of([walk([rng.uniform(-16, 16, 2), (0, 0)], rng) for _ in range(50)]) is None
    assert route_of([walk([(0, 0), rng.uniform(-16, 16, 2)], rng) for _ in range(50)]) is None


@pytest.mark.parametrize("moved", [[0, 0, 0, 1], [0, 1, 1, 0]], ids=["the end", "the way"])
@pytest.mark.parametrize("is_observed", [True, False])
def test_a_detour_that_moves_with_a_goal_is_no_route(moved, is_observed):
    rng, demos = np.random.default_rng(0), []
    for shift in np.linspace(-1.5, 1.5, 20):
        obs = (demo := walk(U_TURN + np.outer(moved, (shift, 0)), rng)).obs.copy()
        obs[:, 4] = shift if is_observed else rng.normal()
        demos.append(Trajectory(obs, demo.acts, None, False))
    assert (route_of(demos) is None) == is_observed


def test_a_lander_has_no_route():
    pytest.importorskip("Box2D")
    assert OIRL(make_venv("oirl/Lander-v0", 1), expert_demos("oirl/Lander-v0")).reward_test.heads.progress is None


@pytest.mark.parametrize(
    ("task", "columns"),
    [
        *((task, None) for task in ("oirl/Ant-v0", "Pendulum-v1", "CartPole-v1")),
        *((f"oirl/{name}-v0", [0, 1]) for name in ("AntMaze", "AntPush", "PointMaze", "PointPush")),
    ],
)
def test_only_the_mazes_have_routes(task, columns):
    route = OIRL(make_venv(task, 1), expert_demos(task, 10)).reward_test.heads.progress
    assert (route and route.columns.tolist()) == columns


@pytest.mark.parametrize("family", ["stages", "network"])
def test_every_way_of_paying_agrees_and_survives_files(family):
    demos = walks(U_TURN)
    trainer = small_trainer(Field, demos=demos, recipe=Recipe(reward=family, cloning_updates=0))
    trainer.train(64)
    trainer.save("trainer")
    save_reward(trainer.reward_test, "reward")
    steps = steps_of(demos[0])
    expected = trainer.reward_test.predict_processed(*steps)
    assert family == "stages" or trainer.reward_test.offset != 0
    assert expected.std() > 0.3
    np.testing.assert_allclose(trainer.reward_test.predict(*steps), expected, atol=1e-4)
    np.testing.assert_allclose(
        trainer.reward_train.predict(*steps), trainer.reward_train.shaped_rewards(*steps), atol=1e-3
    )
    loaded = load_reward("reward", device=trainer.gen_algo.device)
    for reward in (loaded, OIRL.load("trainer", make_vec_env(Field, 2)).reward_test):
        np.testing.assert_array_equal(reward.predict_processed(*steps), expected)
    assert loaded.to("meta").device.type == "meta"


def test_an_untrained_policy_earns_nothing_on_average():
    means = []
    for center in (True, False):
        venv, recipe = make_vec_env(Clock, 2), Recipe(reward="network", cloning_updates=0, center_reward=center)
        trainer = small_trainer(
            Clock, venv=venv, gen_algo=small_generator(venv, n_steps=20, batch_size=20), recipe=recipe
        )
        trainer.train(400)
        means.append(trainer.reward_test.predict_processed(*steps_of(random_demos(Clock, 1)[0])).mean())
    assert abs(means[0]) < 1e-4 * abs(means[1])


def test_the_constant_pays_for_neither_living_nor_dying():
    trainer = small_trainer(recipe=NETWORK)
    trainer.train(64)
    reward, steps = trainer.reward_test, steps_of(next(demo for demo in random_demos(Noise) if demo.terminal))
    assert reward.offset == 0
    discounts = 0.99 ** np.arange(len(steps[0]))
    before = discounts @ reward.predict_processed(*steps)
    reward.offset = 2.0
    for pay in (reward.predict_processed, reward.predict):
        assert discounts @ pay(*steps) - before == pytest.approx(2.0 / (1 - 0.99), rel=1e-4)


@pytest.mark.parametrize("kind", [OIRL, OptionGAN])
def test_a_reward_on_chosen_columns_ignores_the_others_and_their_number(kind):
    trainer = kind(
        VecNormalize(make_vec_env(Noise, 2)),
        random_demos(Noise),
        recipe=Recipe(reward="network", cloning_updates=0, columns=[2, 0]),
    )
    trainer.train(trainer.gen_train_timesteps)
    save_reward(trainer.reward_test, "reward")
    reward, (obs, *rest) = load_reward("reward"), steps_of(random_demos(Noise)[0])
    rest[-1][:] = False
    same, other = (reward.predict_processed(obs * np.float32(mask), *rest) for mask in ([1, 0, 1], [1, 1, 0]))
    np.testing.assert_array_equal(same, reward.predict_processed(obs, *rest))
    assert not np.allclose(same, other, atol=1e-6, rtol=0)
    wider = with_reward(Field(), reward)
    obs = wider.reset()
    assert wider.step(np.zeros((1, 2)))[1] == reward.predict_processed(obs[:, :3], np.zeros((1, 2)), obs, [False])
    with pytest.raises(ValueError, match="observations"):
        with_reward(Clock(), reward)


def test_columns_that_cannot_work_are_refused():
    for columns in ((), (-1,), (0, 0)):
        with pytest.raises(ValueError, match="distinct indices"):
            Recipe(columns=columns)
    for make_env in (Noise, lambda: Noise(IMAGE)):
        with pytest.raises(ValueError, match="needs vector observations"):
            small_trainer(make_env, recipe=Recipe(columns=(3,)))
    net = reward_nets.BasicRewardNet(Noise().observation_space, Noise().action_space)
    with pytest.raises(ValueError, match="own net"):
        small_trainer(reward_net=net, recipe=Recipe(columns=(0,)))


@pytest.mark.parametrize("normalized", [False, True])
def test_policy_transfer_starts_with_the_sources_actions(normalized):
    venv = make_vec_env(Noise, 2, seed=0)
    venv = VecNormalize(venv) if normalized else venv
    trainer = small_trainer(venv=venv, gen_algo=small_generator(venv, n_options=3, policy_kwargs={"net_arch": [8]}))
    trainer.train(96)
    model = new_learner(make_vec_env(Noise, 2), trainer.reward_test, start_from=trainer.policy)
    obs = random_demos(Noise)[0].obs
    theirs = trainer.policy.predict(venv.normalize_obs(obs) if normalized else obs, deterministic=True)
    ours = model.predict(model.get_vec_normalize_env().normalize_obs(obs), deterministic=True)
    np.testing.assert_equal(ours, theirs)
    with pytest.raises(ValueError, match="do not fit"):
        new_learner(Field(), None, start_from=trainer.policy)


def test_paying_once_per_rollout_gives_the_same_returns_as_paying_each_step():
    trainer, buffers = small_trainer(), []
    trainer.train(64)
    for callback in (None, lambda *_: True):
        model = new_learner(make_vec_env(Noise, 2), trainer.reward_test, 0, n_steps=64, learning_rate=0.0)
        normalizer = model.get_vec_normalize_env()
        normalizer.ret_rms.count, normalizer.clip_reward = 1e9, np.inf  # Its statistics hardly move.
        model.learn(256, callback)
        moved = normalizer.ret_rms.mean * 1e9
        buffers.append((model.rollout_buffer.rewards, model.rollout_buffer.returns, normalizer.returns, moved))
    for ours, theirs in zip(*buffers, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
