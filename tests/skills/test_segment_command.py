import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from imitation_oirl import cli
from imitation_oirl.bench import runner
from imitation_oirl.bench.skills_tasks import scripted
from imitation_oirl.envs.points import PickPlaceEnv

WORDS = np.array(["reach", "=grasp $\\nonsense$", "carry"])


@pytest.fixture(scope="module")
def log():
    """A row per step, whose episodes and frames do not count from 0."""
    tables = []
    for index, (episode, phases) in enumerate(zip(*scripted("pick-place", False, 8, 0), strict=True)):
        table = pd.DataFrame(episode.obs[:-1], columns=PickPlaceEnv.columns)
        tables.append(table.assign(episode_index=10 + 2 * index, frame_index=5 + table.index, phase=WORDS[phases]))
    return pd.concat(tables, ignore_index=True)


@pytest.fixture
def oirl(capsys):
    def run(arguments, status=0):
        assert cli.main(["segment", *arguments.split()]) == status
        return "".join(capsys.readouterr())

    return run


def accuracy(output):
    return float(re.search(r"accuracy ([\d.]+), NMI [\d.]+, boundary F1", output)[1])


def test_a_lerobot_folder_and_nothing_else(log, oirl):
    data = log[["episode_index", "frame_index"]].assign(**{"observation.state": list(log.iloc[:, :10].to_numpy())})
    for folder in ("robot/meta", "robot/data/chunk-000"):
        Path(folder).mkdir(parents=True)
    features = {"observation.state": {"dtype": "float32", "shape": [10], "names": PickPlaceEnv.columns}}
    Path("robot/meta/info.json").write_text(json.dumps({"codebase_version": "v3.0", "features": features}))
    data.to_parquet("robot/data/chunk-000/file-000.parquet")

    output = oirl("--demos robot")
    assert re.search(r"skill 1 .* gap falls", output)
    assert re.search(r"agree on (9.|100)% of steps", output)
    steps, segments = (pd.read_parquet(f"robot-skills/{name}.parquet") for name in ("steps", "segments"))
    pd.testing.assert_frame_equal(steps, pd.read_csv("robot-skills/steps.csv"))
    pd.testing.assert_frame_equal(segments, pd.read_csv("robot-skills/segments.csv"))
    joined = log.merge(steps, "left", ["episode_index", "frame_index"], validate="1:1")
    assert (WORDS[joined.skill] == joined.phase).mean() > 0.99
    np.testing.assert_array_equal(segments.skill.repeat(segments.last_frame - segments.first_frame + 1), steps.skill)
    assert imread("robot-skills/skills.png").std() > 0.1

    assert "exists" in oirl("--demos robot", status=1)
    oirl("--demos robot --model robot-skills/skills.npz --out again.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet"), steps)


def test_scores_against_a_column_that_the_fit_does_not_see(log, oirl):
    log.to_csv("log.csv", index=False)
    assert accuracy(oirl("--demos log.csv --truth phase --out a.csv")) > 0.99
    assert accuracy(oirl("--demos log.csv --truth phase --out b.csv --n-skills 1")) < 0.8


def test_labels_in_the_log_are_kept_beside_a_column_of_true_ones(log, oirl):
    log.assign(label=log.phase.where(log.episode_index < 14)).to_csv("log.csv", index=False)
    output = oirl("--demos log.csv --truth phase --out steps.csv")
    assert "of the other steps" in output
    assert accuracy(output) > 0.99
    assert set(pd.read_csv("steps.csv").skill_name) == {"reach", f"'{WORDS[1]}", "carry"}


def test_corrected_segments_as_a_spreadsheet_saves_them(log, oirl):
    log.drop(columns="phase").to_csv("log.csv", index=False)
    log.rename(columns={"phase": "skill"}).to_parquet("truth.parquet")
    frames = log[log.episode_index < 14].groupby(["episode_index", "phase"]).frame_index
    rows = frames.agg(["min", "max"]).to_csv(sep=";", header=False)
    Path("mine.csv").write_text(f"My labels\n\nEpisode;Skill;First frame;Last frame\n{rows};;;\n", "utf-8-sig")
    assert accuracy(oirl("--demos log.csv --labels mine.csv --truth truth.parquet --out first")) > 0.99
    oirl("--demos log.csv --labels first/segments.csv --out second.parquet")
    steps = pd.read_parquet("second.parquet")
    pd.testing.assert_frame_equal(steps, pd.read_parquet("first/steps.parquet"))
    assert set(steps.skill_name) == set(WORDS)


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        ("--labels l.csv", "episode,step,skill\n11,5,a", "episode '11', which the demonstrations do not have"),
        ("--labels l.csv", "episode,step,skill\n10,99,a", "frames 99 to 99, which episode 10 lacks"),
        ("--labels l.csv", "episode,first_frame,last_frame,skill\n10,9,,a", "whole numbers for its frames"),
        ("--labels l.csv", "episode,step,skill\n10,5,0.5", "text, or whole numbers"),
        ("--labels l.csv", "episode,start,skill\n10,5,a", "needs the columns"),
        ("--truth l.csv", "episode,step,skill\n10,5,-1", "labels no step"),
        ("--out log.csv --overwrite", "", "also an input"),
        ("--model log.csv", "", "cannot be read as a file from Skills.save"),
        ("--model m.npz --n-skills 2", "", "fits nothing"),
        ("--n-skills 2 --compare 1 2", "", "--n-skills goes with --demos alone"),
    ],
)
def test_refusals_write_nothing(log, oirl, arguments, labels, message):
    log.drop(columns="phase").to_csv("log.csv", index=False)
    Path("l.csv").write_text(labels)
    assert message in oirl(f"--demos log.csv {arguments}", status=1)
    assert {path.name for path in Path().iterdir()} == {"log.csv", "l.csv"}


@pytest.mark.parametrize("rows", ["0,1,1\n", "0,1,1\n0,1,1\n1,1,1\n"])
def test_a_log_in_which_nothing_happens(oirl, rows):
    Path("log.csv").write_text(f"episode,obs_0,obs_1\n{rows}")
    assert "nothing stands out" in oirl("--demos log.csv")


def test_the_suite_repeats_its_published_rows():
    chosen = ["--tasks", "pick-place-messy", "--methods", "skills", "nearest-3", "--seeds", "0"]
    assert cli.main(["bench", "skills", "--out", ".", "--workers", "1", *chosen]) == 0
    published = runner.read_rows(Path(__file__).parents[2] / "benchmarks/results/skills.csv")
    for row in runner.read_rows(Path("skills.csv")):
        (same,) = (old for old in published if all(old[key] == row[key] for key in ("task", "method", "seed")))
        assert row["score"] == pytest.approx(same["score"], abs=0.01)
