"""This module fits the imputer and its errors' correlations on all stays, labelled or not."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sepsis_engine.grid import BEDSIDE, WINDOW_HOURS, Windows, batches, lacking
from sepsis_engine.progress import Progress
from sepsis_engine.scales import Scales
from sepsis_engine.stays import Stay
from sepsis_engine.training.augmenting import as_charted_elsewhere
from sepsis_engine.training.imputer import Imputer
from sepsis_engine.training.optimising import minimise
from sepsis_engine.training.recipe import Recipe

_BATCH = 128
_HELD_OUT_EVERY = 5
_PRIOR_PAIRS = 30
"""A correlation seen in this many pairs is shrunk by half."""
_LEAST_EIGENVALUE = 0.02


def fit_imputer(
    imputer: Imputer,
    stays: Sequence[Stay],
    scales: Scales,
    rare: Collection[str],
    recipe: Recipe,
    random: np.random.Generator,
    progress: Progress,
) -> NDArray[np.float64]:
    """Fit the imputer in place, and return the correlations of its errors on held-out stays.

    Nothing is learned of the `rare` variables, so each is guessed from its own last values alone.
    """
    unlearned = [scales.names.index(name) for name in rare]
    imputer.isolate(unlearned)
    held_out = stays[::_HELD_OUT_EVERY]
    moments = _covering([stay for i, stay in enumerate(stays) if i % _HELD_OUT_EVERY])
    windows = lacking(Windows.of([stay.case(hour) for stay, hour in moments]), rare)

    # Windows with rare variables are drawn more often, and rare variables weigh more.
    counts = (~np.isnan(windows.values)).sum(axis=1)[:, scales.columns]
    rarity = ((counts > 0) / (counts > 0).sum(axis=0).clip(1)).max(axis=1) ** 0.4 + 1e-9
    chances = rarity / rarity.sum()
    usual = chances @ counts + 1e-3
    weights = torch.tensor(usual**-0.7 / (usual**0.3).sum(), dtype=torch.float32)

    def loss() -> Tensor:
        whole = windows[random.choice(len(windows), _BATCH, p=chances)]
        return (_losses(imputer, scales, whole, _partly_hidden(whole, random)) @ weights).mean()

    steps = recipe.imputer_steps
    minimise(imputer, loss, progress(range(steps), "Imputer"), steps, recipe.imputer_rate, 0.01)
    imputer.isolate(unlearned)
    errors = residuals(imputer, scales, held_out)
    errors[:, unlearned] = np.nan
    return correlation_of(errors)


def tensors(scales: Scales, windows: Windows) -> tuple[Tensor, Tensor]:
    z, mask = scales.standardise(windows.values)
    return torch.from_numpy(z), torch.from_numpy(mask)


def _covering(stays: Sequence[Stay]) -> list[tuple[Stay, int]]:
    """Choose the ends of windows that together hold each hour of each stay once."""
    return [(stay, hour) for stay in stays for hour in range(stay.hours - 1, -1, -WINDOW_HOURS)]


def _partly_hidden(windows: Windows, random: np.random.Generator) -> Windows:
    """Hide some values, so that the imputer learns to guess them from the rest of their hour."""
    hidden = random.random(windows.values.shape, np.float32) < np.where(BEDSIDE, 0.08, 0.15)
    elsewhere = np.isnan(as_charted_elsewhere(windows, random).values)
    return windows.without(hidden | (elsewhere & (random.random((len(windows), 1, 1)) < 0.4)))


def _losses(imputer: Imputer, scales: Scales, whole: Windows, shown: Windows) -> Tensor:
    """Return the negative log likelihood of the values really measured, as [case, variable]."""
    truth, recorded = tensors(scales, whole)
    z, mask = tensors(scales, shown)
    track = imputer(z, mask)
    sigma = imputer.sigma(track, mask)
    ahead = 0.5 * ((truth - track.expected) / sigma) ** 2 + sigma.log()
    within = 0.5 * ((truth - track.completed) / sigma.detach()) ** 2
    losses: Tensor = ((ahead + within) * recorded).sum(dim=1)
    return losses


@torch.no_grad()
def residuals(imputer: Imputer, scales: Scales, stays: Sequence[Stay]) -> NDArray[np.float32]:
    """Return the errors in units of σ, as [hour, variable], with NaN where nothing was measured."""
    found = []
    for windows in batches(_covering(stays)):
        z, mask = tensors(scales, windows)
        track = imputer(z, mask)
        errors = (z - track.expected) / imputer.sigma(track, mask)
        found.append(errors.where(mask > 0, torch.nan).flatten(0, 1).numpy())
    return np.concatenate(found)


def correlation_of(errors: NDArray[np.float32]) -> NDArray[np.float64]:
    """Estimate the correlation matrix of these errors.

    Each pair uses the hours in which both variables were measured. The estimates are then shrunk
    towards zero, and the matrix is made positive definite.
    """
    seen = (~np.isnan(errors)).astype(np.float64)
    filled = np.nan_to_num(errors).clip(-4, 4).astype(np.float64)
    pairs, squares = seen.T @ seen, (filled**2).T @ seen
    matrix = filled.T @ filled / np.sqrt(squares * squares.T + 1e-9)
    matrix *= pairs / (pairs + _PRIOR_PAIRS)
    np.fill_diagonal(matrix, 1)
    return positive_definite(matrix)


def positive_definite(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a positive definite correlation matrix that is near to this one."""
    values, vectors = np.linalg.eigh(matrix)
    matrix = (vectors * values.clip(_LEAST_EIGENVALUE)) @ vectors.T
    spread = np.sqrt(matrix.diagonal())
    correlation: NDArray[np.float64] = (matrix + matrix.T) / 2 / np.outer(spread, spread)
    return correlation
