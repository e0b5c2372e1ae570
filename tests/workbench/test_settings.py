"""Settings, from YAML text to checked values."""

import dataclasses
import random
from pathlib import Path

import pytest

from imitation_oirl import Recipe, cli
from imitation_oirl.runs import TrainSettings
from imitation_oirl.runs.config import yaml_text


def settings_in(text):
    Path("settings.yaml").write_text(f"env: CartPole-v1\n{text}\n")
    return TrainSettings.of(yaml_text.read("settings.yaml"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("010", 10), ("-007", -7), ("09", 9), ("0x10", 16), ("1_000", 1000), ("3e-4", 0.0003), ("010.5", 10.5)],
        *[("'010'", "010"), ("'1e3'", "1e3"), ("1:30", "1:30"), ("2024-01-31", "2024-01-31"), ("no", False)],
    ],
)
def test_a_value_is_what_it_looks_like(text, value):
    found = settings_in(f"env_kwargs: {{x: {text}}}").env_kwargs["x"]
    assert (found, type(found)) == (value, type(value))


def test_values_take_their_fields_types():
    settings = settings_in("steps: 1e5\nseed: 010\nwrappers: a.B\nalgo_kwargs:\nrecipe: {columns: 3, learning_rate: 1}")
    assert (settings.steps, settings.seed, settings.wrappers, settings.algo_kwargs) == (100_000, 10, ["a.B"], {})
    assert repr((settings.steps, settings.recipe)) == "(100000, {'columns': [3], 'learning_rate': 1.0})"


def test_a_merged_anchor_may_be_overridden():
    settings = settings_in("algo_kwargs: &a {n_steps: 8, gamma: 0.9}\nenv_kwargs: {<<: *a, gamma: 0.5}")
    assert settings.env_kwargs == {"n_steps": 8, "gamma": 0.5}


SWELLING = "\n".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else '0'] * 9)}]" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recipe: {scout_share: 0}\nrecipe: {learning_rate: 1}", "line 3, is not valid YAML: 'recipe' is given twice"),
        ("recipe:\n  scout_share: 0\n  'scout_share': 0.5", "'scout_share' is given twice"),
        ("seed: yes", "seed must be a number, not True"),
        ("seed: -1", "seed must be at least 0, not -1"),
        ("steps: 1.5", "steps must be a whole number, not 1.5"),
        ("steps: 1:30", "steps must be a whole number, not '1:30'"),
        ("preset: theses", "preset must be 'default' or 'thesis', not 'theses'"),
        ("recipe: {net_arch: [8, wide]}", "Each of net_arch must be a whole number, not 'wide'"),
        ("recipe: 3", "recipe must be a mapping"),
        ("env_kwargs: &a {x: *a}", "holds itself"),
        pytest.param(SWELLING, "more than 1,000,000 values", id="aliases"),
        pytest.param("#" * 2**22, "larger than 4 MiB", id="large"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        settings_in(text)


def test_what_is_written_reads_back_the_same():
    rng = random.Random(0)
    texts = ["".join(rng.choices("0019eE.:-+_xo~ n", k=rng.randint(0, 5))) for _ in range(2000)]
    value = {"texts": [*texts, "2024-01-31", "yes"], "numbers": [1e-5, 1e22, 10, -0.0, float("inf"), True, None]}
    assert repr(yaml_text.parse(yaml_text.dump(value), "it")) == repr(value)


def test_each_field_of_the_recipe_is_a_described_flag(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "2000")
    with pytest.raises(SystemExit):
        cli.main(["train", "--help"])
    described = " ".join(capsys.readouterr().out.partition("\nrecipe:")[2].replace("[X ...]", "").split())
    for field in dataclasses.fields(Recipe):
        flag = f"--{field.name.replace('_', '-')} X "
        assert flag in described and f"{flag}(default" not in described
