"""``oirl demo``: learns a reward on one map, and trains a new policy with it on another."""

import argparse
from pathlib import Path
from typing import Any

from tqdm import tqdm

from imitation_oirl.algorithms import OIRL
from imitation_oirl.atomic import check_writable
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.episodes import run_episodes
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import generator_settings
from imitation_oirl.skills import infer_options
from sb3_options import OptionPPO

SOURCE, TARGET = "oirl/LavaCrossing-M-v0", "oirl/LavaCrossing-R-v0"
_N_ENVS, _N_EPISODES = 16, 100


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Registers the subcommand."""
    parser = subparsers.add_parser(
        "demo",
        help="learn a reward on one map and carry it to another",
        description="Learn a reward from a planner that crosses lava in the middle, then train a new policy on that "
        "reward alone, on a map whose gap is at the right.",
    )
    parser.add_argument("--out", type=Path, default=Path("oirl-demo.png"), help="the picture (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reward-steps", type=int, default=60_000, help="on the first map (default: %(default)s)")
    parser.add_argument("--policy-steps", type=int, default=300_000, help="on the second (default: %(default)s)")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Runs the demo."""
    from imitation_oirl.report.grids import transfer_figure

    check_writable(args.out)
    demos = expert_demos(SOURCE, seed=args.seed)
    venv = make_venv(SOURCE, _N_ENVS, args.seed)
    print(f"1/2 Learning options and a reward from {len(demos)} demonstrations on {SOURCE}", flush=True)
    trainer = OIRL(venv, demos, gen_algo=OptionPPO(**generator_settings(venv), seed=args.seed))
    trainer.train(args.reward_steps)
    reward = trainer.reward_test

    print(f"2/2 Training a new policy on {TARGET} from that reward alone", flush=True)
    model = new_learner(make_venv(TARGET, _N_ENVS, args.seed), reward, args.seed)
    with tqdm(total=args.policy_steps, desc="PPO", unit="step") as bar:

        def advance(*_: Any) -> bool:
            bar.update(min(_N_ENVS, args.policy_steps - bar.n))
            return True

        model.learn(args.policy_steps, advance)

    print(f"\nReaches the goal, over {_N_EPISODES} episodes:")
    for name, policy, task in (
        ("imitating policy, gap in the middle", trainer.policy, SOURCE),
        ("the same policy, gap at the right", trainer.policy, TARGET),
        ("new policy, gap at the right", model, TARGET),
    ):
        episodes = run_episodes(policy, make_venv(task, _N_ENVS, args.seed + 1000), _N_EPISODES)
        print(f"  {name + ':':<37}{sum(episode.rews.sum() > 0 for episode in episodes) / _N_EPISODES:>5.0%}")
    paths = [labels.path for labels in infer_options(trainer.policy, demos)]
    transfer_figure(SOURCE, TARGET, reward, demos, paths, episodes).savefig(args.out, dpi=120)
    print(f"Picture: {args.out}")
