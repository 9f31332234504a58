"""Works out how old each patient's vital signs are."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.wording import SIGN_NAMES
from sepsis_cds.store import overview
from sepsis_engine import HOUR

_OLD = 4 * HOUR
_LOOKS_BACK = 72 * HOUR


@dataclass(frozen=True)
class Rounds:
    last: datetime | None
    """When any vital sign was last taken."""
    is_old: bool
    behind: dict[str, datetime | None]
    """The time of each vital sign that is missing, or is old and was not in the latest set."""


def rounds(db: Connection, keys: Collection[int], now: datetime) -> dict[int, Rounds]:
    taken = overview.last_vitals(db, keys, now - _LOOKS_BACK, now)
    found = {}
    for key, signs in taken.items():
        last = max(filter(None, signs.values()), default=None)
        behind = {
            SIGN_NAMES[sign]: at
            for sign, at in signs.items()
            if last and (at is None or (now - at > _OLD and last - at > HOUR))
        }
        found[key] = Rounds(last, not last or now - last > _OLD, behind)
    return found
