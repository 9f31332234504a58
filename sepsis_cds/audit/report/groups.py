"""How often stays were warned of, by age and by sex."""

import math
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass

from engine.doubt import Z95
from engine.sufficiency import ADULT_AGE
from sepsis_cds.audit.report.monitoring import Stay

_AGE_CUTS = (45, 65, 80)
_AGES = ("18 to 44", "45 to 64", "65 to 79", "80 and over")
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


def groups(stays: Collection[Stay]) -> list[Group]:
    members: dict[str, list[Stay]] = {n: [] for n in (*_AGES, *_SEXES.values(), _NO_SEX)}
    for stay in stays:
        if stay.age is not None and stay.age >= ADULT_AGE:
            members[_AGES[bisect_right(_AGE_CUTS, stay.age)]].append(stay)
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
