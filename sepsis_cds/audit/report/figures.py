"""All the figures of one report."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection

from sepsis_cds.audit import wording
from sepsis_cds.audit.report.alerts import CardCounts, alerts, monday
from sepsis_cds.audit.report.drift import Drift, drift
from sepsis_cds.audit.report.groups import Group, groups
from sepsis_cds.audit.report.monitoring import Monitoring, monitoring
from sepsis_cds.store import artefacts, audit_records
from sepsis_cds.store.audit_records import after
from sepsis_cds.store.columns import MICROSECOND
from sepsis_cds.trail import records
from sepsis_engine.errors import InputError
from sepsis_engine.manifest import Manifest
from sepsis_engine.sufficiency import ADULT_AGE


@dataclass(frozen=True)
class Figures:
    since: datetime
    until: datetime
    zone: tzinfo
    weeks: list[date]
    manifest: Manifest
    """Of the model that was in use at the end."""
    monitoring: Monitoring
    alerts: CardCounts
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
    first = audit_records.start(db, after(records.pruned_through(db)))
    if first is None:
        raise InputError("the trail is empty; name the database that the service writes to")
    last = audit_records.end(db)
    since, until = max(since or first, first), min(until or last + MICROSECOND, last + MICROSECOND)
    config = records.config_before(db, until)
    if until <= since or config is None:
        span = f"{wording.when(first, zone)} to {wording.when(last, zone)}"
        raise InputError(f"nothing was recorded in that period; the trail runs from {span}")

    manifest = artefacts.load_manifest(db, config["model"])
    orders = config["catalogue"]["orders"]
    watched = monitoring(db, since, until)
    adults = {key for (key, _), stay in watched.stays.items() if (stay.age or 0) >= ADULT_AGE}
    start, end = monday(since, zone), monday(until - MICROSECOND, zone)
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
