"""Greedy choice of what to measure next, for a batch of cases at once.

Measuring the set S removes (Σg)ₛᵀ Σₛₛ⁻¹ (Σg)ₛ of the variance gᵀΣg. After each choice, Σ and Σg
are conditioned on it, so that the next choice gets no credit for the same information.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from engine.doubt import DECIMALS

Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]

_JITTER = 1e-10
"""Keeps Σₛₛ invertible where a variable is already known and so has no variance."""


def members_of(groups: Sequence[Collection[str]], names: Sequence[str]) -> Indices:
    """[group, member] indices into `names`, padded with -1."""
    found = [[i for i, name in enumerate(names) if name in group] for group in groups]
    width = max([1, *map(len, found)])
    padded = [members + [-1] * (width - len(members)) for members in found]
    return np.array(padded, np.intp).reshape(len(groups), width)


def greedy(
    covariance: Doubles,
    gradients: Doubles,
    groups: Indices,
    costs: Sequence[float],
    limit: int,
    pending: Indices | None = None,
    allowed: NDArray[np.bool_] | bool = True,
) -> tuple[Indices, Doubles]:
    """[case, rank]: the groups chosen and the variance each removes. -1 once none removes any.

    `allowed` is [case, group]. Ties go to the earlier group.
    """
    # The padding index, -1, lands on an extra variable that has no variance.
    cases, members, variables = gradients.shape
    joint = np.zeros((cases, variables + 1, variables + 1 + members))
    joint[:, :variables, :variables] = covariance
    joint[:, :variables, variables + 1 :] = covariance @ gradients.mT / np.sqrt(members)
    if pending is not None:
        _condition(joint, np.tile(pending, (cases, 1)))

    rounds = max(min(limit, len(groups)), 0)
    picks, removed = np.full((cases, rounds), -1, np.intp), np.zeros((cases, rounds))
    for rank in range(rounds):
        pull = joint[:, :, variables + 1 :][:, groups]
        blocks = joint[:, groups[:, :, None], groups[:, None, :]]
        gains = (pull * _solve(blocks, pull)).sum(axis=(2, 3))
        worth = (gains / costs).round(DECIMALS) * allowed
        best, useful = worth.argmax(axis=1), worth.max(axis=1) > 0
        if not useful.any():
            break
        picks[useful, rank], removed[useful, rank] = best[useful], gains[useful, best[useful]]
        _condition(joint, np.where(useful[:, None], groups[best], -1))
    return picks, removed


def _condition(joint: Doubles, chosen: Indices) -> None:
    """In place, on each case's own [case, member] variables."""
    rows = joint[np.arange(len(joint))[:, None], chosen]
    columns = rows[:, :, : joint.shape[1]]
    block = np.take_along_axis(columns, chosen[:, None, :], axis=2)
    joint -= columns.mT @ _solve(block, rows)


def _solve(blocks: Doubles, right: Doubles) -> Doubles:
    size = blocks.shape[-1]
    if size == 1:
        return right / (blocks + _JITTER)
    return np.asarray(np.linalg.solve(blocks + _JITTER * np.eye(size), right), np.float64)
