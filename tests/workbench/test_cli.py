"""The commands, from their flags to their files."""

import csv
import itertools
import json
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
import torch as th
from imitation.data.types import Trajectory
from PIL import Image, ImageSequence
from scipy.stats import binomtest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from imitation_oirl import infer_options, load_demos, runs, save_demos
from imitation_oirl.algorithms.verdicts.judging import wilson_interval
from imitation_oirl.cli import main
from imitation_oirl.runs import comparing
from sb3_options import OptionPPO

pytestmark = pytest.mark.usefixtures("few_judged_episodes")

SMALL = "--steps 256 --n-envs 2 --set algo_kwargs.n_steps=128 --cloning-updates 20"


def oirl(line):
    try:
        return main(shlex.split(line))
    except SystemExit as stop:
        return stop.code


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    assert oirl(f"record --expert --env CartPole-v1 --episodes 3 --out {folder}/demos.npz") == 0
    assert oirl(f"train --env CartPole-v1 --demos {folder}/demos.npz --out {folder}/run {SMALL}") == 0
    return folder


@pytest.fixture(autouse=True)
def _inputs(made, _run_in_an_empty_folder):
    for name in ("demos.npz", "run"):
        Path(name).symlink_to(made / name)


class FromOne(gym.Wrapper):
    action_space = gym.spaces.Discrete(2, start=1)


