"""Fits a segmenter to a sample of the logs, so that the time it takes does not grow with them."""

import math
from collections.abc import Sequence

import numpy as np

from imitation_oirl.skills.columns import Log, fit_encoders
from imitation_oirl.skills.discovery import Discovery
from imitation_oirl.skills.segmenter import Segmenter
from imitation_oirl.skills.signals import Signals
from imitation_oirl.skills.switching import SwitchingModel
from imitation_oirl.skills.teaching import follow_labels

_SCALE_STEPS, _SCALE_PIECE = 30_000, 15_000
_FIT_FRAMES, _FIT_PIECE = 8000, 1000


def sample_logs(logs: Sequence[Log], n_steps: int, longest: int, rng: np.random.Generator) -> list[Log]:
    """Random episodes with about ``n_steps`` steps in all. Those longer than ``longest`` are cut up first.

    As many steps again come from episodes with known skills, and every known skill is among them.
    """
    pieces = []
    for log in logs:
        parts = math.ceil(log.n_steps / longest)
        pieces += [log.cut(log.n_steps * part // parts, log.n_steps * (part + 1) // parts) for part in range(parts)]
    chosen, room, seen = [], [n_steps, n_steps], {-1}
    for index in rng.permutation(len(pieces)):
        skills = set(np.unique(pieces[index].known).tolist())
        labelled = skills != {-1}
        if room[labelled] > 0 or skills - seen:
            chosen.append(index)
            room[labelled] -= pieces[index].n_steps
            seen |= skills
    return [pieces[index] for index in sorted(chosen)]


def fit_segmenter(
    logs: Sequence[Log],
    n_skills: int | None = None,
    *,
    max_skills: int | None = None,
    min_duration: int | None = None,
    n_searches: int = 5,
    seed: int = 0,
) -> tuple[Segmenter, float]:
    """Searches several times, on random shares of the logs, and then follows the known skills if there are any.

    Args:
        logs: Episodes.
        n_skills: The number of skills, or None to choose it. There are fewer if the logs cannot hold that many.
        max_skills: A limit to the choice.
        min_duration: The fewest steps in a segment, or None to choose it.
        n_searches: How many.
        seed: For the samples.

    Returns:
        The segmenter, and its stability: the mean share of frames on which the other searches agree with it. With
        known skills it is the share on which fits to parts of the labels do, and NaN if there are no such parts.
    """
    rng = np.random.default_rng(seed)
    sample = sample_logs(logs, _SCALE_STEPS, _SCALE_PIECE, rng)
    encoders = fit_encoders(sample)
    signals = Signals.fit(encoders, sample)
    shortest = math.ceil(min_duration / signals.stride) if min_duration else None
    longest = max(_FIT_PIECE, 4 * (shortest or 0)) * signals.stride
    frames = signals.frames(encoders, sample_logs(logs, _FIT_FRAMES * signals.stride, longest, rng))
    discovery = Discovery(frames.hiding(frames.known >= 0), shortest, n_skills, max_skills, n_searches, rng)
    labels, durations, stability = discovery.run(signals)
    if frames.known.max() < 0:
        model = SwitchingModel.estimate(durations.weigh(frames), labels)
    else:
        model, durations, stability = follow_labels(frames, labels, durations, n_skills, shortest)
    return Segmenter(encoders, signals, model, durations, min_duration or 1), stability
