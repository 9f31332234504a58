"""Whom to measure more often, and which vital signs to take again. Neither changes a risk."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sepsis_engine.assessment import Estimate
from sepsis_engine.clock import HOUR
from sepsis_engine.manifest import Manifest
from sepsis_engine.readings import Reading
from sepsis_engine.sufficiency import FRESH_HOURS, SIGNS
from sepsis_engine.uncertainty import DECIMALS, Uncertainty

LEAST_OF_USUAL = 0.5
"""A middling risk is at least this many times the usual one, and below the high tier."""
LEAST_EPISTEMIC = 0.08
"""It marks about a tenth of ICU hours. Of the model's uncertainties, this one did best on
validation data. `sepsis-cds evaluate` compares it with the others, and with chance."""

_STALE = 2 * HOUR
_LEAST_TOGETHER = 0.2
_LEAST_ALONE = 0.04
"""Shares of the band's variance."""


def is_middling(risk: ArrayLike, manifest: Manifest) -> NDArray[np.bool_]:
    rounded = np.round(np.asarray(risk), DECIMALS)
    return (rounded >= LEAST_OF_USUAL * manifest.usual_risk) & (rounded < manifest.tiers.high)


def measure_more(risk: ArrayLike, epistemic: ArrayLike, manifest: Manifest) -> NDArray[np.bool_]:
    unsure = np.round(np.asarray(epistemic), DECIMALS) >= LEAST_EPISTEMIC
    marked: NDArray[np.bool_] = is_middling(risk, manifest) & unsure
    return marked


def is_marked(estimate: Estimate, manifest: Manifest) -> bool:
    return bool(measure_more(estimate.risk, estimate.uncertainty.epistemic, manifest))


def signs_to_retake(
    uncertainty: Uncertainty, latest: Mapping[str, Reading], at: datetime, manifest: Manifest
) -> list[str]:
    """Keys of `SIGNS`, the most useful first. None unless their age is much of the uncertainty."""
    settled = {}
    for sign, variables in SIGNS.items():
        age = min((at - latest[name].time for name in variables if name in latest), default=None)
        if age is None or age >= _STALE:
            uncharted = age is None or age >= FRESH_HOURS * HOUR
            unseen = manifest.missing_signs.get(sign, 0) if uncharted else 0
            settled[sign] = round(uncertainty.removed_by(variables) + unseen, DECIMALS)
    variance = uncertainty.propagated + uncertainty.epistemic
    if sum(settled.values()) < _LEAST_TOGETHER * variance:
        return []
    useful = (sign for sign in settled if settled[sign] >= _LEAST_ALONE * variance)
    return sorted(useful, key=lambda sign: -settled[sign])