TRAIN = "train --env CartPole-v1 --demos demos.npz --out new/run"
SWEEP = "sweep --env CartPole-v1 --demos demos.npz --out new/sweep"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --env CartPole-v1 --out new", "No demonstrations were given"),
        ("train --demos demos.npz --out new", "No environment was given"),
        ("train --resume --out new", "new is not a run"),
        (f"{TRAIN} --env CartPol-v1", "Did you mean: `CartPole`"),
        (f"{TRAIN} --env nowhere:Task-v0", "No module named 'nowhere'"),
        (f"{TRAIN} --env Pendulum-v1", "demos.npz, episode 0"),
        (f"{TRAIN} --env minigrid:MiniGrid-Empty-5x5-v0", "GridObservation"),
        (f"{TRAIN} --demos missing.npz", "missing.npz"),
        (f"{TRAIN} --env-kwarg mass=2", "unexpected keyword argument 'mass'"),
        (f"{TRAIN} --wrapper gymnasium.wrappers.TimeLimt", "Did you mean 'TimeLimit'"),
        (f"{TRAIN} --wrapper builtins.print", "not a subclass of gymnasium.Wrapper"),
        (f"{TRAIN} --steps 0", "steps must be at least 1"),
        (f"{TRAIN} --steps many", "--steps: the value must be a whole number"),
        (f"{TRAIN} --set n_option=2", "Did you mean 'n_options'"),
        (f"{TRAIN} --set scout_share=0", "Did you mean 'scout_share' under 'recipe'"),
        (f"{TRAIN} --set algo_kwargs.gama=0.9", "Did you mean 'gamma'"),
        (f"{TRAIN} --set algo_kwargs.gamma=high", "gamma must be a number"),
        (f"{TRAIN} --set algo_kwargs.batch_size=1", "Cannot build OptionPPO"),
        (f"{TRAIN} --set recipe.scout_kwargs.n_step=8", "Did you mean 'n_steps'"),
        (f"{TRAIN} --set trainer_kwargs.debug_use_ground_truth=true", "cannot be in trainer_kwargs"),
        (f"{TRAIN} --scout-share 2", "scout_share must be"),
        (f"{TRAIN} --cloning-updates few", "cloning_updates must be a whole number"),
        (f"{TRAIN} --algo PPO --n-options 2", "PPO has no options"),
        (f"{TRAIN} --algo DQN", "stochastic policy"),
        (f"{TRAIN} --device abacus", "abacus"),
        (f"{TRAIN} --config broken.yaml", "broken.yaml, line 2, is not valid YAML"),
        (f"{TRAIN} --config object.yaml", "could not determine a constructor"),
        (f"{TRAIN} --out .", "not an empty folder"),
        (f"{TRAIN} --out run", "already holds a run"),
        ("train --resume --out run --device abacus --steps 999", "Cannot use the device 'abacus'"),
        ("transfer --out new", "No source"),
        ("transfer run --env Pendulum-v1 --out new", "The reward was learned on observations in"),
        ("transfer run --algo SAC --out new", "Cannot build SAC for CartPole-v1"),
        (f"transfer run --algo PPO --wrapper {__name__}:FromOne --out new", "counts discrete values from 0"),
        (f"evaluate run --wrapper {__name__}:FromOne", "The policy acts in Discrete(2)"),
        ("transfer run --algo ARS --out new", "cannot take a learned reward"),
        ("transfer run --algo TQZ --out new", "Did you mean 'TQC'"),
        ("transfer run --from-policy --algo PPO --out new", "from_policy needs OptionPPO"),
        ("segment run", "--out FILE.csv"),
        ("segment run --out broken.yaml", "--overwrite"),
        ("segment run --compare 2", "at least two numbers"),
        ("evaluate nothing", "there is no such folder"),
        ("evaluate run --env Acrobot-v1", "The policy acts in Discrete(2)"),
        ("evaluate run --wrapper gymnasium.wrappers.TimeAwareObservation", "The policy observes"),
        ("evaluate run --episodes 0", "n_episodes must be at least 1"),
        ("record run --out new.txt", "must end in .npz"),
        ("record run --out demos.npz", "--overwrite"),
        ("record demos.npz --env CartPole-v1 --out new.npz", "not a model"),
        ("record --expert --env Acrobot-v1 --out new.npz", "No expert ships"),
        ("inspect broken.yaml", "broken.yaml"),
        (f"{SWEEP} --vary n_options=2,0", "n_options must be at least 1"),
        (f"{SWEEP} --vary recipe.scout_shar=0,1", "Did you mean 'scout_share'"),
        (f"{SWEEP} --seeds 1 1", "different values"),
        (f"{SWEEP} --targets Pendulum-v1", "The reward was learned on"),
        (f"{SWEEP} --workers 0", "workers must be at least 1"),
        (f"{SWEEP} --out run", "already holds a run"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(line, message, capsys):
    Path("broken.yaml").write_text("steps: 1\nseed: a: b\n")
    Path("object.yaml").write_text("seed: !!python/object/apply:builtins.int ['1']\n")
    before = set(Path().iterdir())
    assert oirl(line) in (1, 2)
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("command", ["train", "transfer", "segment", "evaluate", "record", "inspect", "sweep", "bench"])
def test_help(command, capsys):
    assert oirl(f"{command} --help") == 0
    assert capsys.readouterr().out.startswith(f"usage: oirl {command}")


def test_flags_override_yaml_for_an_environment_of_ones_own():
    Path("my_tasks.py").write_text(
        "import gymnasium\ngymnasium.register('MyPole-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    Path("settings.yaml").write_text(
        "env: my_tasks:MyPole-v0\ndemos: demos.npz\nseed: 4\nsteps: 1e6\n"
        "wrappers:\n  - gymnasium.wrappers.TimeLimit: {max_episode_steps: 500}\n"
        "recipe: {learning_rate: 1e-4, scout_share: 0.5}\n"
    )
    assert oirl(f"train --config settings.yaml --out 1e3 {SMALL} --scout-share 0 --net-arch 8 4") == 0
    trainer = runs.Run("1e3").trainer()
    recipe = trainer.recipe
    assert (recipe.learning_rate, recipe.scout_share, recipe.net_arch) == (1e-4, 0, (8, 4))
    assert (trainer.gen_algo.seed, trainer.gen_algo.num_timesteps) == (4, 256)

    short = "--wrapper 'gymnasium.wrappers.TimeLimit={max_episode_steps: 3}'"
    assert oirl(f"transfer 1e3 --out moved --steps 1 --n-options 2 {short}") == 0
    assert runs.Run("moved").metrics()["rollout/ep_len_mean"][1].tolist() == [3]
    assert runs.Run("moved").model().n_options == 2


def test_segment_writes_what_infer_options_finds():
    assert oirl("segment run --out labels.csv") == 0
    labels = infer_options(runs.Run("run").trainer().policy, "demos.npz")
    expected = [[e, t, x.path[t], *x.probs[t]] for e, x in enumerate(labels) for t in range(len(x.path))]
    np.testing.assert_allclose(np.loadtxt("labels.csv", delimiter=",", skiprows=1), expected, atol=5.1e-5)
    assert list(rows_of("labels.csv")[0]) == ["episode", "step", "option", "prob_0", "prob_1", "prob_2", "prob_3"]

    Path("other.csv").write_text("obs_0,obs_1,obs_2,obs_3,push\n" + "0,0,0,0,1\n" * 4)
    other = "--demos other.csv --name acts=push --lengths 2 --time-limit 2"
    assert oirl(f"segment run --out labels.csv --overwrite {other}") == 0
    assert [row["episode"] + row["step"] for row in rows_of("labels.csv")] == ["00", "01", "10", "11"]


def test_the_likelihood_sums_over_every_path():
    policy = OptionPPO("MlpPolicy", "CartPole-v1", n_options=2, seed=0).policy
    with th.no_grad():
        for weight in policy.parameters():
            weight.normal_(0, 0.3)
    rng = np.random.default_rng(0)
    demos = [
        Trajectory(rng.normal(size=(n + 1, 4)).astype("f"), rng.integers(2, size=n), None, False) for n in (4, 1, 3)
    ]
    expected = 0.0
    for demo in demos:
        with th.no_grad():
            heads = policy.heads(th.as_tensor(demo.obs))
        acting, ending = heads.action_params.softmax(-1), heads.termination_logits.sigmoid()
        choosing, total = heads.option_logits.softmax(-1), 0.0
        for path in itertools.product(range(2), repeat=len(demo)):
            chance = 1.0
            for t, option in enumerate(path):
                end = ending[t, path[t - 1]] if t else 1.0
                chance *= (end * choosing[t, option] + (1 - end) * (option == path[t - 1])) * acting[
                    t, option, demo.acts[t]
                ]
            total += float(chance)
        expected += np.log(total)
    assert comparing.log_likelihood(policy, demos) == pytest.approx(expected, abs=1e-4)


def test_comparing_finds_two_hidden_habits(capsys):
    rng, demos = np.random.default_rng(0), []
    for _ in range(6):  # The torque is near 1 or -1 for 20 steps at a time, whatever is observed.
        torques = np.repeat(rng.choice([-1, 1], 10), 20) + rng.normal(0, 0.2, 200)
        demos.append(Trajectory(np.zeros((201, 3)), torques[:, None], None, False))
    save_demos("habits.npz", demos)
    fits = "--compare 2 1 --folds 2 --updates 400 --workers 1"
    assert oirl(f"segment --demos habits.npz --env Pendulum-v1 {fits} --out k.csv") == 0
    assert "Suggested: 2" in capsys.readouterr().out
    one, two = (float(row["log_likelihood"]) for row in rows_of("k.csv"))
    assert one == pytest.approx(-0.5 * np.log(2 * np.pi * np.e * 1.04), abs=0.2)
    assert one + 0.5 < two < -0.5 * np.log(2 * np.pi * np.e * 0.04)


def test_the_fewest_options_within_an_error_of_the_best_are_suggested():
    rows = [(1, -2.0, 1.0, 0.1), (2, -1.05, 0.05, 0.1), (3, -1.0, 0.0, 0.0)]
    assert runs.OptionComparison([comparing.OptionCount(*row) for row in rows]).suggested == 2


def test_evaluate_reports_true_returns(capsys):
    assert oirl("evaluate run --episodes 3 --env-kwarg max_episode_steps=4 --json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["mean_return"], result["std_return"], result["success_rate"]) == (4, 0, None)
    assert result["demo_return"] == pytest.approx(np.load("demos.npz")["rews"].sum() / 3)
    assert oirl("evaluate run --reward --steps 1024 --episodes 2 --json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["closeness"] == pytest.approx(1 - result["distance"] / result["untrained_distance"])


def test_evaluate_says_whose_return_the_demonstrations_have(capsys):
    shutil.copytree("run", "source")
    tiny = "--steps 1 --n-envs 1 --set algo_kwargs.n_steps=32"
    assert oirl(f"transfer source --out same {tiny}") == 0
    assert oirl(f"transfer source --out short --env-kwarg max_episode_steps=5 {tiny}") == 0
    shutil.rmtree("source")
    for line, label in {
        "same": "(their return in this task)",
        "short": "(their return in the source task, CartPole-v1 with other settings: not comparable)",
        "run --env gymnasium:CartPole-v1 --env-kwarg max_episode_steps=5": "source task, CartPole-v1: not comparable)",
    }.items():
        assert oirl(f"evaluate {line} --episodes 1") == 0
        assert capsys.readouterr().out.endswith(f"{label}\n")


class EveryOtherSucceeds(gym.Wrapper):
    n_episodes = itertools.count()

    def step(self, action):
        obs, reward, *_ = self.env.step(action)
        return obs, reward, True, False, {"is_success": next(self.n_episodes) % 2}


def test_success_has_wilsons_interval(capsys):
    assert oirl(f"evaluate run --episodes 10 --wrapper {__name__}:EveryOtherSucceeds") == 0
    assert "50% (95% interval: 24% to 76%)" in capsys.readouterr().out
    for successes, trials in [(0, 20), (7, 20), (20, 20), (1, 1)]:
        expected = binomtest(successes, trials).proportion_ci(method="wilson")
        assert wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-12)


def test_an_episode_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr("imitation_oirl.rl.episodes._MAX_EPISODE_STEPS", 3)
    with pytest.raises(ValueError, match="max_episode_steps"):
        runs.evaluate("run")


@pytest.mark.parametrize("algo", [PPO, DQN])
def test_record_keeps_raw_observations_and_the_models_actions(algo):
    normalizer = VecNormalize(make_vec_env("CartPole-v1"), training=False)
    normalizer.obs_rms.mean[:], normalizer.obs_rms.var[:] = 0.01, 1e-3
    model = algo("MlpPolicy", normalizer, seed=0)
    model.save("agent")
    normalizer.save("statistics.pkl")
    assert oirl("record agent --env CartPole-v1 --vec-normalize statistics.pkl --episodes 2 --seed 7 --out a.npz") == 0
    demos, env = load_demos("a.npz"), gym.make("CartPole-v1")
    assert sorted(demo.obs[0].tolist() for demo in demos) == sorted(env.reset(seed=x)[0].tolist() for x in (7, 8))
    for demo in demos:
        np.testing.assert_array_equal(
            demo.acts, model.predict(normalizer.normalize_obs(demo.obs[:-1]), None, None, True)[0]
        )


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_a_video_has_a_frame_for_each_state(name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    PPO("MlpPolicy", "CartPole-v1").save("agent")
    assert oirl(f"record agent.zip --env CartPole-v1 --env-kwarg max_episode_steps=5 --stochastic --out {name}") == 0
    frames = imageio.mimread(name)
    if name.endswith("gif"):  # It stores equal frames as one that lasts longer.
        with Image.open(name) as film:
            assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(film)) == 6 * 20
    else:
        assert len(frames) == 6
    assert frames[0].shape[:2] == (400, 600) and frames[0].std() > 10


def test_inspect_gives_numpys_figures_and_fails_on_a_misfit(capsys, monkeypatch):
    monkeypatch.setattr("imitation_oirl.runs.inspecting._BLOCK_NUMBERS", 700)
    assert oirl("inspect demos.npz --env CartPole-v1 --json") == 0
    summary, arrays = json.loads(capsys.readouterr().out), np.load("demos.npz")
    obs = arrays["obs"].astype(float)
    np.testing.assert_allclose(
        [[x[name] for name in ("min", "mean", "std", "max")] for x in summary["fields"]["obs"]["columns"]],
        np.c_[obs.min(0), obs.mean(0), obs.std(0), obs.max(0)],
    )
    assert list(summary["fields"]["acts"]["counts"].values()) == np.bincount(arrays["acts"]).tolist()
    assert (summary["n_episodes"], summary["n_steps"], summary["misfit"]) == (3, len(arrays["acts"]), None)

    assert oirl("inspect demos.npz --env Acrobot-v1") == 1
    out, error = capsys.readouterr()
    assert out.startswith("3 episodes") and out.endswith("Does not fit Acrobot-v1.\n") and "(6,)" in error


def test_a_sweep_skips_finished_runs_and_refuses_changed_settings(capsys):
    target = "'{env: CartPole-v1, env_kwargs: {max_episode_steps: 5}, steps: 1}'"
    line = f"{SWEEP} {SMALL} --vary n_options=1,2 --targets {target} --episodes 2 --workers 1"
    assert oirl(f"{line} --seeds 0") == 0
    first = Path("new/sweep/n_options=2,seed=0")
    written = (first / "reward.npz").stat().st_mtime_ns
    assert oirl(f"{line} --seeds 0 1 --vary n_options=2") == 0
    assert (first / "reward.npz").stat().st_mtime_ns == written
    assert capsys.readouterr().out.splitlines()[-2].split() == ["2", "transfer-0", "CartPole-v1", "2", "5", "5", "5"]
    rows = rows_of("new/sweep/results.csv")
    assert [row["n_options"] + row["seed"] for row in rows] == ["10", "10", "20", "20", "21", "21"]
    for row in rows:
        run = runs.Run(Path("new/sweep", row["run"]))
        assert (run.kind, run.settings.seed) == (row["kind"], int(row["seed"]))
    assert runs.Run(first).model().n_options == 2
    assert oirl(f"report {first}/transfer-0 --no-render") == 0
    assert "its source run" in (first / "transfer-0/report.html").read_text("utf-8")

    assert oirl(f"{line} --learning-rate 7") == 1
    assert "started with recipe.learning_rate" in capsys.readouterr().err


def test_a_sweep_takes_only_runs_that_its_table_tells_apart(capsys):
    line = f"{SWEEP} {SMALL} --episodes 1 --workers 1"
    assert oirl(f"{line} --seeds 0 --vary n_options=2") == 0
    save_demos("fewer.npz", load_demos("demos.npz")[:2])
    table = Path("new/sweep/results.csv").read_text()
    for change, message in {
        "--steps 512": "steps = 256, not 512",
        "--scout-share 0.1": "recipe.scout_share",
        "--env-kwarg max_episode_steps=600": "env_kwargs.max_episode_steps",
        "--demos fewer.npz": "other demonstrations",
        "--targets CartPole-v1": "these targets",
    }.items():
        for grid in ("--seeds 1 --vary n_options=2", "--seeds 0 --vary n_options=3"):
            assert oirl(f"{line} {grid} {change}") == 1
            assert message in capsys.readouterr().err
    assert Path("new/sweep/results.csv").read_text() == table

    scores = Path("new/sweep/n_options=2,seed=0/scores.json")
    whole = scores.read_bytes()
    for damage in (lambda: scores.write_bytes(whole[:50]), scores.unlink):
        damage()
        assert oirl(f"{line} --seeds 1 --vary n_options=2") == 1
        assert str(scores) in capsys.readouterr().err
    scores.write_bytes(whole)
    Path("new/sweep/.scratch/left-by-a-kill").mkdir(parents=True)
    assert oirl(f"{line} --seeds 0 --vary algo=PPO") == 0
    assert [row["run"] for row in rows_of("new/sweep/results.csv")] == ["algo=PPO,seed=0", "n_options=2,seed=0"]
    assert not Path("new/sweep/.scratch").exists()


def test_a_sweeps_table_keeps_text_as_text():
    Path("=1+1.npz").symlink_to("demos.npz")
    assert oirl(f"sweep --env CartPole-v1 --vary demos==1+1.npz --out s --seeds 0 --episodes 1 {SMALL}") == 0
    assert rows_of("s/results.csv")[0]["demos"] == "'=1+1.npz"
