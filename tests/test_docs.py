"""Runs the code in the README and the docs, and holds the reference pages to the code.

A page's blocks run in order, in one empty folder and one namespace:

- A block whose first line is a comment with a file's name, such as ``# boat.py``, is written to that file.
- Any other ``python`` block is executed.
- In shell blocks and unlabelled ones, each ``oirl`` command must succeed. Other programs are left out.

Training is cut to one round, jobs stay in this process, ``bench`` only reads its rows, and nothing is filmed.
"""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from imitation.rewards.reward_nets import BasicShapedRewardNet
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from toy_tasks import random_demos

import imitation_oirl
import sb3_options
from imitation_oirl import OIRL, cli, parallel, runs, save_demos
from imitation_oirl.algorithms.adapting.adapter import Adapter
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.skills.cloning import Cloner
from sb3_options import OptionPPO

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
WALKTHROUGHS = {"getting-started.md", "your-task.md", "commands.md", "many-runs.md"}
"""A reader can follow these from nothing. The other pages may use what ``readers_things`` gives."""
TASK = {"id": "MountainCarContinuous-v0", "max_episode_steps": 40}


def blocks(text):
    return [found[1:] for found in re.findall(r"^( *)```(\w*)\n(.*?)^\1```$", text, re.MULTILINE | re.DOTALL)]


def commands(language, code):
    code = re.sub(r"--(ray|workers)[ =]\S+", "", code.replace("\\\n", " "))
    lines = re.split(r"\n|&&", code) if language in ("", "bash", "sh", "console") else []
    return [shlex.split(line.lstrip("$ "), comments=True)[1:] for line in lines if re.match(r"[$ ]*oirl ", line)]


def has_code(text):
    return any(language == "python" or commands(language, code) for language, code in blocks(text))


@pytest.fixture
def _small_budgets(monkeypatch):
    def shorten(owner, method, budget):
        whole = getattr(owner, method)

        def short(self, total_timesteps=None, *args, **kwargs):
            vars(getattr(self, "gen_algo", self))["n_epochs"] = 1
            return whole(self, budget(self), *args, **kwargs)

        monkeypatch.setattr(owner, method, short)

    shorten(OIRL, "train", lambda trainer: trainer.gen_train_timesteps)
    shorten(OnPolicyAlgorithm, "learn", lambda _: 1)
    shorten(OffPolicyAlgorithm, "learn", lambda model: model.learning_starts + 2)
    adapt = Adapter.run
    monkeypatch.setattr(Adapter, "run", lambda self, _, between: adapt(self, 1000, between))
    monkeypatch.setattr("imitation_oirl.algorithms.adapting.inverse._UPDATES", 20)
    fit = Cloner.fit
    monkeypatch.setattr(Cloner, "fit", lambda self, n_updates, *args: fit(self, 3, *args))
    monkeypatch.setattr(parallel.loky, "cpu_count", lambda: 1)


def readers_things(text):
    """The names and files that a reference page leaves to its reader, on a task with two inputs and one action."""
    venv, other_venv = (make_vec_env(lambda: gym.make(**TASK), seed=0) for _ in range(2))
    demos = random_demos(lambda: gym.make(**TASK))
    save_demos("expert.npz", demos)
    Path("runs.csv").write_text("run,x,v,push\n" + "0,-0.5,0,1\n" * 40)
    shutil.copytree(ROOT / "benchmarks/results", "benchmarks/results")
    if "runs/source" in text:  # Verdicts and repairs need demonstrations that achieve something.
        venv, other_venv = (make_vec_env("oirl/PointGoal-v0", seed=0) for _ in range(2))
        demos = expert_demos("oirl/PointGoal-v0", 20)
        runs.train("oirl/PointGoal-v0", demos, out="runs/source", progress_bar=False)
    public = {name: getattr(package, name) for package in (imitation_oirl, sb3_options) for name in package.__all__}
    return public | {
        "venv": venv,
        "other_venv": other_venv,
        "demos": demos,
        "rollouts": random_demos(lambda: venv.envs[0]),
        "trainer": OIRL(venv, demos),
        "learner": PPO("MlpPolicy", venv),
        "reward_net": BasicShapedRewardNet(venv.observation_space, venv.action_space),
    }


