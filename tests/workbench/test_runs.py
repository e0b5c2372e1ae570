"""Run folders: training, stopping, resuming and transferring."""

import html
import json
import pickle
import signal
from pathlib import Path
from typing import ClassVar
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from imitation_oirl import OIRL, Recipe, cli, report, runs, save_demos
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import generator_settings, policy_name
from imitation_oirl.runs import training, verdicts, writing
from sb3_options import OptionPPO

pytestmark = pytest.mark.usefixtures("few_judged_episodes")

SMALL = {"n_envs": 2, "algo_kwargs": {"n_steps": 128}, "recipe": {"cloning_updates": 5}, "progress_bar": False}


class Events(gym.Wrapper):
    """Calls ``planned[n]`` at the n-th step of all its copies together, and scales the true reward."""

    planned: ClassVar[dict] = {}
    n_steps = 0

    def __init__(self, env, scale=1.0):
        super().__init__(env)
        self.scale = scale

    def step(self, action):
        Events.n_steps += 1
        Events.planned.pop(Events.n_steps, lambda: None)()
        obs, reward, *rest = self.env.step(action)
        return obs, self.scale * reward, *rest


def at_step(n, event):
    Events.n_steps, Events.planned = 0, {n: event}


def crash():
    raise RuntimeError("The simulator crashed.")


def weights(model):
    return model.policy.parameters_to_vector()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def demos():
    return expert_demos("Pendulum-v1", 2)


@pytest.fixture(scope="module")
def source(demos, tmp_path_factory):
    return runs.train("Pendulum-v1", demos, out=tmp_path_factory.mktemp("run"), steps=512, n_options=3, **SMALL)


@pytest.fixture(params=["train", "transfer"])
def start(request, demos, source):
    """Starts or resumes a run of either kind in the folder "run". Its log has a row every 1,024 steps."""
    small = {"n_envs": 2, "algo_kwargs": {"n_steps": 512, "n_epochs": 1}, "wrappers": [Events], "out": "run"}
    if request.param == "train":
        return lambda **more: runs.train("Pendulum-v1", demos, recipe=SMALL["recipe"], **small | more)
    return lambda **more: runs.transfer(source, **small | more)


def test_a_run_is_what_the_library_would_have_learned(demos):
    run = runs.train("Pendulum-v1", demos, out="run", steps=2048, seed=3, recipe=Recipe(cloning_updates=5))
    venv = make_venv("Pendulum-v1", 16, 3)
    generator = OptionPPO(**generator_settings(venv), seed=3, device="cpu")
    trainer = OIRL(venv, demos, gen_algo=generator, recipe=Recipe(cloning_updates=5))
    trainer.train(2048)
    np.testing.assert_array_equal(weights(run.model()), weights(trainer.gen_algo))
    np.testing.assert_array_equal(weights(run.trainer().gen_algo), weights(trainer.gen_algo))
    steps = demos[0].obs[:-1], demos[0].acts, demos[0].obs[1:], np.zeros(200, bool)
    np.testing.assert_array_equal(run.reward().predict_processed(*steps), trainer.reward_test.predict_processed(*steps))
    assert (run.kind, run.steps, run.finished) == ("train", 2048, True)
    assert run.status["versions"]["torch"] in (th.__version__, th.__version__.partition("+")[0])


def test_a_transfer_is_new_learner_and_its_model_brings_the_normaliser(source):
    run = runs.transfer(source, out="run", steps=1024, seed=2, n_envs=2, algo_kwargs={"n_steps": 256})
    own = new_learner(make_venv("Pendulum-v1", 2, 2), source.reward(), 2, n_steps=256).learn(1024)
    model, obs = run.model(), source.demos()[0].obs
    np.testing.assert_array_equal(weights(model), weights(own))
    np.testing.assert_array_equal(model.policy.vec_normalize.normalize_obs(obs), own.env.normalize_obs(obs))

    model.env.seed(5)
    returns, _ = evaluate_policy(model, model.env, 1, return_episode_rewards=True)
    assert runs.evaluate(run, n_episodes=1, seed=5).mean_return == pytest.approx(returns[0], rel=1e-5)


@pytest.mark.parametrize("algo", ["OptionPPO", "PPO"])
def test_a_rollout_past_the_budget_has_the_last_learning_rate_and_not_a_negative_one(source, algo):
    run = runs.transfer(source, out="run", algo=algo, steps=300, n_envs=2, algo_kwargs={"n_steps": 128})
    assert (run.steps, run.model().policy.optimizer.param_groups[0]["lr"]) == (512, 1e-5)


def test_saved_settings_repeat_a_run(source, demos):
    again = runs.train(demos=demos, out="again", config=source.path / "settings.yaml")
    assert again.file("reward.npz").read_bytes() == source.file("reward.npz").read_bytes()


