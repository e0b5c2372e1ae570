"""Noticing that other code, such as ``evaluate_policy``, has stepped or reset an environment."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np


def _layers(env: Any) -> Iterator[dict[str, Any]]:
    """The attributes of a VecEnv's wrappers, of itself, and of its first copy's wrappers if that is in this process."""
    seen = set()
    while hasattr(env, "__dict__") and id(env) not in seen:
        seen.add(id(env))
        attributes = vars(env)
        yield attributes
        copies = attributes.get("envs")
        env = (
            copies[0] if isinstance(copies, list | tuple) and copies else attributes.get("venv", attributes.get("env"))
        )


class UseDetector:
    """Reads an environment's attributes, and changes nothing in it.

    A VecEnv has no public step count, but it keeps its latest actions, reset infos or the like in attributes.
    The detector learns which ones a step or a reset replaces, and later checks that they hold the same objects.
    """

    def __init__(self, env: Any) -> None:
        self._layers = list(_layers(env))
        self._replaced: set[tuple[int, str]] = set()
        self._owners: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._arrays: list[np.ndarray] = []
        self._objects: list[Any] | None = None
        self._contents: list[bytes] = []

    @contextlib.contextmanager
    def learning(self, stepping: bool) -> Iterator[None]:
        """Notes the attributes that the step or reset in the block changes."""
        before = [dict(layer) for layer in self._layers]
        yield
        replaced = {
            (depth, name)
            for depth, layer in enumerate(self._layers)
            for name, value in layer.items()
            if value is not before[depth].get(name)
        }
        self._replaced |= replaced
        self._owners = [self._layers[depth] for depth, _ in self._replaced]
        self._names = [name for _, name in self._replaced]
        if stepping and not replaced:  # It works in place, so only its arrays' contents show a step.
            self._arrays = [x for layer in self._layers for x in layer.values() if isinstance(x, np.ndarray)]
        self.forget()

    def mark(self) -> None:
        """Accepts the environment's present state."""
        self._objects = list(map(dict.get, self._owners, self._names, strict=True))
        if self._arrays:
            self._contents = [x.tobytes() for x in self._arrays]

    def forget(self) -> None:
        """Makes ``used`` true until the next ``mark``."""
        self._objects = None

    @property
    def used(self) -> bool:
        """Whether the environment has been stepped or reset since ``mark``."""
        if self._objects is None or (self._arrays and self._contents != [x.tobytes() for x in self._arrays]):
            return True
        return not all(
            map(operator.is_, map(dict.get, self._owners, self._names, strict=True), self._objects, strict=True)
        )