def run_command(arguments):
    extra = {"bench": ["--no-run"], "report": ["--no-render"]}.get(arguments[0], [])
    assert cli.main(["--traceback", *arguments, *extra]) == 0


@pytest.mark.usefixtures("_small_budgets")
@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if has_code(text)])
def test_a_pages_code_runs(page, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    names = {} if page in WALKTHROUGHS else readers_things(PAGES[page])
    for number, (language, code) in enumerate(blocks(PAGES[page]), 1):
        if file := re.match(r"# ([\w-]+\.(?:py|ya?ml))\n", code):
            Path(file[1]).write_text(code)
            importlib.invalidate_caches()
        elif language == "python":
            exec(compile(code, f"{page}, block {number}", "exec"), names)
        for arguments in commands(language, code):
            run_command(arguments)


def test_no_block_escapes_the_runner():
    for name, text in PAGES.items():
        assert 2 * len(blocks(text)) == text.count("```"), name
        assert {language for language, _ in blocks(text)} <= {"python", "bash", "sh", "console", "", "yaml", "text"}
    assert commands("bash", "pip list && oirl a 'b c' \\\n --d  # e\noirlx\n$ oirl f --ray auto") == [
        ["a", "b c", "--d"],
        ["f"],
    ]


class Names(KVWriter, set):
    def write(self, key_values, *_):
        self.update(key_values)


class NeverSucceeds(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"is_success": False}


def test_the_metrics_page_has_exactly_the_names_that_runs_log():
    pytest.importorskip("sb3_contrib")
    logged, grid = Names(), "oirl/LavaCrossing-M-v0"
    quick = {"n_envs": 8, "algo_kwargs": {"n_steps": 128, "n_epochs": 1}, "progress_bar": False}
    demos = expert_demos("CartPole-v1", 2)
    done = [
        runs.train("CartPole-v1", demos, out="pole", steps=9216, recipe={"cloning_updates": 3}, **quick),
        runs.train(grid, expert_demos(grid, 2), out="grid", steps=1, recipe={"cloning_updates": 3}, **quick),
    ]
    assert "mean/scout/train/loss" in done[0].metrics()
    for algo, steps in {"A2C": 80, "TRPO": 1, "DQN": 120}.items():
        early = {"learning_starts": 100} if algo == "DQN" else {}
        done.append(runs.transfer("pole", out=algo, algo=algo, steps=steps, algo_kwargs=early, progress_bar=False))
    small = {"algo": "SAC", "algo_kwargs": {"learning_starts": 250}, "progress_bar": False}
    done.append(runs.train("Pendulum-v1", expert_demos("Pendulum-v1", 1), out="SAC", steps=256, **small))
    brief = {"env_kwargs": {"max_episode_steps": 2}, "wrappers": [f"{__name__}:NeverSucceeds"]}
    done.append(runs.adapt("pole", out="adapted", steps=100, **brief, progress_bar=False))
    model = OptionPPO("MlpPolicy", "Pendulum-v1", n_steps=64, n_epochs=1, clip_range_vf=1.0)
    model.set_logger(Logger(None, [logged]))
    model.learn(128)

    logged.update(name for run in done for name in run.metrics())
    bare = {re.sub(r"^mean/(gen|scout|disc)/", "", re.sub(r"\d+$", "<w>", name)) for name in logged}
    text = PAGES["metrics.md"].partition("## Episodes")[2]
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) + re.findall(
        r"^\| [A-Z].* \| (`.*) \|", text, re.MULTILINE
    )
    assert bare == set(re.findall(r"`(.*?)`", " ".join(cells)))


def test_the_api_page_lists_every_public_name():
    listed = {
        module: set(re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))))
        for module, table in re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", PAGES["api.md"], re.MULTILINE | re.DOTALL)
    }
    assert len(listed) > 5
    for module, names in listed.items():
        assert set(importlib.import_module(module).__all__) - {"envs"} <= names | listed["imitation_oirl"], module


def test_the_published_tables_are_those_of_the_saved_rows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables = importlib.import_module("tables")
    texts = [page.read_text("utf-8") for page in tables.PAGES]
    assert list(map(tables.updated, texts)) == texts, "Run python benchmarks/tables.py."
    assert set(re.findall(r"<!-- table: (\w+)", "".join(texts))) == set(tables.TABLES)
    assert tables.cell([0.5, 1.0]) == "0.75 (0.50, 1.00)"
