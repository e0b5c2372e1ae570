"""``oirl train``: learns options and a reward from demonstrations."""

import argparse

from imitation_oirl import runs
from imitation_oirl.algorithms.decisions import announce
from imitation_oirl.cli import flags, outcome


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Learn options and a reward from demonstrations. The folder RUN gets the settings, checkpoints, TensorBoard "
        "logs and reward. Ctrl-C saves, and --resume goes on from there."
    )
    parser = flags.add_command(subparsers, "train", run, "learn options and a reward from demonstrations", description)
    parser.usage = "%(prog)s --env ID --demos PATH --out RUN [--steps N] [options]"
    flags.add_one_run(parser, flags.add_training(parser))


def run(args: argparse.Namespace) -> None:
    """Trains, and says what can be done next."""
    config = flags.settings_of(args)
    done = runs.train(out=args.out, config=config, resume=args.resume, progress_bar=not args.quiet)
    if args.quiet:
        announce(done.guesses)
    outcome.show(done, "", args.json)
