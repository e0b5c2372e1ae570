"""Known options, given as numbers or as text."""

import dataclasses

import numpy as np

from imitation_oirl.demos.records import Episode

_UNKNOWN = ("", "-1", "-1.0", "nan", "None", "<NA>")


def read_labels(values: np.ndarray) -> np.ndarray:
    """Returns a column of labels as numbers with -1 for unknown steps, or else as text with "" for them."""
    if values.dtype.kind in "biuf":
        return np.where(np.isnan(values), -1, values.astype(float))
    text = np.char.strip(values.astype(str))
    text[np.isin(text, _UNKNOWN)] = ""
    try:
        return np.where(text == "", "-1", text).astype(float)
    except ValueError:
        return text


def number_labels(episodes: list[Episode]) -> None:
    """Numbers text labels in alphabetical order, so that a number means the same in every episode."""
    labelled = [episode for episode in episodes if "options" in episode.arrays]
    known = {episode.origin.labels for episode in labelled}
    if len(known) < 2 and all(episode.arrays["options"].dtype.kind != "U" for episode in labelled):
        return
    texts = [_as_text(episode) for episode in labelled]
    names = np.unique(np.concatenate([[""], *texts]))
    for episode, text in zip(labelled, texts, strict=True):
        episode.arrays["options"] = np.searchsorted(names, text) - 1
    labels = tuple(names[1:].tolist())
    for episode in episodes:
        episode.origin = dataclasses.replace(episode.origin, labels=labels)


def _as_text(episode: Episode) -> np.ndarray:
    options, names = episode.arrays["options"], episode.origin.labels
    if options.dtype.kind == "U":
        return options
    values, inverse = np.unique(options, return_inverse=True)
    return np.array(["" if n < 0 else names[int(n)] if n < len(names) else f"{n:g}" for n in values])[inverse]
