"""All the figures of one report."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection, func, select

from engine.errors import InputError
from engine.manifest import Manifest
from engine.sufficiency import ADULT_AGE
from sepsis_cds.audit import trail, wording
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.report.alerts import Alerts, alerts, monday
from sepsis_cds.audit.report.drift import Drift, drift
from sepsis_cds.audit.report.groups import Group, groups
from sepsis_cds.audit.report.monitoring import Monitoring, monitoring
from sepsis_cds.audit.trail import column

_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Figures:
    since: datetime
    until: datetime
    zone: tzinfo
    weeks: list[date]
    manifest: Manifest
    """Of the model that was in use at the end."""
    monitoring: Monitoring
    alerts: Alerts
    groups: list[Group]
    drift: list[Drift]

    @property
    def units(self) -> list[str]:
        """Those with the most alerts first."""
        named = self.monitoring.hours.keys() | self.alerts.by_unit.keys()
        return sorted(named, key=lambda unit: (-self.alerts.by_unit[unit]["alerts"], unit))

    @property
    def hours(self) -> dict[str, float]:
        """By state, the largest first."""
        by_unit = self.monitoring.hours.values()
        states = {state for hours in by_unit for state in hours}
        totals = {state: sum(hours.get(state, 0) for hours in by_unit) for state in states}
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    @property
    def cards(self) -> Counter[str]:
        return sum(self.alerts.by_unit.values(), Counter())

    @property
    def responses(self) -> Counter[str]:
        return sum(self.alerts.responses.values(), Counter())


def figures(
    db: Connection, since: datetime | None, until: datetime | None, zone: tzinfo
) -> Figures:
    """The period is cut to what the trail covers."""
    pruned = trail.last_pruning(db)
    whole = column.seq > (pruned.facts["through"] if pruned else 0)
    first = db.scalar(select(func.min(column.at)).where(whole))
    if first is None:
        raise InputError("the trail is empty; name the database that the service writes to")
    last = trail.end(db)
    since, until = max(since or first, first), min(until or last + _TICK, last + _TICK)
    change = trail.newest(db, trail.general(Event.CHANGE), column.at < until)
    if until <= since or change is None:
        span = f"{wording.when(first, zone)} to {wording.when(last, zone)}"
        raise InputError(f"nothing was recorded in that period; the trail runs from {span}")

    manifest = trail.manifest(db, change.facts["model"])
    orders = trail.config(db, change.facts["config"])["catalogue"]["orders"]
    watched = monitoring(db, since, until)
    adults = {key for (key, _), stay in watched.stays.items() if (stay.age or 0) >= ADULT_AGE}
    start, end = monday(since, zone), monday(until - _TICK, zone)
    return Figures(
        since=since,
        until=until,
        zone=zone,
        weeks=[start + timedelta(days=days) for days in range(0, (end - start).days + 1, 7)],
        manifest=manifest,
        monitoring=watched,
        alerts=alerts(db, since, until, zone, orders),
        groups=groups(watched.stays.values()),
        drift=drift(db, manifest, adults, since, until),
    )
