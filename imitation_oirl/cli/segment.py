"""``oirl segment``: splits demonstrations into skills or a run's options, or compares numbers of options."""

import argparse
import contextlib
from pathlib import Path

import numpy as np

from imitation_oirl import runs
from imitation_oirl.cli import flags, skills
from imitation_oirl.demos import load_demos
from imitation_oirl.runs import environments, outputs
from imitation_oirl.skills.labelled import METHODS


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    description = (
        "Label every step of --demos with a skill, with no environment and perhaps no actions. With a run, write each "
        "step's option and each option's probability. With --compare, find instead how many options best predict "
        "held-out demonstrations, of a run or of --demos and --env."
    )
    parser = flags.add_command(subparsers, "segment", run, "split demonstrations into skills or options", description)
    forms = ("--demos PATH", "RUN --out FILE.csv", "[RUN] --compare K [K ...]")
    parser.usage = "\n       ".join(f"%(prog)s {form} [options]" for form in forms)
    parser.add_argument("folder", nargs="?", type=Path, metavar="RUN", help="a run's folder")
    out = "FILE.csv; without a run also FILE.parquet, or a folder for all files (default: NAME-skills)"
    parser.add_argument("--out", type=Path, metavar="PATH", help=out)
    flags.add_overwrite(parser)
    parser.add_argument("--demos", metavar="PATH", help="(default: the run's own)")
    parser.add_argument("--method", choices=METHODS, default="smoother", help="(default: %(default)s)")
    parser.add_argument("--seed", type=flags.whole_number, default=0, metavar="N", help="(default: %(default)s)")
    flags.add_demo_reading(parser)
    skills.add_flags(parser)
    group = parser.add_argument_group("comparing numbers of options")
    group.add_argument("--compare", nargs="+", type=int, metavar="K", help="the numbers to try, such as 1 2 4 8")
    group.add_argument("--folds", type=int, default=5, metavar="N", help="fits for each (default: %(default)s)")
    group.add_argument("--updates", type=int, default=1500, metavar="N", help="per fit (default: %(default)s)")
    flags.add_workers(group, ray=False)
    flags.add_environment(parser, "(for --compare; default: the run's)")


def run(args: argparse.Namespace) -> None:
    """Segments or compares."""
    task = dict(args.settings)
    demo_kwargs = task.pop("demo_kwargs", {})
    if demo_kwargs and args.demos is None:
        raise ValueError("--name, --lengths and --time-limit say how to read --demos, which was not given.")
    if args.demos is not None and not (args.folder or args.compare or task):
        skills.run(args, demo_kwargs)
        return
    if given := [f"--{name.replace('_', '-')}" for name in skills.FLAGS if getattr(args, name) is not None]:
        raise ValueError(f"{given[0]} goes with --demos alone, without a run, --env or --compare.")
    if args.compare:
        _compare(args, task, demo_kwargs)
        return
    if args.folder is None or args.out is None or task:
        raise ValueError("Give --demos PATH, or RUN and --out FILE.csv, without --env; or --compare with numbers.")
    keywords = {name: getattr(args, name) for name in ("demos", "method", "seed", "overwrite")}
    labels = runs.segment(args.folder, args.out, demo_kwargs=demo_kwargs, **keywords)
    counts = np.bincount(np.concatenate([episode.path for episode in labels]), minlength=labels[0].probs.shape[1])
    shares = ", ".join(f"{option}: {count / counts.sum():.0%}" for option, count in enumerate(counts))
    print(f"Wrote {counts.sum():,} steps of {len(labels):,} episodes to {args.out}. By option: {shares}")


def _compare(args: argparse.Namespace, task: dict, demo_kwargs: dict) -> None:
    if args.folder is None and args.demos is None:
        raise ValueError("--compare needs a run, or --demos and --env.")
    if args.out:
        outputs.check_output(args.out, args.overwrite)
    source = runs.Run(args.folder) if args.folder else None
    settings = environments.environment_of(source.settings if source else None, task)
    with contextlib.closing(environments.make_venv(settings, 1)) as venv:
        comparison = runs.compare_options(
            source.demos() if source and args.demos is None else load_demos(args.demos, venv, **demo_kwargs),
            venv,
            args.compare,
            n_folds=args.folds,
            n_updates=args.updates,
            seed=args.seed,
            workers=args.workers,
            progress_bar=not args.quiet,
        )
    print(comparison)
    if args.out:
        outputs.write_csv(args.out, [row._asdict() for row in comparison.rows])
