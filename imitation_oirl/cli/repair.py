"""``oirl repair``: closes the holes that failing episodes show in a run's reward."""

import argparse
from pathlib import Path

from imitation_oirl import runs
from imitation_oirl.cli import flags, outcome


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Take the failing episodes of the transfer run SOURCE as negative examples, update its reward, and train and "
        "judge a new policy on that. The new run is a transfer run. After Ctrl-C, 'oirl transfer --resume' goes on."
    )
    parser = flags.add_command(subparsers, "repair", run, "update a reward that a learner exploited", description)
    parser.usage = "%(prog)s SOURCE --out RUN [options]"
    parser.add_argument("source", metavar="SOURCE", help="a transfer run; or a training run, with episodes of yours")
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new or empty folder")
    group = parser.add_argument_group("episodes of your own")
    group.add_argument("--failures", metavar="PATH", help="episodes that all fail, such as failed demonstrations")
    group.add_argument("--episodes", metavar="PATH", help="to judge in place of the policy's; success flags are kept")
    for flag, outcome_word in (("--failed", "fail"), ("--succeeded", "succeed")):
        text = f"those of --episodes that {outcome_word}, counted from 0"
        group.add_argument(flag, nargs="+", type=flags.whole_number, default=[], metavar="N", help=text)
    flags.add_json(parser)
    flags.add_environment(parser, "(default: the source's)")
    learning = flags.add_learning(parser, "as in transfer; a transfer run's learner and steps stay by default", "1")
    flags.add_seed(learning)


def run(args: argparse.Namespace) -> None:
    """Repairs, trains, and prints the verdict."""
    if both := sorted({*args.failed} & {*args.succeeded}):
        raise ValueError(f"Episode {both[0]} is marked both as failed and as succeeded.")
    marks = dict.fromkeys(args.failed, False) | dict.fromkeys(args.succeeded, True)
    own = {"episodes": args.episodes, "marks": marks, "failures": args.failures}
    done = runs.repair(args.source, out=args.out, config=flags.settings_of(args), progress_bar=not args.quiet, **own)
    outcome.show(done, "on the repaired reward", args.json)
