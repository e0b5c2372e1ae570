"""``oirl demo``: finds the stages of pick-and-place, and trains another gripper on their reward."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from imitation.data.types import Trajectory
from tqdm import tqdm

from imitation_oirl.algorithms import OIRL
from imitation_oirl.atomic import check_writable
from imitation_oirl.cli import flags
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rewards import StagedReward
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import generator_settings
from sb3_options import OptionPPO, RolloutCallback

SOURCE, TARGET = "oirl/PickPlace-v0", "oirl/PickPlace-Changed-v0"
_N_ENVS, _N_EPISODES, _N_DRAWN = 16, 100, 8


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    parser = subparsers.add_parser(
        "demo",
        help="learn the stages of pick-and-place and carry them to another gripper",
        description="Learn a staged reward from demonstrations of pick-and-place, then train a new policy on that "
        "reward alone, for a slower gripper with inertia and turned controls.",
    )
    parser.add_argument("--out", type=Path, default=Path("oirl-demo.png"), help="the picture (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reward-steps", type=int, default=150_000, help="of the first gripper (default: %(default)s)")
    parser.add_argument("--policy-steps", type=int, default=1_000_000, help="of the second (default: %(default)s)")
    parser.set_defaults(run=run)


class _Bar(RolloutCallback):
    def __init__(self, bar: tqdm) -> None:
        super().__init__()
        self.bar = bar

    def _on_rollout_end(self) -> None:
        self.bar.update(min(self.num_timesteps, self.bar.total) - self.bar.n)


def _draw(path: Path, reward: StagedReward, groups: dict[str, Sequence[Trajectory]]) -> None:
    from matplotlib.figure import Figure

    from imitation_oirl.report.stages import plot_by_stage, plot_levels

    figure = Figure((13, 3.6), layout="constrained")
    for (title, episodes), (side, over_time) in zip(groups.items(), figure.subplots(1, 4).reshape(2, 2), strict=True):
        states = [np.asarray(episode.obs) for episode in episodes]
        plot_by_stage(side, [x[:, [0, 2]] for x in states], [reward.locate(x)[1] for x in states])
        starts = np.array([x[0] for x in states])
        side.plot(starts[:, 4], starts[:, 6], "ks", starts[:, 7], starts[:, 9], "k*", ms=6)
        side.set(title=title, xlabel="The hand's x, with blocks and goals", ylabel="Its height")
        plot_levels(over_time, reward, episodes)
        over_time.set(title="Their reward, by stage", ylim=(-0.1, 1.15))
    figure.savefig(path, dpi=120)


def run(args: argparse.Namespace) -> None:
    """Runs the demo."""
    check_writable(args.out)
    venv = make_venv(SOURCE, _N_ENVS, args.seed)
    demos = expert_demos(SOURCE, seed=args.seed)
    print(f"1/2 Learning stages and a reward from {len(demos)} demonstrations on {SOURCE}", flush=True)
    trainer = OIRL(venv, demos, gen_algo=OptionPPO(**generator_settings(venv), seed=args.seed, device="cpu"))
    trainer.train(args.reward_steps)
    reward = cast(StagedReward, trainer.reward_test)

    print(f"2/2 Training a new policy on {TARGET} from that reward alone", flush=True)
    with tqdm(total=args.policy_steps, desc="PPO", unit="step") as bar:
        model = new_learner(make_venv(TARGET, _N_ENVS, args.seed), reward, args.seed).learn(
            args.policy_steps, _Bar(bar)
        )

    print(f"\nHolds the block at its goal, over {_N_EPISODES} episodes:")
    for name, policy, task in (
        ("imitating policy, first gripper", trainer.policy, SOURCE),
        ("the same policy, second gripper", trainer.policy, TARGET),
        ("new policy, second gripper", model, TARGET),
    ):
        episodes, successes = run_policy(policy, make_venv(task, _N_ENVS, args.seed + 1000), _N_EPISODES)
        print(f"  {name + ':':<33}{np.mean(successes):>5.0%}")
    _draw(args.out, reward, {"Demonstrations": demos[:_N_DRAWN], "The new gripper's episodes": episodes[:_N_DRAWN]})
    print(f"Picture: {args.out}")
