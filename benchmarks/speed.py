"""Speed and memory against the peers. Run it on an idle machine: it takes about ten minutes.

python benchmarks/speed.py [ppo grid airl race predict inference memory ants]

Learners are built once and warmed up, and then take turns at timed runs. Ratios are of medians. SBX
(pip install sbx-rl) is a peer here only.
"""

import argparse
import contextlib
import importlib.util
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
import torch as th
from imitation.data.types import Trajectory
from stable_baselines3 import PPO

from imitation_oirl import OIRL, Recipe, infer_options
from imitation_oirl.bench.methods import airl
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.ants import AntVecEnv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.episodes import run_policy
from sb3_options import GridCNN, OptionPPO

REPEATS = 3
ROUND = 2048


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def alternate(runs, repeats=REPEATS):
    """Median seconds of each named run."""
    times = [{name: seconds(run) for name, run in runs.items()} for _ in range(repeats)]
    return {name: median(row[name] for row in times) for name in runs}


def show(title, **figures):
    print(f"{title}: " + ", ".join(f"{name} {value:,.{2 if value < 100 else 0}f}" for name, value in figures.items()))
    sys.stdout.flush()


def stepping_rate(venv, n_steps=4096):
    venv.reset()
    actions = [
        np.array([venv.action_space.sample() for _ in range(venv.num_envs)]) for _ in range(n_steps // venv.num_envs)
    ]
    return n_steps / alternate({"bare": lambda: [venv.step(action) for action in actions]})["bare"]


def compare_learners(title, task, n_envs, builders, n_steps):
    runs, start_up = {}, {}
    for name, build in builders.items():
        start = time.perf_counter()
        model = build(make_venv(task, n_envs, 0)).learn(ROUND)
        start_up[name] = time.perf_counter() - start
        runs[name] = partial(model.learn, n_steps, reset_num_timesteps=False)
    rates = {name: n_steps / spent for name, spent in alternate(runs).items()}
    best_peer = max(rate for name, rate in rates.items() if name in ("sb3", "sbx"))
    show(f"{title}, steps/s", **rates, bare=stepping_rate(make_venv(task, n_envs, 0)))
    show(
        "  ratios",
        **{"ours/best peer": rates["ours"] / best_peer, "eager/sb3": rates.get("eager", rates["ours"]) / rates["sb3"]},
    )
    show("  seconds to build and train one rollout", **start_up)


def ppo():
    for task, (n_envs, batch_size) in itertools.product(
        ("CartPole-v1", "HalfCheetah-v4"), ((1, 64), (8, 64), (16, 512))
    ):
        same = {"n_steps": ROUND // n_envs, "batch_size": batch_size, "n_epochs": 10, "seed": 0}
        builders = {
            "ours": partial(OptionPPO, "MlpPolicy", compile=True, **same),
            "eager": partial(OptionPPO, "MlpPolicy", compile=False, **same),
            "sb3": partial(PPO, "MlpPolicy", **same),
        }
        if importlib.util.find_spec("sbx"):
            import sbx

            builders["sbx"] = partial(sbx.PPO, "MlpPolicy", policy_kwargs={"net_arch": [64, 64]}, **same)
        compare_learners(
            f"{task} {n_envs} x {batch_size}", task, n_envs, builders, (2 if batch_size == 64 else 6) * ROUND
        )
    script = "import sb3_options as s; s.OptionPPO('MlpPolicy', 'CartPole-v1', compile=True).learn(1)"
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.run,
            [sys.executable, "-c", script],
            env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache},
            check=True,
        )
        eager = partial(subprocess.run, [sys.executable, "-c", script.replace("True", "False")], check=True)
        show("A new process to its first update, seconds", cold=seconds(run), cached=seconds(run), eager=seconds(eager))


def grid():
    same = {"n_steps": 256, "batch_size": 256, "n_epochs": 4, "seed": 0}
    builders = {
        "ours": partial(OptionPPO, "CnnPolicy", **same),
        "sb3": partial(PPO, "CnnPolicy", policy_kwargs={"features_extractor_class": GridCNN, "net_arch": []}, **same),
    }
    compare_learners("LavaCrossing 8 x 256", "oirl/LavaCrossing-M-v0", 8, builders, 4 * ROUND)


EQUAL = {"n_steps": 256, "batch_size": 64, "n_epochs": 10}


def airl_peer(task, demos, seed):
    with contextlib.redirect_stdout(io.StringIO()):
        return airl(make_venv(task, 8, seed), demos, seed, demo_batch_size=1024, **EQUAL)


def quietly(function, *args):
    with contextlib.redirect_stderr(io.StringIO()):
        function(*args)


def against_airl():
    """Sixteen rounds are four turns, so the generator's and the scout's are both timed, in their default shares."""
    for task in ("CartPole-v1", "HalfCheetah-v4", "Ant-v4"):
        demos, venv = expert_demos(task, 20), make_venv(task, 8, 0)
        generator = OptionPPO("MlpPolicy", venv, seed=0, compile=True, **EQUAL)
        recipe = Recipe(scout_kwargs={**EQUAL, "compile": True})
        ours = OIRL(venv, demos, gen_algo=generator, recipe=recipe, demo_batch_size=1024, n_disc_updates_per_round=8)
        peer = airl_peer(task, demos, 0)
        steps = {"oirl": 16 * ROUND, "airl": 3 * ROUND}
        runs = {
            "oirl": partial(quietly, ours.train, steps["oirl"]),
            "airl": partial(quietly, peer.train, steps["airl"]),
        }
        first = seconds(runs["oirl"])
        quietly(peer.train, ROUND)
        spent = alternate(runs)
        rates = {name: steps[name] / spent[name] for name in runs}
        show(
            f"{task}, steps/s",
            **rates,
            ratio=rates["oirl"] / rates["airl"],
            **{"cloning and compiling, s": first - spent["oirl"]},
        )


