"""``oirl report``: writes a page about a run."""

import argparse
from pathlib import Path

from imitation_oirl.cli import flags


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Write one HTML file that opens offline: findings, learning curves, the options, the reward and a rollout. "
        "The run need not have finished. Nothing is unpickled."
    )
    parser = flags.add_command(subparsers, "report", run, "write a page that shows what a run learned", description)
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="(default: RUN/report.html)")
    parser.add_argument("--no-render", action="store_true", help="film no episode, which is quicker")


def run(args: argparse.Namespace) -> None:
    """Writes the report, and says where it is."""
    from imitation_oirl.report import write_report

    print(f"Wrote {write_report(args.folder, args.out, render=not args.no_render, progress_bar=not args.quiet)}")
