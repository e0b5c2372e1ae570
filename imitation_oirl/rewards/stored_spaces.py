"""Gymnasium's spaces as JSON and arrays, for files that hold no pickles."""

from typing import Any

import numpy as np
from gymnasium import spaces


def describe_space(space: spaces.Space, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """A space as JSON. Its bounds are added to ``arrays``, under keys that begin with ``name``."""
    if isinstance(space, spaces.Dict):
        parts = [[key, describe_space(part, f"{name}.{i}", arrays)] for i, (key, part) in enumerate(space.items())]
        return {"kind": "Dict", "parts": parts}
    if isinstance(space, spaces.Box):
        arrays[name] = np.stack([space.low, space.high])
        return {"kind": "Box", "bounds": name}
    sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n  # type: ignore[attr-defined]
    start = np.asarray(getattr(space, "start", 0))
    offset = {"start": start.tolist()} if start.any() else {}
    return {"kind": type(space).__name__, "sizes": np.asarray(sizes).tolist(), **offset}


def build_space(description: Any, arrays: dict[str, np.ndarray]) -> spaces.Space:
    """The space that ``describe_space`` described."""
    if description["kind"] == "Dict":
        return spaces.Dict([(key, build_space(part, arrays)) for key, part in description["parts"]])
    if description["kind"] == "Box":
        bounds = arrays[description["bounds"]]
        return spaces.Box(bounds[0, ...], bounds[1, ...], dtype=bounds.dtype.type)
    kinds = {kind.__name__: kind for kind in (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)}
    offset = {"start": description["start"]} if "start" in description else {}
    return kinds[description["kind"]](description["sizes"], **offset)
