"""Reading values from YAML and the command line, and checking them against the names and types that are expected."""

import difflib
import importlib
import os
import re
import types
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

PathLike = str | os.PathLike[str]

_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a mapping"}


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


def _with_exponents(value: Any) -> Any:
    """YAML 1.1 takes 3e-4 for text."""
    if isinstance(value, dict):
        return {key: _with_exponents(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_exponents, value))
    return float(value) if isinstance(value, str) and _EXPONENT_FORM.fullmatch(value) else value


def parse(text: str | bytes, source: str) -> Any:
    """The value that some YAML spells. ``source`` names it in the error."""
    try:
        return _with_exponents(plain(yaml.safe_load(text)))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}," if mark and isinstance(text, bytes) else ""
        raise ValueError(f"{source}{place} is not valid YAML: {getattr(error, 'problem', error)}.") from error


def read_yaml(path: PathLike) -> dict[str, Any]:
    """The mapping in a YAML file."""
    content = parse(Path(path).read_bytes(), str(path))
    if not isinstance(content, dict | None):
        raise ValueError(f"{path} must hold lines of the form 'name: value', not a {type(content).__name__}.")
    return content or {}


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
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")


def conformed(name: str, value: Any, annotation: Any) -> Any:
    """A ``plain`` value as the annotated type has it. 1e6 counts as a whole number, and one item as a list."""
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    choices = typing.get_args(annotation) if is_union else (annotation,)
    if value is None and type(None) in choices:
        return None
    kinds = [typing.get_origin(choice) or choice for choice in choices if choice is not type(None)]
    if kinds in ([list], [tuple]):
        item = typing.get_args(next(choice for choice in choices if choice is not type(None)))[0]
        return [conformed(f"Each of {name}", x, item) for x in (value if isinstance(value, list) else [value])]
    if type(value) in kinds or not all(kind in _KINDS for kind in kinds):
        return value
    if float in kinds and type(value) is int:
        return float(value)
    if int in kinds and type(value) is float and value.is_integer():
        return int(value)
    if dict in kinds and value is None:
        return {}
    raise ValueError(f"{name} must be {' or '.join(_KINDS[kind] for kind in kinds)}, not {value!r}.")


def import_named(name: str) -> Any:
    """What ``module:Name`` or ``module.Name`` stands for."""
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    if not module:
        raise ValueError(f"Give {name!r} with its module, as in 'module.{name}'.")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import {name}: {error}.") from error
    if not hasattr(found, attribute):
        check_names([attribute], [key for key in dir(found) if key[0].isupper()], f"name in {module}:")
    return getattr(found, attribute)
