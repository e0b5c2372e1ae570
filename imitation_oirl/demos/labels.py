"""Known options, given as numbers or as text."""

import dataclasses
import unicodedata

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
    """Numbers text labels in alphabetical order, so that a number means the same in every episode.

    Spellings that differ only in letter case, spacing or a closing period are one label, named by the commonest.
    """
    labelled = [episode for episode in episodes if "options" in episode.arrays]
    known = {episode.origin.labels for episode in labelled}
    if len(known) < 2 and all(episode.arrays["options"].dtype.kind != "U" for episode in labelled):
        return
    texts = [_as_text(episode) for episode in labelled]
    spellings, counts = np.unique(np.concatenate(texts), return_counts=True)
    commonest = {_folded(text): text for text in spellings[np.argsort(counts, kind="stable")].tolist()}
    order = sorted(commonest.keys() - {""})
    labels = tuple(unicodedata.normalize("NFC", commonest[key]) for key in order)
    number_of = {key: number for number, key in enumerate(order)}
    numbers = np.array([number_of.get(_folded(text), -1) for text in spellings.tolist()])
    for episode, text in zip(labelled, texts, strict=True):
        episode.arrays["options"] = numbers[np.searchsorted(spellings, text)]
    for episode in episodes:
        episode.origin = dataclasses.replace(episode.origin, labels=labels)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def _as_text(episode: Episode) -> np.ndarray:
    options, names = episode.arrays["options"], episode.origin.labels
    if options.dtype.kind == "U":
        return options
    values, inverse = np.unique(options, return_inverse=True)
    return np.array(["" if n < 0 else names[int(n)] if n < len(names) else f"{n:g}" for n in values])[inverse]