def test_the_true_reward_reaches_no_learner(start):
    plain, flipped = (start(out=f"x{k}", steps=1024, wrappers=[{f"{__name__}:Events": {"scale": k}}]) for k in (1, -9))
    np.testing.assert_array_equal(weights(plain.model()), weights(flipped.model()))
    (name,) = [name for name in plain.metrics() if name.endswith("ep_rew_mean")]
    assert flipped.metrics()[name][1] == pytest.approx(-9 * plain.metrics()[name][1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_run_resumes(start, number):
    usual = signal.signal(number, signal.default_int_handler)
    at_step(100, lambda: signal.raise_signal(number))
    with pytest.raises(runs.Interrupted, match="step 1,024 of 2,048"):
        start(steps=2048)
    assert signal.signal(number, usual) is signal.default_int_handler
    assert not runs.Run("run").finished
    assert start(resume=True).finished
    judged = verdicts._N_EPISODES * 200 * (runs.Run("run").kind == "transfer")
    assert Events.n_steps - judged == runs.Run("run").model().num_timesteps == 2048


def test_after_a_crash_the_logs_are_whole_and_have_no_duplicates(start):
    at_step(3500, crash)
    with pytest.raises(RuntimeError, match="crashed"):
        start(steps=4096, checkpoint_interval=2048)
    (name,) = [name for name in runs.Run("run").metrics() if name.endswith("train/value_loss")]
    before = runs.Run("run").metrics()[name][1]
    assert (runs.Run("run").steps, len(before)) == (2048, 3)
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"step": 40')

    steps, losses = start(resume=True).metrics()[name]
    assert steps.tolist() == [1024, 2048, 3072, 4096]
    assert losses[:2].tolist() == before[:2].tolist()
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 4
    assert [(x.step, x.value) for x in EventAccumulator("run/tensorboard").Reload().Scalars(name)] == [
        (step, pytest.approx(loss)) for step, loss in zip(steps, losses, strict=True)
    ]


def test_a_failure_before_any_checkpoint_leaves_nothing(start):
    at_step(100, crash)
    with pytest.raises(RuntimeError, match="crashed"):
        start(out="deep/down/run")
    assert not list(Path().iterdir())


def test_a_run_is_never_overwritten_but_can_be_extended(start):
    start(steps=1024, resume=True)  # With nothing to resume, it starts.
    saved = contents("run")
    for changes, message in [
        ({}, "already holds a run"),
        ({"resume": True, "seed": 1}, "started with seed = 0, not 1"),
        ({"resume": True, "steps": 10}, "already had 1,024 steps"),
    ]:
        with pytest.raises(ValueError, match=message):
            start(**changes)
    with writing.locked(Path("run")), pytest.raises(ValueError, match="Another process"):
        start(resume=True, steps=2048)
    start(resume=True)
    assert contents("run") == saved
    assert start(resume=True, steps=2048).steps == runs.Run("run").settings.steps == 2048


@pytest.mark.parametrize(("task", "device"), [("Pendulum-v1", "cpu"), ("oirl/LavaCrossing-M-v0", "auto")])
def test_only_convolutions_ask_for_a_gpu(task, device):
    demos, venv = expert_demos(task, 2), make_venv(task, 2)
    run = runs.train(task, demos, out="run", steps=1, **SMALL)
    for build in (lambda: OIRL(venv, demos), lambda: new_learner(venv, None), run.model, run.trainer):
        with mock.patch("stable_baselines3.common.base_class.get_device", return_value=th.device("cpu")) as chosen:
            build()
        assert chosen.call_args_list[0].args == (device,)


def test_resuming_refuses_other_inputs(source, demos):
    with pytest.raises(ValueError, match="other demonstrations"):
        runs.train(demos=demos[:1], out=source.path, resume=True)
    with pytest.raises(ValueError, match="made by 'oirl train'"):
        runs.transfer(out=source.path, resume=True)
    runs.transfer(source, out="run", steps=1, n_envs=1, algo_kwargs={"n_steps": 32})
    other = runs.train("Pendulum-v1", demos, out="other", steps=1, **SMALL)
    with pytest.raises(ValueError, match="a reward that other does not hold"):
        runs.transfer(other, out="run", resume=True)


@pytest.mark.parametrize(
    ("algo", "algo_kwargs"),
    [
        ("ppo", {"n_steps": 32, "batch_size": 32, "policy_kwargs": {"activation_fn": "torch.nn:ReLU"}}),
        ("A2C", {"n_steps": 8}),
        ("SAC", {"learning_starts": 60}),
        ("TQC", {"learning_starts": 60, "train_freq": [2, "step"]}),
        ("TRPO", {"n_steps": 32, "batch_size": 32}),
        ("recurrent_ppo", {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"lstm_hidden_size": 4}}),
    ],
)
def test_other_learners_transfer_resume_and_play(source, algo, algo_kwargs):
    runs.transfer(source, out="run", steps=32, n_envs=1, algo=algo, algo_kwargs=algo_kwargs)
    run = runs.transfer(out="run", steps=64, resume=True)
    model = run.model()
    assert (type(model).__name__.lower(), model.num_timesteps) == (algo.replace("_", "").lower(), 64)
    if algo == "SAC":
        stored = pickle.loads(run.file("replay_buffer.pkl").read_bytes())
        steps = (x[:64, 0] for x in (stored.observations, stored.actions, stored.next_observations))
        paid = source.reward().predict_processed(*steps, np.zeros(64, bool))
        np.testing.assert_allclose(stored.rewards[:64, 0], paid, atol=1e-5)
    (episode,) = runs.record(run, "one.npz", n_episodes=1)
    normalizer = model.get_vec_normalize_env()
    first = episode.obs[0] if normalizer is None else normalizer.normalize_obs(episode.obs[0])
    np.testing.assert_allclose(episode.acts[0], model.predict(first, deterministic=True)[0], atol=1e-5)


class Seen(gym.ObservationWrapper):
    """CartPole as a picture, or as a Dict. Only its second action is allowed."""

    def __init__(self, env, kind):
        super().__init__(env)
        picture = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.observation_space = picture if kind == "picture" else gym.spaces.Dict(state=env.observation_space)

    def observation(self, obs):
        if isinstance(self.observation_space, gym.spaces.Dict):
            return {"state": obs}
        return np.resize(np.clip(128 + 50 * obs, 0, 255), (36, 36, 1)).astype(np.uint8)

    def action_masks(self):
        return np.array([False, True])


@pytest.mark.parametrize(("kind", "algo"), [("picture", "OptionPPO"), ("dict", "MaskablePPO")])
def test_pictures_dicts_and_masks_go_through_every_step(kind, algo):
    task = {"env": "CartPole-v1", "wrappers": [{f"{__name__}:Seen": {"kind": kind}}]}
    venv = Seen(gym.make("CartPole-v1"), kind)
    shown = runs.record(OptionPPO(policy_name(venv.observation_space), venv), "demos.npz", n_episodes=2, **task)
    assert runs.inspect_demos("demos.npz", **task).n_steps == sum(map(len, shown))
    tiny = {"steps": 32, "n_envs": 1, "algo_kwargs": {"n_steps": 32, "batch_size": 32, "n_epochs": 1}}
    quick = {"recipe": {"cloning_updates": 1}, "trainer_kwargs": {"demo_batch_size": 8}}
    run = runs.train(demos="demos.npz", out="run", **task, **tiny, **quick)
    assert [len(labels.path) for labels in runs.segment(run)] == list(map(len, shown))
    runs.transfer(run, out="moved", algo=algo, **tiny)
    moved = runs.transfer(out="moved", resume=True, steps=64)
    (episode,) = runs.record(moved, "played.npz", n_episodes=1, deterministic=False)
    assert episode.acts.all() == (algo == "MaskablePPO")


def test_policy_transfer_starts_from_the_sources_policy(source):
    frozen = {"n_steps": 32, "learning_rate": 0.0}
    run = runs.transfer(source, out="run", steps=1, n_envs=1, from_policy=True, algo_kwargs=frozen)
    assert run.settings.n_options == run.model().n_options == 3
    assert th.equal(run.model().policy.option_net.weight, source.model().policy.option_net.weight)


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_what_was_inferred_is_printed_stored_and_reported(quiet, demos, monkeypatch, capsys):
    note = "The rows were <b>newest first</b>."
    monkeypatch.setattr(training, "reading_notes", lambda _: [note])
    save_demos("demos.npz", demos)
    small = "--steps 1 --n-envs 1 --set algo_kwargs.n_steps=256 --cloning-updates 2"
    assert cli.main([*f"train --env Pendulum-v1 --demos demos.npz --out run {small}".split(), *quiet]) == 0
    printed = capsys.readouterr().err
    decisions = runs.Run("run").trainer().decisions
    assert "discount" in decisions[0] and "wants" in decisions[-1]
    assert [printed.count(sentence) for sentence in (note, *decisions)] == [1] * (1 + len(decisions))
    moved = runs.transfer("run", out="moved", steps=1, n_envs=1, algo_kwargs={"n_steps": 32})
    assert runs.Run("run").guesses == moved.guesses == [note, *decisions]
    if quiet:
        page = report.write_report("run", render=False).read_text("utf-8")
        assert f"<li>{html.escape(note)}</li><li>The discount is " in page


def test_the_copy_of_the_demonstrations_keeps_their_endings():
    demos = expert_demos("oirl/LavaCrossing-M-v0", 3)
    run = runs.train("oirl/LavaCrossing-M-v0", demos, out="run", steps=1, preset="thesis", **SMALL)
    assert [demo.terminal for demo in run.demos()] == [True] * 3
    assert run.settings.recipe["net_arch"] == [150] * 3 and run.model().option_update == "ppoc"
    assert runs.evaluate(run, n_episodes=1).success_rate in (0, 1)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (None, "has no run.json"),
        ("{", "damaged"),
        (json.dumps({"format": "sb3-oirl run", "version": 1, "kind": "other"}), "damaged"),
        (json.dumps({"format": "sb3-oirl run", "version": 3}), "Upgrade"),
    ],
)
def test_other_folders_are_not_opened(status, message):
    if status:
        Path("run.json").write_text(status)
    with pytest.raises(ValueError, match=message):
        runs.Run(".")
