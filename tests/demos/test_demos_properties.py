"""Known episodes, in every layout and with random quirks, come back the same. Damaged files may be refused instead."""

import os
from pathlib import Path

import numpy as np
import pytest
from demo_layouts import ENV, LAYOUTS, loose_table, some_runs

from imitation_oirl.demos import has_final_obs, load_demos, reading_notes, save_demos

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_demos_properties")
N_SEEDS = int(os.environ.get("OIRL_TEST_SEEDS", 6))
CASES = [(layout, seed) for layout in LAYOUTS for seed in range(N_SEEDS * (5 if layout is loose_table else 1))]


def assert_same(demos, runs, final):
    assert [(len(demo), demo.terminal, has_final_obs(demo)) for demo in demos] == [
        (len(run.acts), run.terminal, final) for run in runs
    ]
    for demo, run in zip(demos, runs, strict=True):
        np.testing.assert_array_equal(demo.obs, run.obs if final else run.obs[[*range(len(demo)), -2]])
        np.testing.assert_array_equal(demo.acts, run.acts)
        np.testing.assert_allclose(demo.rews, run.rews, rtol=1e-6)


def write(layout, seed):
    rng, folder = np.random.default_rng([seed, LAYOUTS.index(layout)]), Path("source")
    folder.mkdir()
    runs = some_runs(rng)
    return runs, rng, *layout(runs, rng, folder)


@pytest.mark.parametrize(("layout", "seed"), CASES)
def test_every_layout_gives_back_its_episodes(layout, seed):
    runs, _, source, keywords, final = write(layout, seed)
    demos = load_demos(source, ENV, **keywords)
    save_demos("saved.npz", demos)
    for loaded in (demos, load_demos(demos, ENV), load_demos("saved.npz", ENV)):
        assert_same(loaded, runs, final)
        assert reading_notes(loaded) == reading_notes(demos)


@pytest.mark.parametrize("seed", range(N_SEEDS // 3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_binary_file_that_is_cut_short_is_refused_or_did_not_matter(layout, seed):
    runs, rng, source, keywords, final = write(layout, seed)
    # Text that is cut at the end of a line is a valid, shorter table.
    files = sorted(
        path for path in Path("source").rglob("*") if path.is_file() and path.suffix not in (".csv", ".jsonl")
    )
    if files:
        path = files[rng.integers(len(files))]
        path.write_bytes(path.read_bytes()[: rng.integers(path.stat().st_size)])
    try:
        demos = load_demos(source, ENV, **keywords)
    except ValueError as error:
        assert files and "source" in str(error)
    else:
        assert_same(demos, runs, final)
