"""The likeliest segments under a semi-Markov chain, in which a skill lasts for at least some frames."""

import numpy as np

from imitation_oirl.skills.frames import Timeline

IMPOSSIBLE = -1e12


def best_segments(
    scores: np.ndarray, time: Timeline, starts: np.ndarray, switches: np.ndarray, costs: np.ndarray, shortest: int
) -> tuple[np.ndarray, np.ndarray]:
    """The Viterbi algorithm over segments, for all episodes at once.

    Args:
        scores: Each frame's log-likelihood under each skill, (N, K).
        time: The episodes.
        starts: The score of beginning an episode with each skill, (K,).
        switches: The score of going from skill i to another skill j, (K, K).
        costs: What any switch costs if the new skill begins at that frame, (N,).
        shortest: The fewest frames in a segment. A shorter episode is one segment.

    Returns:
        Each frame's skill, (N,), and each episode's total score.
    """
    lengths, n_skills = time.lengths, scores.shape[1]
    switches = np.where(np.eye(n_skills, dtype=bool), IMPOSSIBLE, switches)
    moments = np.arange(lengths.max() + 1)[:, None]
    rows = time.first + np.minimum(moments, lengths)
    sums = np.vstack([np.zeros(n_skills), scores.cumsum(0)])[rows].transpose(0, 2, 1)
    sums = np.ascontiguousarray(sums - sums[0])  # (moments, K, episodes)
    offsets = sums + np.append(costs, 0)[rows][:, None]

    # A segment from s to t scores entering[s] + sums[t], so the best start is a running maximum.
    entering, leaving = np.full((2, *sums.shape), IMPOSSIBLE)
    entering[0] = starts[:, None]
    best, table = leaving[0].copy(), switches[:, :, None]
    for moment in range(shortest, len(moments)):
        np.maximum(best, entering[moment - shortest], out=best)
        np.add(best, sums[moment], out=leaving[moment])
        np.subtract((leaving[moment][:, None] + table).max(0), offsets[moment], out=entering[moment])

    episodes, ends = np.arange(len(lengths)), lengths
    finals = np.where((ends < shortest)[:, None], starts + sums[ends, :, episodes], leaving[ends, :, episodes])
    records = entering >= np.maximum.accumulate(entering)
    best_starts = np.maximum.accumulate(records * moments[:, None].astype(np.int32))
    marks, skills = np.full(len(scores), -1), finals.argmax(1)
    while len(episodes):
        begins = best_starts[np.maximum(ends - shortest, 0), skills, episodes]
        marks[time.first[episodes] + begins] = skills
        episodes, ends, skills = (values[begins > 0] for values in (episodes, begins, skills))
        skills = (leaving[ends, :, episodes] + switches[:, skills].T).argmax(1)
    firsts = np.flatnonzero(marks >= 0)
    return np.repeat(marks[firsts], np.diff(firsts, append=len(marks))), finals.max(1)
