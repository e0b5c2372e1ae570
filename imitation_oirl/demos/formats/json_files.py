"""JSON, and JSON Lines: a dict for each step, a dict for each episode, or one dict of arrays."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from imitation_oirl.demos.formats.nested import are_steps, nested_steps, record_steps
from imitation_oirl.demos.formats.text import open_text, reserve_text
from imitation_oirl.demos.reading import Reading, parsing
from imitation_oirl.demos.steps import RawRecord


def read_json(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads one document, or one to a line if the name says so."""
    reserve_text(path, reading)
    source, items = str(path), []
    with parsing(path, "JSON"), open_text(path, reading) as file:
        if ".json" in map(str.lower, path.suffixes[-2:]):
            items = json.load(file)
        for number, line in enumerate(file, start=1):
            try:
                items += [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                advice = "Each line must be complete. One document over several lines needs the suffix .json."
                raise ValueError(f"line {number}, column {error.colno}: {error.msg}. {advice}") from None
    if isinstance(items, Mapping):
        yield nested_steps(items, source, reading)
    elif not isinstance(items, list) or not items:
        raise ValueError(f"{path}: expected a dict of arrays, or a list of steps or of episodes.")
    elif all(isinstance(item, Mapping) for item in items) and are_steps(items, reading):
        yield record_steps(items, source, reading)
    else:
        for index, item in enumerate(items):
            if isinstance(item, list) and item and all(isinstance(row, Mapping) for row in item):
                steps = record_steps(item, source, reading)
            elif isinstance(item, Mapping):
                steps = nested_steps(item, source, reading)
            else:
                raise ValueError(f"{path}: item {index} is a {type(item).__name__}; expected a step or an episode.")
            steps.name = index
            yield steps
