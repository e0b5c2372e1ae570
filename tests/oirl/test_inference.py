import itertools

import numpy as np
import pytest
import torch as th
from imitation.data.types import Trajectory
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_tasks import IMAGE, Noise, random_demos, small_generator

from imitation_oirl import clone_options, infer_options
from imitation_oirl.demos import with_known_options
from imitation_oirl.skills import LabelledDemos, chain


def random_policy(n_options=3, seed=0, venv=None):
    policy = small_generator(venv or make_vec_env(Noise), n_options=n_options, seed=seed).policy
    policy.load_from_vector(0.2 * np.random.normal(size=len(policy.parameters_to_vector())))
    return policy


def enumerate_paths(policy, demo, length=None):
    """Every path over the first steps and its posterior probability, from the definitions."""
    with th.no_grad():
        heads = policy.heads(th.tensor(demo.obs))
    beta, over = heads.termination_logits.sigmoid().numpy(), heads.option_logits.softmax(-1).numpy()
    mean, log_std = heads.action_params.double().chunk(2, -1)
    normal, acts = stats.norm(mean[:-1], log_std[:-1].exp()), demo.acts[:, None]
    fit = np.where(acts <= -1, normal.cdf(acts), np.where(acts >= 2, normal.sf(acts), normal.pdf(acts))).prod(-1)
    paths = np.array(list(itertools.product(range(policy.n_options), repeat=length or len(demo))))
    weights = over[0, paths[:, 0]] * fit[0, paths[:, 0]]
    for t in range(1, paths.shape[1]):
        ends = beta[t, paths[:, t - 1]]
        weights *= ((1 - ends) * (paths[:, t] == paths[:, t - 1]) + ends * over[t, paths[:, t]]) * fit[t, paths[:, t]]
    return paths, weights / weights.sum()


def demos_of_lengths(lengths, seed):
    rng = np.random.default_rng(seed)
    return [
        Trajectory(
            np.float32(rng.uniform(-1, 1, (n + 1, 3))), np.float32(rng.normal(0, 2, (n, 2)).clip(-1, 2)), None, False
        )
        for n in lengths
    ]


@pytest.mark.parametrize("seed", range(4))
def test_inference_equals_enumeration(seed):
    policy, demos = random_policy(2 + seed % 2, seed), demos_of_lengths([5, 1, 7, 2], seed)
    identity = np.eye(policy.n_options)
    for demo, smoothed, filtered in zip(
        demos, infer_options(policy, demos), infer_options(policy, demos, "filter"), strict=True
    ):
        paths, probs = enumerate_paths(policy, demo)
        np.testing.assert_allclose(smoothed.probs, np.tensordot(probs, identity[paths], 1), atol=1e-5)
        np.testing.assert_array_equal(smoothed.path, paths[probs.argmax()])
        for t in range(len(demo)):
            paths, probs = enumerate_paths(policy, demo, t + 1)
            np.testing.assert_allclose(filtered.probs[t], probs @ identity[paths[:, t]], atol=1e-5)


def test_sampled_paths_and_pairs_follow_the_posterior():
    policy, (demo,) = random_policy(2), demos_of_lengths([4], 1)
    paths, probs = enumerate_paths(policy, demo)
    sampled = np.array([labels.path for labels in infer_options(policy, [demo] * 6000, "sample", seed=0)])
    np.testing.assert_allclose([(sampled == path).all(1).mean() for path in paths], probs, atol=0.02)
    pairs = chain.smooth_pairs(LabelledDemos.of([demo]).evidence(policy, np.arange(4))[0])
    assert pairs[2, 0, 1] == pytest.approx(probs[(paths[:, 1] == 0) & (paths[:, 2] == 1)].sum(), abs=1e-5)


