"""A recorded stay's one row, under the sepsis table's first columns."""

from collections.abc import Iterator

from sepsis_engine.grid import WINDOW_HOURS
from sepsis_engine.mortality.model import MortalityModel, hour_of
from sepsis_engine.stays import Stay

COLUMNS = (
    *("stay", "hour", "risk", "low", "high", "tier", "labs", "orders"),
    *("epistemic", "aleatoric", "declined", "caution"),
)

_NUMBERS = ("risk", "low", "high", "epistemic", "aleatoric")
_SHORT_RECORD = "short_record"


def stay_rows(model: MortalityModel, *stays: Stay) -> Iterator[dict[str, str]]:
    return (_row(model, stay) for stay in stays)


def _row(model: MortalityModel, stay: Stay) -> dict[str, str]:
    """`labs` and `orders` stay empty, since this outcome recommends nothing."""
    hour = hour_of(stay)
    said = model.assess(stay.case(hour))
    row = dict.fromkeys(COLUMNS, "") | {"stay": stay.id, "hour": str(hour), "tier": said.tier.value}
    if said.why_unknown:
        return row | {"declined": said.why_unknown}
    numbers = {name: f"{getattr(said, name):.7f}" for name in _NUMBERS}
    short = _SHORT_RECORD if stay.hours < WINDOW_HOURS else ""
    return row | numbers | {"caution": said.caution or short}
