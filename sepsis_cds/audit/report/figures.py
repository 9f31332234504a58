"""Gathers all the figures of one audit report."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection

from cds_hooks.catalogue import Catalogue
from sepsis_cds.audit import wording
from sepsis_cds.audit.report.alerts import AlertCounts, alerts, monday
from sepsis_cds.audit.report.drift import Drift, drift
from sepsis_cds.audit.report.episodes import Episodes, episodes
from sepsis_cds.audit.report.monitoring import MonitoredStay, Monitoring, monitoring
from sepsis_cds.audit.upkeep import longest_pause
from sepsis_cds.review.trend import Side, before_and_after
from sepsis_cds.store import artefacts, audit_records, cases, leases
from sepsis_cds.store.audit_records import after
from sepsis_cds.store.columns import MICROSECOND
from sepsis_cds.trail import records
from sepsis_engine import InputError
from sepsis_engine.evaluation.metrics import share_interval
from sepsis_engine.manifest import Manifest
from sepsis_engine.sufficiency import ADULT_AGE, AGE_BANDS, age_band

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
        """Returns the 95% interval for the share of stays that reached the high tier."""
        return share_interval(self.high, self.stays) or (0, 1)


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


@dataclass(frozen=True)
class Figures:
    since: datetime
    until: datetime
    zone: tzinfo
    weeks: list[date]
    manifest: Manifest
    """The manifest of the model that was in use at the end of the period."""
    monitoring: Monitoring
    alerts: AlertCounts
    episodes: Episodes
    groups: list[Group]
    drift: list[Drift]
    going_live: dict[str, tuple[Side, Side]]
    down_since: datetime | None
    """The monitor's last heartbeat, set only if the monitor is down when the report is made."""

    @property
    def units(self) -> list[str]:
        """Returns the names of the units, starting with the one that had the most alerts."""
        named = self.monitoring.hours.keys() | self.alerts.by_unit.keys()
        return sorted(named, key=lambda unit: (-self.alerts.by_unit[unit]["alerts"], unit))

    @property
    def hours(self) -> dict[str, float]:
        """Returns the patient-hours in each coverage state over all units, largest first."""
        by_unit = self.monitoring.hours.values()
        states = {state for hours in by_unit for state in hours}
        totals = {state: sum(hours.get(state, 0) for hours in by_unit) for state in states}
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    @property
    def totals(self) -> Counter[str]:
        return sum(self.alerts.by_unit.values(), Counter())

    @property
    def responses(self) -> Counter[str]:
        return sum(self.alerts.responses.values(), Counter())


def figures(
    db: Connection,
    since: datetime | None,
    until: datetime | None,
    zone: tzinfo,
    now: datetime | None = None,
) -> Figures:
    """Computes the report's figures for a period.

    Without `until`, the period ends at the service's last sign of life. With it, any time after
    that sign and before `now` counts as downtime. Pass no `now` for a copy of a database, since the
    service may have run on after the copy was made.
    """
    first = audit_records.start(db, after(records.pruned_through(db)))
    if first is None:
        raise InputError("the trail is empty; name the database that the service writes to")
    beat = leases.last_success(db, leases.HEARTBEAT)
    last = max(audit_records.last_by_the_service(db), beat or first) + MICROSECOND
    now = max(now or last, last)
    since = max(since or first, first)
    until = min(until or (last if since < last else now), now)
    config = records.config_before(db, until)
    if until <= since or config is None:
        span = f"{wording.when(first, zone)} to {wording.when(last, zone)}"
        raise InputError(f"nothing was recorded in that period; the trail runs from {span}")
    pause = longest_pause(timedelta(minutes=config["settings"]["polling"]["interval_minutes"]))
    down_since = beat if beat and now - beat > pause else None

    manifest = artefacts.load_manifest(db, config["model"])
    watched = monitoring(db, since, until, down_since)
    adults = {key for (key, _), stay in watched.stays.items() if (stay.age or 0) >= ADULT_AGE}
    catalogue = Catalogue.model_validate(config["catalogue"])
    start, end = monday(since, zone), monday(until - MICROSECOND, zone)
    return Figures(
        since=since,
        until=until,
        zone=zone,
        weeks=[start + timedelta(days=days) for days in range(0, (end - start).days + 1, 7)],
        manifest=manifest,
        monitoring=watched,
        alerts=alerts(db, since, until, zone, catalogue, watched.paged),
        episodes=episodes(db, since, until, zone, down_since or last),
        groups=groups(watched.stays.values()),
        drift=drift(db, manifest, adults, since, until),
        going_live=before_and_after(cases.between(db, since, until)),
        down_since=down_since,
    )
