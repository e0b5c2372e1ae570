"""Nested settings: merging and comparing them, and checking their names and types."""

import difflib
import functools
import os
from collections.abc import Collection, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic

PathLike = str | os.PathLike[str]
Count = Annotated[int, pydantic.Field(ge=1)]

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "dict": "a mapping",
    "greater_than_equal": "at least {ge}",
    "less_than_equal": "at most {le}",
}
"""Plainer words for pydantic's types of error, by how their names begin."""


def plain(value: Any) -> Any:
    """A value in YAML's own types."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"A run's settings are saved as YAML, which cannot hold {value!r}.")


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """``base`` with ``changes``. Mappings inside them are merged too."""
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both else value
    return result


def nested(dotted: str, value: Any) -> dict[str, Any]:
    """``{"a": {"b": value}}`` for ``"a.b"``."""
    key, _, rest = dotted.partition(".")
    return {key: nested(rest, value) if rest else value}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """The dotted name and the two values of everything that differs."""
    found: list[tuple[str, Any, Any]] = []
    for key in {**first, **second}:
        old, new = first.get(key), second.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += [(f"{key}.{name}", was, now) for name, was, now in differences(old, new)]
        elif old != new:
            found.append((key, old, new))
    return found


def check_names(given: Collection[Any], known: Collection[str], what: str) -> None:
    """Refuses an unknown name, and suggests the nearest of the known ones, which may be dotted."""
    for name in given:
        if name not in known or "." in name:
            by_last_part = {key.rpartition(".")[2].lower(): key for key in reversed(list(known))}
            nearest = difflib.get_close_matches(str(name).rpartition(".")[2].lower(), by_last_part, 1)
            plain_names = ", ".join(key for key in known if "." not in key)
            advice = f"Did you mean {_spelled(by_last_part[nearest[0]])}?" if nearest else f"There are: {plain_names}."
            raise ValueError(f"Unknown {what} {name!r}. {advice}")


def _spelled(dotted: str) -> str:
    return " under ".join(repr(part) for part in reversed(dotted.split(".")))


def check_positive(**counts: int | None) -> None:
    """Refuses a count below 1."""
    for name, count in counts.items():
        conformed(name, plain(count), Count | None)


@functools.cache
def _validator(annotation: Any) -> pydantic.TypeAdapter:
    # Within a tuple, since pydantic takes no configuration for a bare dataclass.
    return pydantic.TypeAdapter(tuple[annotation], config={"arbitrary_types_allowed": True})


def conformed(name: str, value: Any, annotation: Any) -> Any:
    """A ``plain`` value as the annotated type has it. One item counts as a list, and nothing as an empty mapping."""
    try:
        (result,) = _validator(annotation).validate_python((value,))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        if problem["input"] is value and problem["type"] in ("list_type", "tuple_type") and value is not None:
            return conformed(name, [value], annotation)
        if problem["type"] == "dict_type" and value is None:
            return {}
        words = (text for start, text in _EXPECTED.items() if problem["type"].startswith(start))
        expected = next(words, "").format(**problem.get("ctx", {})) or problem["msg"].removeprefix("Input should be ")
        subject = name if problem["input"] is value else f"Each of {name}"
        raise ValueError(f"{subject} must be {expected}, not {problem['input']!r}.") from None
    if isinstance(value, bool) and not isinstance(result, bool):
        raise ValueError(f"{name} must be a number, not {value!r}.")
    return list(result) if isinstance(result, tuple) else result
