"""Exact inference in a Markov chain of options, with work that is linear in their number K.

An option either goes on, or ends, and then the next one is drawn without regard to it. So the K x K transition
matrix is a diagonal plus an outer product, and every recursion here has the form

    m_t = own_t * m_t-1 + spread_t * sum(pooled_t * m_t-1)

with a maximum in place of both sums for the Viterbi path. At an episode's first step every option ends, which cuts
the chain there. So episodes of any lengths are laid end to end, without padding.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch as th

_LEAST = 1e-80
"""Finite logits never make a switch impossible, and a product of three of these does not underflow."""
_TOLERANCE = 1e-10


class Evidence(NamedTuple):
    """What each step says about its option. Every array is (T, K), in double precision."""

    stays: np.ndarray
    """1 - beta_w(s_t)."""
    ends: np.ndarray
    """beta_w(s_t)."""
    choices: np.ndarray
    """pi_Omega(w | s_t)."""
    fits: np.ndarray
    """pi_w(a_t | s_t), over its largest value at that step."""
    log_scale: float
    """The sum of the logarithms of those largest values."""

    @classmethod
    def of(
        cls, termination_logits: th.Tensor, option_logits: th.Tensor, log_probs: th.Tensor, starts: np.ndarray
    ) -> Evidence:
        """From three (T, K) tensors on the CPU, and whether each step is an episode's first."""
        logits, first, largest = termination_logits.double(), starts[:, None], log_probs.double().amax(1, keepdim=True)
        return cls(
            np.where(first, 0.0, (-logits).sigmoid().numpy()),
            np.where(first, 1.0, logits.sigmoid().clamp(min=_LEAST).numpy()),
            option_logits.double().softmax(1).clamp(min=_LEAST).numpy(),
            (log_probs - largest).exp().numpy(),
            float(largest.sum()),
        )


