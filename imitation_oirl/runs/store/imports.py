"""Importing what settings name. Importing runs code, so a run's own word for a module is not enough.

A module that a run names is imported only if it is part of a library listed here, if the program has already
imported it, or if the user has named it before and it would still come from the same file.
"""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor

from imitation_oirl.runs.config import values

_LIBRARIES = (
    *("gymnasium.wrappers", "minigrid", "torch.nn", "torch.optim"),
    *("stable_baselines3", "sb3_contrib", "sb3_options", "imitation_oirl.envs"),
)
_WRITE_FILES = (Monitor, gym.wrappers.RecordVideo)
_IMPORTED_KEYWORDS = ("_fn", "_class", "_cls")
_trusted_here: set[str] = set()


def module_of(name: str) -> str:
    """The module in ``module:Name`` or ``module.Name``, or "" if there is none."""
    return name.rpartition(":" if ":" in name else ".")[0]


def import_named(name: str) -> Any:
    """What ``module:Name`` or ``module.Name`` stands for."""
    if not (module := module_of(name)):
        raise ValueError(f"Give {name!r} with its module, as in 'module.{name}'.")
    try:
        found, attribute = importlib.import_module(module), name[len(module) + 1 :]
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import {name}: {error}.") from error
    if not hasattr(found, attribute):
        values.check_names([attribute], [key for key in dir(found) if key[0].isupper()], f"name in {module}:")
    return getattr(found, attribute)


def named_in(keywords: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each keyword that names a class or a function, such as ``activation_fn``, at any depth and with that name."""
    for key, value in keywords.items():
        if isinstance(value, dict):
            yield from named_in(value)
        elif isinstance(value, str) and str(key).endswith(_IMPORTED_KEYWORDS):
            yield key, value


def with_imports(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords, with what is ``named_in`` them imported."""
    result = {key: with_imports(x) if isinstance(x, dict) else x for key, x in keywords.items()}
    texts = {key: x for key, x in keywords.items() if isinstance(x, str)}
    return result | {key: import_named(name) for key, name in named_in(texts)}


def is_library(module: str) -> bool:
    """Whether a module belongs to one of the libraries that any run may name."""
    return any(f"{module}.".startswith(f"{library}.") for library in _LIBRARIES)


def _mark(module: str) -> Path | None:
    """The file whose existence says that the user trusts a module. Finding it imports nothing."""
    try:
        spec = importlib.util.find_spec(module.partition(".")[0])
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    except ValueError, RuntimeError:  # Such as for __main__, or without a home folder.
        return None
    if spec is None:
        return None
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    digest = hashlib.sha256(repr([module, *map(os.path.realpath, places)]).encode()).hexdigest()
    return state / "sb3-oirl" / "trusted-modules" / digest[:32]


def trust(module: str) -> None:
    """Lets any run import a module from now on, as long as that comes from the same file.

    The choice is kept under ``$XDG_STATE_HOME/sb3-oirl``, by default in ``~/.local/state``. If that cannot be
    written, it holds for this process alone.
    """
    _trusted_here.add(module)
    if mark := _mark(module):
        with contextlib.suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.write_text(f"{module}\n", encoding="utf-8")


def _is_trusted(module: str) -> bool:
    return module in _trusted_here or bool((mark := _mark(module)) and os.path.exists(mark))


def _refusal(name: str, module: str) -> ValueError:
    return ValueError(
        f"The run names {name}, and using that runs the code in {module}. If you trust it, add --trust {module} "
        f"(in Python, call runs.trust({module!r}))."
    )


def check_module(module: str, name: str) -> None:
    """Refuses a module that a run names, as part of ``name``, unless importing it needs no word from the user."""
    if module and not (is_library(module) or module in sys.modules or _is_trusted(module)):
        raise _refusal(name, module)


def check_class(name: str, base: type) -> None:
    """Refuses what a run names and would have called, unless it is a harmless ``base`` or the user trusts it."""
    module = module_of(name)
    check_module(module, name)
    found = import_named(name)
    home = getattr(found, "__module__", None) or module
    harmless = isinstance(found, type) and issubclass(found, base) and not issubclass(found, _WRITE_FILES)
    if not (harmless or _is_trusted(home)):
        raise _refusal(name, home)
