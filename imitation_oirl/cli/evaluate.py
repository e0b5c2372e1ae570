"""``oirl evaluate``: scores a run's policy, or tests its reward."""

import argparse
import json
from pathlib import Path
from typing import Any

from imitation_oirl import runs
from imitation_oirl.cli import flags
from imitation_oirl.runs.evaluating import EVALUATION_SEED


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Say whether a run's policy does what the demonstrations did, and print its return by the environment's own "
        "reward. With --reward, test the learned reward instead: train a new policy on it, and judge that."
    )
    parser = flags.add_command(subparsers, "evaluate", run, "score a run's policy, or test its reward", description)
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    flags.add_episodes(parser, "20", EVALUATION_SEED)
    parser.add_argument("--reward", action="store_true", help="test the reward; needs no true reward")
    steps = f"of that new policy (default: {runs.RunSettings.steps:,})"
    parser.add_argument("--steps", type=flags.whole_number, metavar="N", help=steps)
    flags.add_json(parser)
    flags.add_environment(parser, "(default: the run's)")


def _json(result: Any) -> str:
    figures = {name: value for name, value in vars(result).items() if name not in ("model", "judgement")}
    return json.dumps(result.judgement.as_dict() | figures)


def run(args: argparse.Namespace) -> None:
    """Evaluates, and prints the figures."""
    given = {"n_episodes": args.episodes, "steps": args.steps, "seed": args.seed, "progress_bar": not args.quiet}
    keywords = {name: value for name, value in given.items() if value is not None}
    if not args.reward:
        if "steps" in keywords:
            raise ValueError("--steps goes with --reward. Use --episodes for more episodes.")
        result = runs.evaluate(args.folder, deterministic=not args.stochastic, **keywords, **args.settings)
        print(_json(result) if args.json else result)
        return
    if args.settings or args.stochastic:
        raise ValueError("--reward takes the likeliest actions in the run's own environment. For another, transfer.")
    check = runs.check_reward(args.folder, **keywords)
    if args.json:
        print(_json(check))
    else:
        print(check.judgement)
        print(f"closeness:       {check.closeness:.2f} (1 matches the demonstrations; 0 is an untrained policy's)")
        print(f"episode length:  {check.episode_length:.1f} (demonstrations: {check.demo_episode_length:.1f})")
