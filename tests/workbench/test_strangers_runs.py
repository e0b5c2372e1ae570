"""Reading a run runs no code that it holds or names."""

import base64
import dataclasses
import io
import json
import pickle
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_tasks import OBSERVATION_SPACES, Noise

from imitation_oirl import cli, runs
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.presets import policy_name
from imitation_oirl.runs import writing
from imitation_oirl.runs.store import files, imports, policy_file, version1
from sb3_options import OptionPPO

RELEASE = Path(__file__).parents[1] / "released/316b031"
TINY = {"steps": 32, "n_envs": 1, "algo_kwargs": {"n_steps": 32, "batch_size": 32}, "recipe": {"cloning_updates": 2}}
READING = [
    "evaluate run --episodes 1",
    "segment run --out labels.csv --demos run/demos.npz",
    "report run --no-render",
    "record run --out played.npz --episodes 1",
    "transfer run --out new --from-policy --steps 1 --n-envs 1 --set algo_kwargs.n_steps=8",
]
MODULE = """
import pathlib, gymnasium, torch
pathlib.Path("imported").touch()
class Same(gymnasium.Wrapper): pass
class Bend(torch.nn.Tanh): pass
"""


def oirl(line):
    return cli.main(shlex.split(line))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return runs.train("CartPole-v1", expert_demos("CartPole-v1", 1), out=tmp_path_factory.mktemp("run"), **TINY).path


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Writes the module ``theirs``, and gives a function that forgets what this process knows of it."""

    def forget():
        sys.modules.pop("theirs", None)
        monkeypatch.setattr(imports, "_trusted_here", set())
        Path("imported").unlink(missing_ok=True)

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.syspath_prepend(tmp_path)
    Path("theirs.py").write_text(MODULE)
    forget()
    yield forget
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize("source", ["new", "run", "transfer"])
def test_only_resuming_unpickles(source, original, monkeypatch):
    shutil.copytree(original if source == "new" else RELEASE / source, "run")
    for owner, name in [(pickle, "load"), (pickle, "loads"), (cloudpickle, "loads"), (th, "load")]:
        monkeypatch.setattr(owner, name, None)
    for line in READING if source == "new" else READING[:2]:
        assert oirl(line) == 0


class Touch:
    def __reduce__(self):
        return open, ("touched", "w")


@pytest.mark.parametrize("place", ["vecnormalize.pkl", "policy.pth", "policy_class", "policy_kwargs", "action_space"])
def test_the_pickles_of_a_released_run_call_nothing(place, capsys):
    shutil.copytree(RELEASE / "transfer", "run")
    with zipfile.ZipFile("run/model.zip") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    if place == "vecnormalize.pkl":
        Path("run", place).write_bytes(pickle.dumps(Touch()))
    elif place == "policy.pth":
        th.save({"weight": Touch()}, content := io.BytesIO())
        entries[place] = content.getvalue()
    else:
        pickled = {":serialized:": base64.b64encode(pickle.dumps(Touch())).decode()}
        entries["data"] = json.dumps(json.loads(entries["data"]) | {place: pickled})
    with zipfile.ZipFile("run/model.zip", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    assert oirl("evaluate run") == 1
    assert capsys.readouterr().err.count("\n") == 1 and not Path("touched").exists()


def test_a_report_does_not_follow_a_link_in_the_run(original):
    shutil.copytree(original, "run")
    Path("run/report.html").symlink_to(Path("elsewhere").absolute())
    assert oirl("report run") == 1 and not Path("elsewhere").exists()


def with_settings(run, **changes):
    writing.amend(run, dataclasses.replace(run.settings, **changes), {})


def with_policy_kwargs(run, **policy_kwargs):
    model = run.model()
    model.policy_kwargs = policy_kwargs
    with files.committing(run.path, run.status) as stage:
        policy_file.save_policy(model, stage / files.POLICY)


@pytest.mark.parametrize(
    ("change", "keywords"),
    [
        (with_settings, {"env": "theirs:CartPole-v1"}),
        (with_settings, {"wrappers": ["theirs.Same"]}),
        (with_policy_kwargs, {"activation_fn": "theirs:Bend"}),
    ],
)
def test_a_module_that_a_run_names_needs_the_users_word(change, keywords, original, new_process, capsys):
    change(runs.Run(shutil.copytree(original, "run")), **keywords)
    for line in READING:
        assert oirl(line) == 1
        assert "--trust theirs" in capsys.readouterr().err.splitlines()[-1]
    assert not Path("imported").exists()
    assert oirl(f"{READING[0]} --trust theirs") == 0
    new_process()
    assert oirl(READING[0]) == 0


@pytest.mark.parametrize(
    ("change", "keywords"),
    [
        (with_settings, {"wrappers": [{"stable_baselines3.common.monitor:Monitor": {"filename": "written"}}]}),
        (with_policy_kwargs, {"activation_fn": "os:getcwd"}),
        (with_policy_kwargs, {"features_extractor_class": "torch.nn:Linear"}),
    ],
)
def test_a_run_cannot_have_just_anything_called_that_is_imported(change, keywords, original, new_process, capsys):
    change(runs.Run(shutil.copytree(original, "run")), **keywords)
    assert oirl(READING[0]) == 1
    assert "--trust" in capsys.readouterr().err and not list(Path().glob("written*"))


def test_ones_own_modules_need_no_flag_while_they_are_the_same_files(new_process, monkeypatch):
    runs.train("theirs:CartPole-v1", expert_demos("CartPole-v1", 1), out="run", wrappers=["theirs:Same"], **TINY)
    new_process()
    assert oirl(READING[0]) == 0
    new_process()
    Path("download").mkdir()
    shutil.copy("theirs.py", "download")
    monkeypatch.syspath_prepend(Path("download").absolute())
    assert oirl(READING[0]) == 1 and not Path("imported").exists()


@pytest.mark.parametrize("algo", [OptionPPO, PPO])
@pytest.mark.parametrize("kind", OBSERVATION_SPACES)
def test_both_formats_give_back_a_models_policy(kind, algo):
    space = OBSERVATION_SPACES[kind]
    venv = make_vec_env(lambda: Noise(space))
    small = {"net_arch": [4], "activation_fn": th.nn.ELU, "optimizer_class": th.optim.SGD}
    name = policy_name(space) if algo is OptionPPO or kind == "dict" else "MlpPolicy"
    assert_both_formats_act_as(algo(name, venv, n_steps=64, policy_kwargs=small), venv.reset())


@pytest.mark.parametrize("algo", [OptionPPO, PPO, SAC])
def test_both_formats_keep_state_dependent_noise_and_statistics(algo):
    venv = VecNormalize(make_vec_env("Pendulum-v1", 4, 0), clip_obs=1.0, epsilon=0.1)
    venv.reset()
    venv.save("statistics.pkl")
    model = algo("MlpPolicy", venv, use_sde=True, **{"buffer_size": 10} if algo is SAC else {})
    assert_both_formats_act_as(model, venv.get_original_obs(), Path("statistics.pkl"))


def test_statistics_are_kept_for_each_key():
    space = gym.spaces.Dict(a=gym.spaces.Box(0, 9, (2,)), b=gym.spaces.Box(0, 9, (3,)), c=gym.spaces.Discrete(2))
    venv = VecNormalize(make_vec_env(lambda: Noise(space), 4, 0), norm_obs_keys=["b"])
    expected = venv.reset()
    policy_file.save_policy(PPO("MultiInputPolicy", venv), path := Path("policy.npz"))
    policy = policy_file.restore_policy(policy_file.read_policy(path), path)
    np.testing.assert_equal(dict(policy.vec_normalize.normalize_obs(venv.get_original_obs())), dict(expected))


def assert_both_formats_act_as(model, raw_obs, statistics=None):
    def actions(policy, normalizer):
        return policy.predict(normalizer.normalize_obs(raw_obs) if normalizer else raw_obs, deterministic=True)[0]

    model.save("model.zip")
    policy_file.save_policy(model, Path("policy.npz"))
    for stored in (policy_file.read_policy(Path("policy.npz")), version1.read_policy(Path("model.zip"), statistics)):
        policy = policy_file.restore_policy(stored, Path())
        assert (policy.observation_space, policy.action_space) == (model.observation_space, model.action_space)
        np.testing.assert_array_equal(policy.parameters_to_vector(), model.policy.parameters_to_vector())
        expected = actions(model.policy, model.get_vec_normalize_env())
        np.testing.assert_array_equal(actions(policy, policy.vec_normalize), expected)