class _Finished(Exception):
    pass


def time_to_expert(build, task, demos, limit):
    """Seconds of building and training until the policy is 90% of the way to the expert, or infinity."""
    venv, start = make_venv(task, 10, 1000), time.perf_counter()
    trainer = build()
    spent = time.perf_counter() - start

    def score():
        venv.seed(1000)
        return np.mean([episode.rews.sum() for episode in run_policy(trainer.policy, venv, 10).episodes])

    untrained, expert = score(), np.mean([demo.rews.sum() for demo in demos])

    def check(round_number):
        nonlocal spent, start
        spent += time.perf_counter() - start
        if spent > limit or (round_number % 4 == 0 and score() >= untrained + 0.9 * (expert - untrained)):
            raise _Finished
        start = time.perf_counter()

    start = time.perf_counter()
    with contextlib.suppress(_Finished):
        quietly(trainer.train, 300 * ROUND, check)
    return spent if spent <= limit else np.inf


def race():
    """AIRL is stopped at 12 times OIRL's median."""
    for task in ("Pendulum-v1", "HalfCheetah-v4"):
        demos = expert_demos(task, 50, seed=1000)

        def ours(seed, task=task, demos=demos):
            venv = make_venv(task, 8, seed)
            generator = OptionPPO("MlpPolicy", venv, seed=seed, compile=False, **EQUAL)
            return OIRL(venv, demos, gen_algo=generator, demo_batch_size=1024)

        own = [time_to_expert(partial(ours, seed), task, demos, 60) for seed in range(REPEATS)]
        peer = [
            time_to_expert(partial(airl_peer, task, demos, seed), task, demos, 12 * min(median(own), 10))
            for seed in range(REPEATS)
        ]
        print(f"{task}, seconds to 90% by seed: oirl {np.round(own, 1)}, airl {np.round(peer, 1)}", flush=True)


def predict():
    for task, deterministic in itertools.product(("CartPole-v1", "HalfCheetah-v4"), (False, True)):
        obs = gym.make(task).reset(seed=0)[0]

        def calls(model, obs=obs, deterministic=deterministic):
            state = None
            for _ in range(2000):
                _, state = model.predict(obs, state, deterministic=deterministic)

        spent = alternate(
            {name: partial(calls, kind("MlpPolicy", task)) for name, kind in (("ours", OptionPPO), ("sb3", PPO))}
        )
        show(
            f"predict {task} deterministic={deterministic}, us",
            **{n: t * 500 for n, t in spent.items()},
            ratio=spent["sb3"] / spent["ours"],
        )


def random_demos(n_steps, n_episodes):
    rng, length = np.random.default_rng(0), n_steps // n_episodes
    draw = partial(rng.standard_normal, dtype=np.float32)
    return [Trajectory(draw((length + 1, 17)), draw((length, 6)).clip(-1, 1), None, False) for _ in range(n_episodes)]


def inference():
    policy = OptionPPO("MlpPolicy", "HalfCheetah-v4", seed=0).policy
    cases = ((1_000_000, 1000), (1_000_000, 10), (100_000, 10), (2_000_000, 10))
    runs = {f"{steps:,} steps in {n}": partial(infer_options, policy, random_demos(steps, n)) for steps, n in cases}
    show("infer_options, seconds", **alternate(runs))


def _megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def memory():
    """Linux only. Run it in a process of its own, so that the peak is its own."""
    venv, before = make_venv("HalfCheetah-v4", 8, 0), _megabytes("VmRSS")
    demos = random_demos(1_000_000, 1000)
    trainer = OIRL(venv, demos, recipe=Recipe(cloning_updates=100))
    trainer.train(8 * ROUND, progress_bar=False)
    infer_options(trainer.policy, demos)
    show("1M demonstrated steps, trained on and labelled, MB", added_at_peak=_megabytes("VmHWM") - before)
    used = []
    OIRL(make_venv("CartPole-v1", 16, 0), expert_demos("CartPole-v1", 10)).train(
        500 * ROUND, lambda _: used.append(_megabytes("VmRSS")), progress_bar=False
    )
    show("Over 1M steps, MB", **{f"at {share}%": used[share * len(used) // 100 - 1] for share in (25, 50, 75, 100)})


def ants():
    rates = {f"{n} threads": stepping_rate(AntVecEnv("oirl/Ant-v0", 16, 0, n), 16_000) for n in (1, 2)}
    peer = stepping_rate(make_venv("Ant-v4", 16, 0))
    show("16 ants, steps/s", **rates, gymnasium=peer, ratio=max(rates.values()) / peer)


SECTIONS = {
    "memory": memory,
    "ppo": ppo,
    "grid": grid,
    "airl": against_airl,
    "race": race,
    "predict": predict,
    "inference": inference,
    "ants": ants,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's, for every learner")
    args = parser.parse_args()
    th.set_num_threads(args.threads)
    for section in args.sections:
        SECTIONS[section]()
