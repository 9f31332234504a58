"""Which vital signs to take again, because their age widens the band."""

from collections.abc import Mapping
from datetime import datetime

from sepsis_engine.clock import HOUR
from sepsis_engine.manifest import Manifest
from sepsis_engine.readings import Reading
from sepsis_engine.sufficiency import FRESH_HOURS, SIGNS
from sepsis_engine.uncertainty import DECIMALS, Uncertainty

_STALE = 2 * HOUR
_LEAST_TOGETHER = 0.2
_LEAST_ALONE = 0.04
"""The least share of the band's variance that retaking one sign must remove.

`_LEAST_TOGETHER` is the least share for all the stale signs together.
"""


def signs_to_retake(
    uncertainty: Uncertainty, latest: Mapping[str, Reading], at: datetime, manifest: Manifest
) -> list[str]:
    """Returns the keys in `SIGNS` of the vital signs worth taking again, the most useful first.

    The list is empty unless their age causes much of the uncertainty.
    """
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
