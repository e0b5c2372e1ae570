"""Writes small files with whichever release is importable, and what that release computes from them.

    git worktree add /tmp/release COMMIT
    PYTHONPATH=/tmp/release python tests/released/write_files.py tests/released/COMMIT

Run it on the pinned stack, whose pickles both stacks open.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from imitation.rewards.reward_nets import BasicShapedRewardNet
from stable_baselines3 import PPO

from imitation_oirl import OIRL, Recipe, save_reward
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from sb3_options import OptionPPO

SMALL = {"n_steps": 64, "batch_size": 64, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}}
RECIPE = {"cloning_updates": 20, "net_arch": (8,), "n_snapshots": 3}


def trained(env_id, n_demos, n_steps, kind=OptionPPO, **kwargs):
    venv, demos = make_venv(env_id, 2, 0), expert_demos(env_id, n_demos)
    generator = kind("CnnPolicy" if "Lava" in env_id else "MlpPolicy", venv, seed=0, **SMALL)
    recipe = Recipe(**RECIPE, scout_kwargs={"policy_kwargs": {"net_arch": [8]}})
    trainer = OIRL(venv, demos, gen_algo=generator, recipe=recipe, demo_batch_size=32, **kwargs)
    trainer.train(n_steps, progress_bar=False)
    return trainer, demos[0]


def outputs(name, demo, reward, policy=None):
    """Twelve demonstrated steps, every third of them ending, with their rewards and the policy's actions."""
    rows = np.linspace(0, len(demo) - 1, 12).astype(int)
    steps = demo.obs[rows], demo.acts[rows], demo.obs[rows + 1], np.arange(12) % 3 == 2
    arrays = dict(zip(("obs", "acts", "next_obs", "done"), steps, strict=True))
    arrays["rewards"] = reward.predict_processed(*steps, done_is_terminal=True)
    if policy is not None:
        arrays["actions"] = policy.predict(steps[0], deterministic=True)[0]
    return {f"{name}/{key}": x for key, x in arrays.items()}


def main(folder):
    folder.mkdir()
    has_runs, arrays = importlib.util.find_spec("imitation_oirl.runs") is not None, {}
    tasks = [("pendulum", "Pendulum-v1", 2, 9216), ("cartpole", "CartPole-v1", 1, 9216)]
    tasks += [("grid", "oirl/LavaCrossing-M-v0", 4, 512)] + has_runs * [("route", "oirl/PointMaze-v0", 6, 512)]
    for name, *task in tasks:
        trainer, demo = trained(*task)
        save_reward(trainer.reward_test, folder / f"{name}-reward.npz")
        arrays |= outputs(name, demo, trainer.reward_test, trainer.policy)
        if name in ("pendulum", "route"):
            trainer.save(folder / f"{name}-trainer.zip")
        if name == "pendulum":
            trainer.gen_algo.save(folder / "pendulum-model.zip")

    spaces = make_venv("CartPole-v1", 1)
    sizes = {"reward_hid_sizes": (4,), "potential_hid_sizes": (4,)}
    net = BasicShapedRewardNet(spaces.observation_space, spaces.action_space, **sizes)
    trainer, demo = trained("CartPole-v1", 1, 512, PPO, reward_net=net)
    trainer.save(folder / "own-net-trainer.zip")
    save_reward(trainer.reward_test, folder / "own-net-reward.npz")
    arrays |= outputs("own-net", demo, trainer.reward_test, trainer.policy)

    if has_runs:
        from imitation_oirl import runs

        demos, small = expert_demos("CartPole-v1", 2), {"n_envs": 2, "steps": 256, "algo_kwargs": SMALL}
        run = runs.train("CartPole-v1", demos, out=folder / "run", recipe=RECIPE, **small)
        arrays |= outputs("run", demos[0], run.reward(), run.model())
        model = runs.transfer(run, out=folder / "transfer", **small).model()
        normalized = model.get_vec_normalize_env().normalize_obs(arrays["run/obs"])
        arrays["transfer/actions"] = model.predict(normalized, deterministic=True)[0]
        replaying = {"buffer_size": 400, "learning_starts": 200, "policy_kwargs": {"net_arch": [8]}}
        model = runs.transfer(run, out=folder / "off-policy", algo="DQN", steps=256, algo_kwargs=replaying).model()
        arrays["off-policy/actions"] = model.predict(arrays["run/obs"], deterministic=True)[0]
    np.savez_compressed(folder / "outputs.npz", **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
