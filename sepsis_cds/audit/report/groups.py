"""How often stays were warned of, by age and by sex."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from sepsis_cds.audit.report.monitoring import MonitoredStay
from sepsis_engine.sufficiency import AGE_BANDS, age_band
from sepsis_engine.uncertainty import Z95

_SEXES = {"female": "Female", "male": "Male"}
_NO_SEX = "Sex other or unknown"


@dataclass(frozen=True)
class Group:
    name: str
    stays: int
    high: int
    flagged: int
    warned: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share that reached the high tier."""
        pad = Z95**2
        centre = (self.high + pad / 2) / (self.stays + pad)
        spread = self.high * (self.stays - self.high) / self.stays + pad / 4
        reach = Z95 * math.sqrt(spread) / (self.stays + pad)
        return max(centre - reach, 0), min(centre + reach, 1)


def groups(stays: Collection[MonitoredStay]) -> list[Group]:
    members: dict[str, list[MonitoredStay]] = {
        n: [] for n in (*AGE_BANDS, *_SEXES.values(), _NO_SEX)
    }
    for stay in stays:
        if band := age_band(stay.age):
            members[band].append(stay)
            members[_SEXES.get(stay.sex or "", _NO_SEX)].append(stay)
    return [
        Group(
            name,
            len(theirs),
            sum(stay.high for stay in theirs),
            sum(stay.flagged for stay in theirs),
            sum(stay.warned for stay in theirs),
        )
        for name, theirs in members.items()
        if theirs
    ]
