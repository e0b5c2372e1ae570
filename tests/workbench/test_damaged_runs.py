"""Whatever happens to a run's files or to its process, no command loses work or prints a wrong figure."""

import json
import os
import random
import shlex
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from imitation_oirl import cli, report, runs
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.runs.store import files

pytestmark = pytest.mark.usefixtures("few_judged_episodes")

RELEASE = Path(__file__).parents[1] / "released/316b031"
SHORT = {"env_kwargs": {"max_episode_steps": 20}, "n_envs": 1, "steps": 64, "checkpoint_interval": 32}
SMALL = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}}
TRAINING = {"recipe": {"cloning_updates": 2}, "trainer_kwargs": {"demo_batch_size": 16}, "algo_kwargs": SMALL}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    demos = expert_demos("Pendulum-v1", 1)
    source = runs.train("Pendulum-v1", demos, out=folder / "train", **SHORT | TRAINING | {"env_kwargs": {"g": 9.0}})
    runs.transfer(source, out=folder / "transfer", algo_kwargs=SMALL, **SHORT)
    quick = {"learning_starts": 60, "buffer_size": 200, "policy_kwargs": {"net_arch": [8]}}
    runs.transfer(source, out=folder / "off-policy", algo="SAC", algo_kwargs=quick, **SHORT)
    for name in ("run", "transfer", "off-policy"):
        shutil.copytree(RELEASE / name, folder / f"released-{name}")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != files.LOCK}


def studied(path):
    """The figures behind a report, which would take long to draw."""
    study = report.study_run(path)
    curves = {name: values.tolist() for name, (_, values) in study.metrics.items()}
    return curves, study.policy_returns.tolist(), study.influence.tolist(), study.demo_lengths.tolist()


def outcome(line, capsys):
    """What a command prints and writes, or else its one line of error."""
    capsys.readouterr()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            status, result = (0, studied("run")) if line == "report" else (cli.main(shlex.split(line)), None)
        except ValueError as error:
            return None, str(error)
    out, error = capsys.readouterr()
    if status:
        assert error.count("\n") == 1 and not out
        return None, error
    if Path("new").exists():
        result = runs.Run("new").policy().parameters_to_vector().tolist()
        shutil.rmtree("new")
    return (out, result), " ".join(str(warning.message) for warning in caught)


READING = [
    "evaluate run --episodes 1 --json -q",
    "segment run --out labels.csv --overwrite -q",
    "transfer run --out new --steps 1 --n-envs 1 --set 'algo_kwargs={n_steps: 8, n_epochs: 1}' -q",
    "report",
]


def damages(content, rng):
    """None removes the file. A cut at the end of a line leaves text that is still valid."""
    line_ends = [index + 1 for index, byte in enumerate(content[:-1]) if byte == ord("\n")] or [0]
    return [None, content[: rng.choice(line_ends)], content[: rng.randrange(len(content) - 1)]]


@pytest.mark.parametrize(
    "name", ["train", "transfer", "off-policy", "released-run", "released-transfer", "released-off-policy"]
)
def test_a_lost_or_cut_file_is_named_and_changes_no_figure(name, originals, capsys, monkeypatch):
    monkeypatch.setattr(report.sampling, "N_EPISODES", 1)
    rng, run = random.Random(name), runs.Run(shutil.copytree(originals / name, "run"))
    right = {line: outcome(line, capsys)[0] for line in READING}
    assert all(right.values())
    resume = f"{run.kind} --out run --resume --steps 512 -q"
    for path in sorted(x for x in run.path.iterdir() if x.is_file() and x.name != files.LOCK):
        whole = path.read_bytes()
        for damaged in damages(whole, rng):
            path.unlink(missing_ok=True) if damaged is None else path.write_bytes(damaged)
            before = contents("run")
            for line in (*rng.sample(READING, 2), resume):
                result, said = outcome(line, capsys)
                assert result is None or result == right.get(line), (path.name, line)
                assert path.name in said, (path.name, line)
                assert contents("run") == before and not Path("new").exists()
        path.write_bytes(whole)
    assert outcome(resume, capsys)[0] and run.steps == 512


def test_a_file_with_one_changed_byte_or_from_another_run_is_refused(originals):
    run, rng = runs.Run(shutil.copytree(originals / "transfer", "run")), random.Random(0)
    for name in run.status["files"]:
        whole = run.file(name).read_bytes()
        index = rng.randrange(len(whole))
        Path("run", name).write_bytes(whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :])
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            runs.transfer(out="run", resume=True, steps=128)
        Path("run", name).write_bytes(whole)
    shutil.copy(originals / "train/policy.npz", "run")
    with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
        runs.evaluate("run")


@pytest.mark.parametrize("kind", ["train", "transfer"])
def test_the_same_command_goes_on_after_a_kill_at_any_write(kind, originals, monkeypatch):
    def command(out):
        if kind == "transfer":
            return runs.transfer(originals / "train", out=out, resume=True, algo_kwargs=SMALL, **SHORT)
        return runs.train("Pendulum-v1", demos, out=out, resume=True, **SHORT | TRAINING | {"env_kwargs": {}})

    def after_copying(function):
        """A copy of the folder is what a kill at that moment would leave."""

        def call(*arguments, **keywords):
            remains.append(shutil.copytree("run", f"killed-{len(remains)}"))
            return function(*arguments, **keywords)

        return call

    demos, remains = expert_demos("Pendulum-v1", 1), []
    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "rmdir"):
            patch.setattr(Path, name, after_copying(getattr(Path, name)))
        command("run")
    saved = []
    for folder in remains:
        started = files.locate(Path(folder), files.STATUS).exists()
        saved.append(runs.Run(folder).steps if started else 0)
        if started:
            runs.Run(folder).check(*files.LISTED)
        if saved[-1]:
            assert runs.Run(folder).model().num_timesteps == saved[-1]
    assert saved == sorted(saved) and set(saved) == {0, 32, 64}
    for folder in remains[:3] + random.Random(0).sample(remains[3:], 6):
        assert command(folder).finished
        assert {x.name for x in Path(folder).iterdir()} | {files.LOCK} == {*os.listdir("run"), files.LOCK}
        logged = [json.loads(line)["step"] for line in Path(folder, files.METRICS).read_text().splitlines()]
        assert logged == sorted(set(logged)) and logged[-1] == 64


def test_a_run_can_be_read_while_it_saves(originals):
    run = runs.Run(shutil.copytree(originals / "transfer", "run"))
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(runs.transfer, out=run.path.absolute(), resume=True, steps=512)
        while not writing.done():
            assert np.isfinite(runs.Run("run").policy().parameters_to_vector()).all()
    assert writing.result().steps == 512
