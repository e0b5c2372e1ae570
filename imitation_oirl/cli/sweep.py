"""``oirl sweep``: trains a run for each combination of settings and seed."""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imitation_oirl import runs
from imitation_oirl.cli import flags
from imitation_oirl.runs.sweeps.sweep_folder import RESULTS, Row


def _choices(text: str) -> dict[str, Any]:
    name, listed = flags.split_assignment(text)
    return {name: flags.yaml_value(f"[{listed}]")}


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Train and evaluate a run for each combination of the varied settings and each seed, in local processes or on "
        f"a Ray cluster. Finished runs are skipped, so the same command goes on after a stop. DIR/{RESULTS} lists them."
    )
    parser = flags.add_command(subparsers, "sweep", run, "train many runs over seeds and settings", description)
    parser.usage = "%(prog)s --env ID --demos PATH --out DIR [--seeds N ...] [--vary NAME=A,B] [options]"
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the sweep's folder")
    flags.add_setting(parser, "--seeds", "seeds", "N", "(default: 0 1 2)", nargs="+", type=flags.whole_number)
    example = "such as n_options=2,4 or recipe.scout_share=0.5,0.75; repeatable"
    flags.add_setting(parser, "--vary", "vary", "NAME=A,B", example, type=_choices)
    targets = "environments to transfer each reward to; each is an id, or settings such as '{env: ID, steps: 1e5}'"
    flags.add_setting(parser, "--targets", "targets", "ID", targets, nargs="+", type=flags.yaml_value)
    flags.add_setting(parser, "--episodes", "n_episodes", "N", "to evaluate on (default: 20)", type=flags.whole_number)
    flags.add_workers(parser)
    flags.add_training(parser)


def run(args: argparse.Namespace) -> None:
    """Sweeps, and prints the mean returns."""
    config = flags.settings_of(args)
    rows = runs.sweep(out=args.out, config=config, workers=args.workers, ray=args.ray, progress_bar=not args.quiet)
    print(_table(rows, sorted(config.get("vary") or ())))
    print(f"Each run's scores: {args.out / RESULTS}")


def _table(rows: Sequence[Row], varied: Sequence[str]) -> str:
    returns = defaultdict(list)
    for row in rows:
        stage = row["run"].partition("/")[2] or row["kind"]
        returns[(*(str(row[name]) for name in varied), stage, row["played_in"])].append(row["mean_return"])
    lines = [(*varied, "policy", "environment", "seeds", "mean return", "worst", "best")]
    for key, scores in returns.items():
        figures = (statistics.fmean(scores), min(scores), max(scores))
        lines.append((*key, str(len(scores)), *(f"{figure:.5g}" for figure in figures)))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