def _recur(own: np.ndarray, pooled: np.ndarray, spread: np.ndarray, add: np.ufunc = np.add) -> np.ndarray:
    """The messages (T, K) from a uniform one, each scaled to a sum (or a maximum) of 1.

    The steps are cut into chunks, which all run at once from a guess. A chunk runs again whenever the end of the one
    before it has changed. A chain soon forgets where it began, so that takes two or three passes as a rule.
    One whose options act alike does not, and after K passes it gets the ``_incoming`` messages, which cost as much.
    """
    n_steps, n_options = own.shape
    length = min(max(16, math.isqrt(n_steps) // 2), n_steps)
    padding = ((0, -n_steps % length), (0, 0))
    terms = np.empty((length, 3, n_options, math.ceil(n_steps / length)))
    for index, term in enumerate((own, pooled, spread)):
        terms[:, index] = np.pad(term, padding, constant_values=1).reshape(-1, length, n_options).transpose(1, 2, 0)
    messages, incoming = np.empty_like(terms[:, 0]), np.ones_like(terms[0, 0])
    stale = np.arange(terms.shape[-1])
    for n_passes in itertools.count(1):
        chunks = slice(stale[0], stale[-1] + 1)
        message = incoming[:, chunks]
        for (kept, given, taken), out in zip(terms[..., chunks], messages[..., chunks], strict=True):
            message = add(kept * message, taken * add.reduce(given * message), out=out)
            message /= add.reduce(message)
        ends = messages[-1, :, :-1]
        stale = 1 + np.flatnonzero((abs(ends - incoming[:, 1:]) > _TOLERANCE * ends).any(0))
        if not len(stale):
            break
        incoming[:, 1:] = ends
        if n_passes == max(3, n_options):
            stale = np.arange(stale[0], terms.shape[-1])
            incoming[:, stale] = _incoming(incoming[:, stale[0]], terms[..., stale[0] :], add)
    return messages.transpose(2, 0, 1).reshape(-1, n_options)[:n_steps]


def _incoming(first: np.ndarray, terms: np.ndarray, add: np.ufunc) -> np.ndarray:
    """The messages (K, C) that enter C chunks, given the ``first``, by way of each chunk's K x K transition matrix."""
    matrices = np.eye(len(first))[..., None]
    for kept, given, taken in terms[:, :, :, None]:
        matrices = add(kept * matrices, taken * add.reduce(given * matrices))
        matrices /= matrices.max((0, 1))
    messages = [first]
    for matrix in matrices.transpose(2, 0, 1)[:-1]:
        message = add.reduce(matrix * messages[-1], 1) + np.finfo(float).tiny
        messages.append(message / add.reduce(message))
    return np.transpose(messages)


def _forward(evidence: Evidence) -> np.ndarray:
    """P(w_t | steps up to t)."""
    return _recur(evidence.stays * evidence.fits, evidence.ends, evidence.choices * evidence.fits)


def _backward(evidence: Evidence) -> np.ndarray:
    """P(later actions | w_t), up to a factor per step."""
    stays, ends, choices, fits, _ = evidence
    return _previous(_recur((stays * fits)[::-1], (choices * fits)[::-1], ends[::-1]))[::-1]


def _previous(messages: np.ndarray) -> np.ndarray:
    """Each step's incoming message."""
    return np.vstack([np.full_like(messages[:1], 1 / messages.shape[1]), messages[:-1]])


def _routes(evidence: Evidence, forward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities that each option goes on at a step, and that it ends there, before the action is seen."""
    before = _previous(forward)
    return before * evidence.stays, before * evidence.ends


def _follow(start: np.ndarray, pointers: np.ndarray) -> np.ndarray:
    """Where ``start`` (1,) has got to after each row of ``pointers`` (T, K), in O(log T) calls."""
    if len(pointers) < 2:
        return pointers[:, start[0]]
    even, odd = pointers[0::2], pointers[1::2]
    path = np.empty(len(pointers), np.int64)
    path[1::2] = _follow(start, np.take_along_axis(odd, even[: len(odd)], 1))
    path[0::2] = even[np.arange(len(even)), np.append(start, path[1::2])[: len(even)]]
    return path


def _trace_back(last: np.ndarray, stayed: np.ndarray, ended: np.ndarray) -> th.Tensor:
    """The path to the ``last`` option (1,). Before option j came j if ``stayed[t, j]``, and else ``ended[t]``."""
    pointers = np.where(stayed, np.arange(stayed.shape[1]), ended[:, None])
    return th.from_numpy(np.append(_follow(last, pointers[:0:-1])[::-1], last))


def filter_options(evidence: Evidence) -> th.Tensor:
    """P(w_t | steps up to t), (T, K). This is the thesis's Algorithm 5."""
    return th.from_numpy(_forward(evidence))


def smooth_options(evidence: Evidence) -> th.Tensor:
    """P(w_t | the whole episode), (T, K)."""
    joint = _forward(evidence) * _backward(evidence)
    return th.from_numpy(joint / joint.sum(1, keepdims=True))


def smooth_pairs(evidence: Evidence) -> th.Tensor:
    """P(w_t-1, w_t | the whole episode), (T, K, K)."""
    (staying, ending), later = _routes(evidence, _forward(evidence)), evidence.fits * _backward(evidence)
    joint, diagonal = ending[:, :, None] * (evidence.choices * later)[:, None], np.arange(later.shape[1])
    joint[:, diagonal, diagonal] += staying * later
    return th.from_numpy(joint / joint.sum((1, 2), keepdims=True))


def log_likelihood(evidence: Evidence) -> float:
    """log P(actions | observations), summed over every sequence of options."""
    staying, ending = _routes(evidence, _forward(evidence))
    expected = staying + ending.sum(1, keepdims=True) * evidence.choices
    return float(np.log((expected * evidence.fits).sum(1)).sum()) + evidence.log_scale


def likeliest_path(evidence: Evidence) -> th.Tensor:
    """The Viterbi path, (T,)."""
    stays, ends, choices, fits, _ = evidence
    repeats = stays + ends * choices
    best = _recur(repeats * fits, ends, choices * fits, np.maximum)
    before = _previous(best)
    ending = before * ends
    return _trace_back(best[-1:].argmax(1), before * repeats >= ending.max(1)[:, None] * choices, ending.argmax(1))


def sample_path(evidence: Evidence, generator: th.Generator | None = None) -> th.Tensor:
    """One path (T,) drawn from the posterior over whole paths."""
    forward = _forward(evidence)
    staying, ending = _routes(evidence, forward)
    drawn = th.multinomial(th.from_numpy(np.vstack([ending, forward[-1]])), 1, generator=generator).numpy()[:, 0]
    chance = th.rand(len(forward), 1, dtype=th.float64, generator=generator).numpy()
    stayed = chance * (staying + ending.sum(1, keepdims=True) * evidence.choices) < staying
    return _trace_back(drawn[-1:], stayed, drawn[:-1])
