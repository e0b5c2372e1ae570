"""``oirl adapt``: carries a run's skills to a changed task."""

import argparse

from imitation_oirl import runs
from imitation_oirl.cli import flags, outcome


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Get a working policy for a changed task from the demonstrations and the reward of the run SOURCE. It stops "
        "once the policy does the task. To test the reward alone, use transfer. Ctrl-C saves, and --resume goes on."
    )
    parser = flags.add_command(subparsers, "adapt", run, "get a policy for a changed task in few steps", description)
    parser.usage = "%(prog)s SOURCE --env ID --out RUN [--steps N] [options]"
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a run's folder; not needed with --resume")
    flags.add_environment(parser, "(default: the source's, whose wrappers are kept unless you give any)")
    flags.add_one_run(parser, flags.add_learning(parser, "only OptionPPO", "the source's", runs.AdaptSettings.steps))


def run(args: argparse.Namespace) -> None:
    """Adapts, and prints the verdict."""
    config = flags.settings_of(args)
    done = runs.adapt(args.source, out=args.out, config=config, resume=args.resume, progress_bar=not args.quiet)
    outcome.show(done, "from the demonstrations' skills and the learned reward", args.json)
