"""Scoring a recorded stay for mortality, as one row with the sepsis table's first columns."""

from collections.abc import Iterator
from typing import NamedTuple

from sepsis_engine.assessment import Tier
from sepsis_engine.grid import WINDOW_HOURS
from sepsis_engine.mortality.model import MortalityModel, hour_of
from sepsis_engine.stays import Stay

_SHORT_RECORD = "short_record"


class MortalityScore(NamedTuple):
    """One stay's row in the output of `sepsis-cds score --outcome mortality`.

    `labs` and `orders` stay empty, since this outcome recommends nothing.
    """

    stay: str
    hour: int
    risk: float | None
    low: float | None
    high: float | None
    tier: Tier
    labs: tuple[str, ...]
    orders: tuple[str, ...]
    epistemic: float | None
    aleatoric: float | None
    declined: str | None
    caution: str | None


def stay_rows(model: MortalityModel, *stays: Stay) -> Iterator[MortalityScore]:
    for stay in stays:
        hour = hour_of(stay)
        said = model.assess(stay.case(hour))
        short = _SHORT_RECORD if stay.hours < WINDOW_HOURS else None
        yield MortalityScore(
            *(stay.id, hour, said.risk, said.low, said.high, said.tier, (), ()),
            *(said.epistemic, said.aleatoric, said.why_unknown),
            caution=None if said.why_unknown else said.caution or short,
        )
