"""``oirl inspect``: describes a file of demonstrations."""

import argparse
import json

from imitation_oirl import runs
from imitation_oirl.cli import flags


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    parser = subparsers.add_parser(
        "inspect",
        help="describe demonstrations, and check them against an environment",
        description="Say what a file of demonstrations holds. With --env, also check it as training would, and fail if "
        "it does not fit. Nothing is unpickled.",
    )
    parser.add_argument("demos", metavar="PATH", help="a file, a dataset's folder, a folder of files or a Minari id")
    flags.add_json(parser)
    flags.add_environment(parser)
    flags.add_demo_reading(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Prints the summary."""
    summary = runs.inspect_demos(args.demos, **args.settings)
    print(json.dumps(summary, default=vars) if args.json else summary)
    if summary.misfit is not None:
        raise ValueError(summary.misfit)
