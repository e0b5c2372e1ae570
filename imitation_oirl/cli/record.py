"""``oirl record``: saves a policy's episodes as demonstrations or as a video."""

import argparse
from pathlib import Path

import numpy as np

from imitation_oirl import runs
from imitation_oirl.cli import flags


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Keep episodes of a run's policy or of a saved SB3 model, as demonstrations or as a video. Opening an SB3 "
        "model unpickles it, so open only those that you trust."
    )
    parser = flags.add_command(subparsers, "record", run, "save demonstrations or a video of a policy", description)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("source", nargs="?", type=Path, metavar="SOURCE", help="a run's folder, or an SB3 model's zip")
    source.add_argument("--expert", action="store_true", help="the expert that ships for --env")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=".npz, .gif or .mp4")
    flags.add_overwrite(parser)
    flags.add_episodes(parser, "50, or 1 for a video", 0)
    parser.add_argument("--vec-normalize", type=Path, metavar="FILE.pkl", help="if the model was trained under one")
    flags.add_environment(parser, "(default: a run's own)")


def run(args: argparse.Namespace) -> None:
    """Records, and says how good the episodes are."""
    episodes = runs.record(
        args.source,
        args.out,
        n_episodes=args.episodes,
        deterministic=not args.stochastic,
        seed=args.seed,
        vec_normalize=args.vec_normalize,
        overwrite=args.overwrite,
        progress_bar=not args.quiet,
        **args.settings,
    )
    steps, mean_return = sum(map(len, episodes)), np.mean([episode.rews.sum() for episode in episodes])
    print(f"Wrote {args.out}. Episodes: {len(episodes):,}; steps: {steps:,}; mean return: {mean_return:.5g}")
