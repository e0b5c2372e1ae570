"""``oirl segment --demos PATH``: skills from a log alone."""

import argparse
import importlib.util
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.atomic import atomic_write, check_writable
from imitation_oirl.cli import flags
from imitation_oirl.demos import known_options, label_names, reading_notes
from imitation_oirl.runs import outputs, skill_tables
from imitation_oirl.skills import Skills, find_skills, load_skills, with_labels
from imitation_oirl.skills.finding import load_logs
from imitation_oirl.skills.marks import Marks, find_marks

FLAGS = ("n_skills", "min_duration", "labels", "truth", "model")
_FILES = {
    "steps.csv": None,
    "segments.csv": None,
    "steps.parquet": "pyarrow",
    "segments.parquet": "pyarrow",
    "skills.npz": None,
    "skills.png": "matplotlib",
}
"""What goes into the folder, and the package that each file needs."""
_STABLE = 0.85
_ABOUT_ENDINGS = re.compile("terminat|time-out")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Those named in ``FLAGS``."""
    group = parser.add_argument_group("finding skills without a run")
    group.add_argument("--n-skills", type=flags.whole_number, metavar="K", help="(default: chosen from the data)")
    group.add_argument("--min-duration", type=flags.whole_number, metavar="N", help="the fewest steps in a segment")
    group.add_argument("--labels", type=Path, metavar="FILE", help="a table of known skills, by step or by segment")
    group.add_argument("--truth", metavar="FILE|KEY", help="such a table, or a key of --demos, to score against")
    group.add_argument("--model", type=Path, metavar="skills.npz", help="label with saved skills, and fit nothing")


def _planned_files(args: argparse.Namespace) -> dict[str, Path]:
    """Where each output goes. Refuses before any work is done."""
    out = args.out or Path(f"{Path(args.demos).resolve().stem}-skills")
    if out.suffix.lower() in skill_tables.SUFFIXES:
        files = {f"steps{out.suffix.lower()}": out}
    elif out.is_file():
        raise ValueError(f"{out} is a file. Give --out a folder, or a name that ends in .csv or .parquet.")
    else:
        lacking = {package for package in _FILES.values() if package and importlib.util.find_spec(package) is None}
        files = {name: out / name for name, package in _FILES.items() if package not in lacking}
        for package in sorted(lacking):
            print(f"oirl: some files are left out. They need: pip install {package}", file=sys.stderr)
    inputs = [Path(path).resolve() for path in (args.demos, args.labels, args.truth, args.model) if path]
    for path in files.values():
        if path.resolve() in inputs:
            raise ValueError(f"{path} is also an input. Choose another --out.")
        outputs.check_output(path, args.overwrite)
    return files


def _labels_of(trajectories: Sequence[Trajectory]) -> list[np.ndarray]:
    names = label_names(trajectories)
    labels = [np.full(len(one), -1) if (known := known_options(one)) is None else known for one in trajectories]
    return [np.array([*names, ""])[own] for own in labels] if names else labels


def _read(args: argparse.Namespace, keywords: dict[str, Any]) -> tuple[list[Trajectory], list[np.ndarray] | None]:
    """The episodes with their known labels, and the true ones."""
    encoding, truth = keywords.get("encoding", "utf-8-sig"), None
    if args.truth is None or Path(args.truth).suffix.lower() in skill_tables.SUFFIXES:
        trajectories = load_logs(args.demos, **keywords)
        truth = args.truth and skill_tables.read_table(Path(args.truth), trajectories, encoding)
    else:
        names = keywords.get("names", {})
        trajectories = load_logs(args.demos, **keywords | {"names": names | {"options": args.truth}})
        truth, known = _labels_of(trajectories), _labels_of(load_logs(args.demos, **keywords))
        # They are the same if the key has one of the usual names for known skills.
        same = all(map(np.array_equal, truth, known, strict=True))
        trajectories = with_labels(trajectories, [None] * len(truth) if same else known)
    if args.labels:
        trajectories = with_labels(trajectories, skill_tables.read_table(args.labels, trajectories, encoding))
    return trajectories, truth


def _summary(skills: Skills, marks: Marks, fitted: bool) -> str:
    labels, segments = np.concatenate(skills.labels), skills.segments()["skill"]
    names = {skill: skills.name(skill) for skill in np.unique(labels)}
    words = {skill: marks.words(index) for index, skill in enumerate(marks.skills)}
    width, counts = max(map(len, names.values())), np.bincount(labels)
    lines = [f"Skills: {len(names)}. Episodes: {len(skills.labels):,}. Steps: {len(labels):,}."]
    lines.append(f"{'':{width}}  share  segments  mean steps  marks")
    for skill, name in names.items():
        count, n_segments = counts[skill], (segments == skill).sum()
        cells = f"{count / len(labels):5.0%}  {n_segments:8,}  {count / n_segments:10.1f}  {words.get(skill, '')}"
        lines.append(f"{name:{width}}  {cells}")
    if fitted and math.isnan(skills.stability):
        lines.append(f"Stability: unknown, with so few {'labelled ' * bool(skills.n_known)}episodes.")
    elif fitted:
        others = "Fits to parts of the labels" if skills.n_known else "Searches with other seeds"
        advice = "Label more episodes." if skills.n_known else "Set --n-skills, or give some --labels."
        lines.append(f"Stability: {others} agree on {skills.stability:.0%} of steps.")
        lines[-1] += f" That is low. {advice}" * (skills.stability < _STABLE)
    return "\n".join(lines)


def _write(name: str, path: Path, skills: Skills, marks: Marks) -> None:
    if name == "skills.npz":
        skills.save(path)
    elif name == "skills.png":
        from imitation_oirl.report.skills import draw_skills

        with atomic_write(path) as file:
            draw_skills(skills, marks).savefig(file, format="png", dpi=110)
    else:
        skill_tables.write_table(path, skills.steps() if name.startswith("steps") else skills.segments())


def run(args: argparse.Namespace, demo_kwargs: dict[str, Any]) -> None:
    """Finds or applies skills, prints what they are, and writes the files."""
    if args.model and not (args.n_skills is args.min_duration is args.labels is None):
        raise ValueError("--model fits nothing, so it takes no --n-skills, --min-duration or --labels.")
    files, saved = _planned_files(args), args.model and load_skills(args.model)
    trajectories, truth = _read(args, demo_kwargs)
    for path in files.values():
        check_writable(path)
    if saved:
        skills = saved.applied_to(trajectories)
    else:
        skills = find_skills(trajectories, args.n_skills, args.seed, min_duration=args.min_duration)
    marks = find_marks(skills, trajectories)
    for note in reading_notes(trajectories) if not args.quiet else ():
        if not _ABOUT_ENDINGS.search(note):
            print(f"Note: {note}")
    print(_summary(skills, marks, not saved))
    for name, path in files.items():
        _write(name, path, skills, marks)
    print(f"Wrote {', '.join(path.name for path in files.values())} to {path.parent}/")
    if truth:
        given = _labels_of(trajectories) if skills.n_known and not saved else None
        if given:  # Steps that were given their labels would flatter the score.
            blank, none = ("" if x[0].dtype.kind == "U" else -1 for x in (truth, given))
            truth = [np.where(known == none, true, blank) for true, known in zip(truth, given, strict=True)]
        print(f"Against the true labels{' of the other steps' * bool(given)}: {skills.score(truth)}.")