@pytest.mark.parametrize(("fit", "logit", "ending"), [(1000, 30, 0), (0.01, 1, -12)], ids=["extreme", "never forgets"])
def test_long_episodes_equal_a_plain_recursion_in_log_space(fit, logit, ending):
    n_steps = 3000
    noise = th.rand(3, n_steps, 4, dtype=th.float64, generator=th.Generator().manual_seed(0)) - 0.5
    ends, choices, fits = 2 * logit * noise[0] + ending, 2 * logit * noise[1], fit * noise[2]
    evidence = chain.Evidence.of(ends, choices, fits, np.arange(n_steps) == 0)
    ends[0] = th.inf
    table = th.diag_embed((-ends).sigmoid()) + ends.sigmoid()[:, :, None] * choices.softmax(1)[:, None]
    table = table.log() + fits[:, None]
    best, forward, backward = th.zeros(4).double(), [th.full((4,), 0.25).double().log()], [th.zeros(4).double()]
    for step, later in zip(table, table.flip(0), strict=True):
        forward.append((forward[-1][:, None] + step).logsumexp(0))
        backward.append((later + backward[-1]).logsumexp(1))
        best = (best[:, None] + step).amax(0)
    forward, backward = th.stack(forward[1:]), th.stack(backward[:-1]).flip(0)
    th.testing.assert_close(chain.filter_options(evidence), forward.softmax(1))
    th.testing.assert_close(chain.smooth_options(evidence), (forward + backward).softmax(1))
    assert chain.log_likelihood(evidence) == pytest.approx(forward[-1].logsumexp(0).item())
    path = chain.likeliest_path(evidence)
    assert table[th.arange(n_steps), path.roll(1), path].sum() == pytest.approx(best.max().item())


def test_known_options_pin_inference_down():
    policy, (demo,) = random_policy(), demos_of_lengths([5], 0)
    paths, probs = enumerate_paths(policy, demo)
    probs = probs * (paths[:, 2] == 1)
    (labels,) = infer_options(policy, [with_known_options(demo, [-1, -1, 1, -1, -1])])
    np.testing.assert_allclose(labels.probs, np.tensordot(probs / probs.sum(), np.eye(3)[paths], 1), atol=1e-5)
    with pytest.raises(ValueError, match="step 4 is labelled with option 3"):
        infer_options(policy, [with_known_options(demo, [0, 0, 0, 0, 3])])


def switching_expert(seed):
    """Three hidden modes, each with its own linear controller. The state does not show the mode."""
    rng = np.random.default_rng(seed)
    gains, offsets, demos, modes = 0.4 * rng.normal(size=(3, 3, 2)), np.array([[0, 0], [1, 0], [0.5, 1]]), [], []
    for _ in range(20):
        mode = (rng.integers(3) + np.cumsum((rng.random(100) < 0.05) * rng.integers(1, 3, 100))) % 3
        obs = rng.uniform(-1, 1, (101, 3))
        acts = np.einsum("ti,tij->tj", obs[:-1], gains[mode]) + offsets[mode] + 0.15 * rng.normal(size=(100, 2))
        demos.append(Trajectory(np.float32(obs), np.float32(acts.clip(-1, 2)), None, False))
        modes.append(mode)
    return demos, np.concatenate(modes)


@pytest.mark.parametrize("seed", range(3))
def test_cloning_recovers_a_switching_experts_labels(seed):
    demos, modes = switching_expert(seed)
    model = small_generator(make_vec_env(Noise), n_options=3, seed=seed)
    losses = clone_options(model, demos, 800)
    path = np.concatenate([labels.path for labels in infer_options(model, demos)])
    assert losses[-1] < losses[0]
    assert max((np.array(renaming)[path] == modes).mean() for renaming in itertools.permutations(range(3))) >= 0.9


def test_raw_demonstrations_go_through_the_policys_vec_normalize():
    venv = VecNormalize(make_vec_env(Noise))
    venv.obs_rms.mean += 0.5
    policy, (demo,) = random_policy(venv=venv), demos_of_lengths([5], 0)
    paths, probs = enumerate_paths(policy, Trajectory(venv.normalize_obs(demo.obs), demo.acts, None, False))
    np.testing.assert_allclose(
        infer_options(policy, [demo])[0].probs, np.tensordot(probs, np.eye(3)[paths], 1), atol=1e-5
    )


def test_images_may_have_their_channels_first_or_last():
    policy, (demo,) = random_policy(venv=make_vec_env(lambda: Noise(IMAGE))), random_demos(lambda: Noise(IMAGE), 1)
    first = Trajectory(demo.obs.transpose(0, 3, 1, 2), demo.acts, None, False)
    np.testing.assert_allclose(
        infer_options(policy, [demo])[0].probs, infer_options(policy, [first])[0].probs, atol=1e-4
    )


def test_a_flat_policy_has_one_option_and_wrong_widths_are_refused():
    (labels,) = infer_options(small_generator(make_vec_env(Noise), PPO), demos_of_lengths([3], 0))
    np.testing.assert_equal(tuple(labels), (np.ones((3, 1)), np.zeros(3)))
    with pytest.raises(ValueError, match="3"):
        infer_options(random_policy(), [Trajectory(np.zeros((3, 5)), np.zeros((2, 2)), None, False)])
