"""``oirl bench``: runs a benchmark suite, then tabulates and plots its per-seed scores."""

import argparse
import importlib
import importlib.util
import sys
from pathlib import Path

from imitation_oirl.bench import SUITES
from imitation_oirl.cli import flags


def add_parser(subparsers: flags.Subparsers) -> None:
    """Registers the subcommand."""
    parser = subparsers.add_parser(
        "bench",
        help="run a benchmark suite",
        description="Run a suite's unfinished jobs into OUT/SUITE.csv, then print a table and draw a plot of its rows.",
    )
    parser.add_argument("suite", choices=list(SUITES))
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="folder (default: %(default)s)")
    parser.add_argument("--tasks", nargs="+", default=[], help="only these tasks")
    parser.add_argument("--methods", nargs="+", default=[], help="only these methods")
    parser.add_argument("--seeds", nargs="+", type=int, default=[], help="only these seeds")
    parser.add_argument("--statistic", choices=["iqm", "mean"], help="over seeds (default: the suite's own)")
    parser.add_argument("--plot", type=Path, help="picture to write (default: OUT/SUITE.png)")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="for the suite skills: the folder of mocap6.mat")
    parser.add_argument("--no-run", action="store_true", help="only report the rows already saved")
    flags.add_workers(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Runs the chosen jobs and reports their rows."""
    from imitation_oirl.bench import runner, summary

    suite: runner.Suite = importlib.import_module(SUITES[args.suite]).SUITES[args.suite]
    path, statistic = args.out / f"{args.suite}.csv", args.statistic or suite.statistic
    if args.data and suite.data_jobs is None:
        raise ValueError(f"The suite {args.suite} takes no --data.")
    extra = suite.data_jobs(args.data) if args.data and suite.data_jobs else ()
    jobs = runner.select([*suite.jobs, *extra], args.tasks, args.methods, args.seeds)
    tasks = {task for job in jobs for task in job.tasks}
    references = [job for job in suite.jobs if job.method == suite.reference and tasks.issuperset(job.tasks)]
    jobs = references + [job for job in jobs if job not in references]
    if not args.no_run:
        missing = runner.run_jobs(
            jobs, path, suite.rescore, reference=suite.reference, workers=args.workers, ray=args.ray
        )
        if missing:
            print(f"Some jobs were left undone. They need: {', '.join(missing)}.", file=sys.stderr)
    rows = runner.rows_of(jobs, path)
    if not rows:
        raise ValueError(f"{path} holds no rows for the chosen jobs.")
    print(summary.table(rows, statistic))

    if suite.draw is None:
        return
    if importlib.util.find_spec("matplotlib") is None:
        print("No plot was drawn. It needs: matplotlib.", file=sys.stderr)
        return
    from matplotlib.figure import Figure

    figure, picture = Figure(layout="constrained"), args.plot or path.with_suffix(".png")
    suite.draw(figure, rows, statistic)
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=110)
    print(f"\nScores: {path}\nPlot: {picture}")
