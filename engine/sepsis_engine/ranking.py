"""Greedy choice of what to measure next, for a batch of cases at once.

Measuring the set S removes (Σg)ₛᵀ Σₛₛ⁻¹ (Σg)ₛ of the variance gᵀΣg. After each choice, Σ and Σg
are conditioned on it, so that the next choice gets no credit for the same information.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Indices
from sepsis_engine.uncertainty import DECIMALS

_JITTER = 1e-10
"""A tiny variance that keeps Σₛₛ invertible where a variable is already known and has none."""


def members_of(groups: Sequence[Collection[object]], names: Sequence[object]) -> Indices:
    """Returns [group, member]: each group's members as indices into `names`, padded with -1."""
    found = [[i for i, name in enumerate(names) if name in group] for group in groups]
    width = max([1, *map(len, found)])
    padded = [members + [-1] * (width - len(members)) for members in found]
    return np.array(padded, np.intp).reshape(len(groups), width)


def removed_by_each(covariance: Doubles, gradients: Doubles, groups: Indices) -> Doubles:
    """Returns [case, group]: the variance that measuring each group would remove by itself."""
    pull, sizes = _pull(covariance, gradients), (groups >= 0).sum(axis=1)
    removed = np.zeros((len(pull), len(groups)))
    # Groups are solved size by size. Most orders are of one or two tests, and would otherwise be
    # solved at the size of the largest panel.
    for size in set(sizes.tolist()) - {0}:
        removed[:, sizes == size] = _gains(covariance, pull, groups[sizes == size, :size])
    return removed


def greedy(
    covariance: Doubles,
    gradients: Doubles,
    groups: Indices,
    costs: Sequence[float],
    limit: int,
) -> tuple[Indices, Doubles]:
    """Chooses up to `limit` groups for each case, each time the one that removes most per cost.

    Returns two [case, rank] arrays: the groups chosen, which are -1 once none removes any variance,
    and the variance that each removes. Ties go to the earlier group.
    """
    cases, joint = len(covariance), _joint(covariance, gradients)

    rounds = max(min(limit, len(groups)), 0)
    picks, removed = np.full((cases, rounds), -1, np.intp), np.zeros((cases, rounds))
    for rank in range(rounds):
        gains = _gains(joint, joint[:, :, joint.shape[1] :], groups)
        worth = (gains / costs).round(DECIMALS)
        best, useful = worth.argmax(axis=1), worth.max(axis=1) > 0
        if not useful.any():
            break
        picks[useful, rank], removed[useful, rank] = best[useful], gains[useful, best[useful]]
        if rank + 1 < rounds:
            _condition(joint, np.where(useful[:, None], groups[best], -1))
    return picks, removed


def greedy_singly(
    covariance: Doubles, gradients: Doubles, allowed: NDArray[np.bool_], limit: int
) -> Indices:
    """Returns what `greedy` picks among single variables of equal cost, ten times as fast.

    It is a pivoted Cholesky factorisation, which never has to update all of Σ.
    """
    cases, members, _ = gradients.shape
    allowed = np.atleast_2d(allowed)
    each, columns = np.arange(cases), np.flatnonzero(allowed.any(axis=0))
    allowed = allowed.T[columns]
    # With the cases on the last axis, each step works on long, contiguous rows.
    pull = _pull(covariance, gradients).T[:, columns].copy()
    variance = covariance.diagonal(axis1=1, axis2=2).T[columns] + _JITTER
    rounds = min(limit, len(columns))
    factors, scratch = np.empty((rounds, len(columns), cases)), np.empty_like(pull)
    picks = np.full((cases, limit), -1, np.intp)
    for rank in range(rounds):
        worth = (np.einsum("mvc,mvc->vc", pull, pull) / variance).round(DECIMALS) * allowed
        best = worth.argmax(axis=0)
        cells, chosen = best * cases + each, columns[best]
        useful = worth.take(cells) > 0
        if not useful.any():
            break
        picks[:, rank] = np.where(useful, chosen, -1)
        weight = useful / np.sqrt(variance.take(cells))
        earlier = factors.reshape(rounds, -1)[:rank].take(cells, axis=1)
        explained = np.einsum("rc,rvc->vc", earlier, factors[:rank])
        factors[rank] = factor = (covariance[each, chosen].T[columns] - explained) * weight
        pulled = pull.reshape(members, -1).take(cells, axis=1) * weight
        pull -= np.einsum("mc,vc->mvc", pulled, factor, out=scratch)
        variance -= factor**2
    return picks


def _joint(covariance: Doubles, gradients: Doubles) -> Doubles:
    """Returns each case's Σ and Σg side by side in one matrix, to be conditioned together.

    The padding index, -1, lands on an extra variable that has no variance.
    """
    cases, members, variables = gradients.shape
    joint = np.zeros((cases, variables + 1, variables + 1 + members))
    joint[:, :variables, :variables] = covariance
    joint[:, :variables, variables + 1 :] = _pull(covariance, gradients)
    return joint


def _pull(covariance: Doubles, gradients: Doubles) -> Doubles:
    """Returns Σg as [case, variable, member], scaled so that a sum of squares is a mean."""
    pull: Doubles = (gradients / np.sqrt(gradients.shape[1])) @ covariance
    return pull.mT


def _gains(covariance: Doubles, pull: Doubles, groups: Indices) -> Doubles:
    own, blocks = pull[:, groups], covariance[:, groups[:, :, None], groups[:, None, :]]
    gains: Doubles = np.einsum("cgvm,cgvm->cg", own, _solve(blocks, own))
    return gains


def _condition(joint: Doubles, chosen: Indices) -> None:
    """Conditions `joint` in place on the variables in `chosen`, which is [case, member]."""
    rows = joint[np.arange(len(joint))[:, None], chosen]
    columns = rows[:, :, : joint.shape[1]]
    block = np.take_along_axis(columns, chosen[:, None, :], axis=2)
    joint -= columns.mT @ _solve(block, rows)


def _solve(blocks: Doubles, right: Doubles) -> Doubles:
    if blocks.shape[-1] == 1:
        return right / (blocks + _JITTER)
    solved = np.linalg.solve(blocks + _JITTER * np.eye(blocks.shape[-1]), right)
    return solved.astype(np.float64, copy=False)
