"""``oirl transfer``: trains a new policy on a run's reward."""

import argparse

from imitation_oirl import runs
from imitation_oirl.cli import flags, outcome


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Train a new policy on the reward that the run SOURCE learned, and on nothing else. The environment's own "
        "reward is only logged. Ctrl-C saves, and --resume goes on from there."
    )
    parser = flags.add_command(subparsers, "transfer", run, "train a new policy on a run's reward", description)
    parser.usage = "%(prog)s SOURCE --env ID --out RUN [--steps N] [options]"
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a run's folder; not needed with --resume")
    flags.add_environment(parser, "(default: the source's, whose wrappers are kept unless you give any)")
    algo = "OptionPPO (default; with one option, a tuned flat PPO), PPO, SAC, TQC, RecurrentPPO, ... or module:Class"
    learning = flags.add_learning(parser, algo, "1")
    flags.add_one_run(parser, learning)
    learning.add_argument(
        "--from-policy",
        action="store_true",
        default=None,
        help="policy transfer: start from the source's weights and options, so that this no longer tests the reward "
        "alone",
    )


def run(args: argparse.Namespace) -> None:
    """Trains, and says what can be done next."""
    done = runs.transfer(
        args.source,
        out=args.out,
        config=flags.settings_of(args),
        resume=args.resume,
        progress_bar=not args.quiet,
        from_policy=args.from_policy,
    )
    start = "from the source's policy (policy transfer)" if done.settings.from_policy else "on the learned reward alone"
    outcome.show(done, start, args.json)
