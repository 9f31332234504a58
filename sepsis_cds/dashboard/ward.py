"""The ward list."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from fastapi import Response
from sqlalchemy import Connection

from engine.clock import HOUR
from sepsis_cds.dashboard import queries
from sepsis_cds.dashboard.access import Visit, Visiting
from sepsis_cds.dashboard.charts import RiskAxis, RiskPoint, TimeAxis, trend
from sepsis_cds.dashboard.config import Role
from sepsis_cds.dashboard.paging import Page, PageNumber
from sepsis_cds.dashboard.status import Level, Status, status_of
from sepsis_cds.monitor.admissions import CENSUS
from sepsis_cds.store import patients
from sepsis_cds.store.patients import PatientState

_TREND = 24 * HOUR
_PLACE = {level: place for place, level in enumerate(Level)}


class _Listed(NamedTuple):
    patient: PatientState
    status: Status


@dataclass(frozen=True)
class WardRow:
    patient: PatientState
    status: Status
    trend: str
    """SVG path data."""
    last_vitals: datetime | None


def ward(
    visit: Visiting,
    unit: str = "",
    level: Level | None = None,
    page: PageNumber = 1,
) -> Response:
    visit.require(Role.WARD, "ward")
    service = visit.service
    now, tiers = service.clock(), service.model.manifest.tiers
    # One scale for every row, so that two trends can be compared by eye.
    axis = RiskAxis(tiers.medium / 25, min(tiers.high * 20, 1))
    with service.database.reading() as db:
        everyone, latest = patients.tracked(db), queries.latest_assessments(db)
        in_unit = [
            _Listed(p, status_of(visit, p, latest.get(p.key), now))
            for p in everyone
            if unit in ("", p.unit)
        ]
        chosen = sorted((each for each in in_unit if level in _levels(each.status)), key=_urgency)
        listed = Page.of(chosen, page)
        rows = _rows(db, listed.items, axis, now)
        census = queries.duty(db, CENSUS)

    keys = [row.patient.key for row in rows]
    visit.record("ward", marks=keys, patients=keys)
    return visit.render(
        "ward.html",
        rows=rows,
        levels=list(Level),
        counts=Counter(level for each in in_unit for level in _levels(each.status)),
        units=sorted({p.unit for p in everyone if p.unit} | ({unit} - {""})),
        unit=unit,
        level=level,
        page=listed,
        high_line=axis(tiers.high),
        census_lapsed=_lapsed(visit, census.succeeded if census else None, now),
    )


def _levels(status: Status) -> set[Level | None]:
    """The filters that list a patient. A warning can stand though monitoring has lapsed."""
    lapsed = status.why and status.level is not Level.UNSHOWN
    return {None, status.level, Level.UNMONITORED if lapsed else None}


def _urgency(listed: _Listed) -> tuple[int, float, str]:
    """Where scores are not shown, the order must not give them away."""
    patient, status = listed
    level = status.last_warning[0] if status.last_warning else status.level
    risk = status.score and status.score.risk
    return _PLACE[level], -(risk or 0), patient.profile.name if patient.profile else ""


def _rows(db: Connection, listed: Sequence[_Listed], y: RiskAxis, now: datetime) -> list[WardRow]:
    keys = [each.patient.key for each in listed]
    history = queries.risks(db, keys, now - _TREND, hourly=True)
    vitals = queries.last_vitals(db, keys, now)
    x = TimeAxis(now - _TREND, now)
    rows = []
    for patient, status in listed:
        points = [] if status.level is Level.UNSHOWN else history[patient.key]
        if score := status.score:
            points.append(RiskPoint(score.at, score.model, score.risk, score.low, score.high))
        rows.append(WardRow(patient, status, trend(points, x, y), vitals[patient.key]))
    return rows


def _lapsed(visit: Visit, succeeded: datetime | None, now: datetime) -> bool:
    return succeeded is None or now - succeeded > visit.service.settings.polling.stale_after
