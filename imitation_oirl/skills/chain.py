"""Exact inference in a Markov chain of options, in log space.

Every function takes the same table of evidence, (K, K, T):

    evidence[i, j, t] = log P(w_t = j | s_t, w_t-1 = i) + log pi_j(a_t | s_t)

At an episode's first step all rows are equal, which cuts the chain there. So episodes of any lengths
are laid end to end, without padding. Time comes last because the work is vectorised over it: a
parallel scan needs O(T) work in O(log T) calls, whether the steps form one episode or many.
"""

from collections.abc import Callable

import torch as th

_BLOCK_NUMBERS = 2**19

_Operation = Callable[[th.Tensor, th.Tensor], th.Tensor]


def _scan(start: th.Tensor, steps: th.Tensor, compose: _Operation) -> th.Tensor:
    """The state after each step, (..., T), from ``start`` (..., 1).

    ``compose(a, b)`` must be associative, and is also what applies a step ``b`` to a state ``a``.
    """
    length = steps.shape[-1]
    if length == 1:
        return compose(start, steps)
    even, odd = steps[..., 0::2].contiguous(), steps[..., 1::2].contiguous()
    after_odd = _scan(start, compose(even[..., : length // 2], odd), compose)
    states = after_odd.new_empty((*after_odd.shape[:-1], length))
    states[..., 1::2] = after_odd
    states[..., 0::2] = compose(th.cat([start, after_odd], -1)[..., : even.shape[-1]], even)
    return states


def _scan_in_blocks(start: th.Tensor, steps: th.Tensor, compose: _Operation) -> th.Tensor:
    """``_scan``, with temporaries that fit in the processor's cache."""
    blocks = []
    for block in steps.split(max(2, _BLOCK_NUMBERS // len(steps) ** 3), -1):
        blocks.append(_scan(start, block, compose))
        start = blocks[-1][..., -1:]
    return th.cat(blocks, -1)


def _messages(evidence: th.Tensor, reduce: Callable[[th.Tensor, int], th.Tensor]) -> th.Tensor:
    """m_t(j) = reduce_i (m_t-1(i) + evidence[i, j, t]), up to a constant per step; (K, T)."""

    def product(left: th.Tensor, right: th.Tensor) -> th.Tensor:
        result = reduce(left.unsqueeze(2) + right, 1)
        return result - result.flatten(0, 1).amax(0)

    return _scan_in_blocks(evidence.new_zeros(1, len(evidence), 1), evidence, product)[0]


def _backward(evidence: th.Tensor) -> th.Tensor:
    """log P(later actions | w_t), up to a constant per step; (K, T)."""
    last = evidence.new_zeros(len(evidence), 1)
    if evidence.shape[-1] == 1:
        return last
    return th.cat([_messages(evidence[..., 1:].transpose(0, 1).flip(-1), th.logsumexp).flip(-1), last], -1)


def _previous(messages: th.Tensor) -> th.Tensor:
    """Each step's incoming message, (K, 1, T)."""
    return th.cat([th.zeros_like(messages[:, :1]), messages[:, :-1]], -1).unsqueeze(1)


def _trace_back(last: th.Tensor, pointers: th.Tensor) -> th.Tensor:
    """Follows ``pointers[j, t]``, the option before option j at step t, back from the ``last`` one."""
    if pointers.shape[-1] == 1:
        return last.view(1)
    earlier = _scan_in_blocks(last.view(1, 1), pointers[:, 1:].flip(-1), lambda first, then: then.gather(0, first))
    return th.cat([earlier[0].flip(0), last.view(1)])


def filter_options(evidence: th.Tensor) -> th.Tensor:
    """P(w_t | steps up to t), (T, K). This is the thesis's Algorithm 5."""
    return _messages(evidence, th.logsumexp).softmax(0).T


def smooth_options(evidence: th.Tensor) -> th.Tensor:
    """P(w_t | the whole episode), (T, K)."""
    return (_messages(evidence, th.logsumexp) + _backward(evidence)).softmax(0).T


def smooth_pairs(evidence: th.Tensor) -> th.Tensor:
    """P(w_t-1, w_t | the whole episode), (T, K, K)."""
    joint = _previous(_messages(evidence, th.logsumexp)) + evidence + _backward(evidence)
    return joint.flatten(0, 1).softmax(0).view_as(joint).permute(2, 0, 1)


def likeliest_path(evidence: th.Tensor) -> th.Tensor:
    """The Viterbi path, (T,)."""
    best = _messages(evidence, th.amax)
    return _trace_back(best[:, -1].argmax(), (_previous(best) + evidence).max(0).indices)


def sample_path(evidence: th.Tensor, generator: th.Generator | None = None) -> th.Tensor:
    """One path (T,) drawn from the posterior over whole paths."""
    forward = _messages(evidence, th.logsumexp)
    gumbel = -forward.new_empty(len(forward), 1, forward.shape[1] + 1).exponential_(generator=generator).log()
    pointers = (_previous(forward) + evidence + gumbel[..., :-1]).max(0).indices
    return _trace_back((forward[:, -1] + gumbel[:, 0, -1]).argmax(), pointers)
