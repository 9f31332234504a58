"""The ward list."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import Response
from sqlalchemy import Connection

from cds_hooks.episode import Snooze, active_snooze
from cds_hooks.interrupting import Hold, interruption
from sepsis_cds.config.app import Role
from sepsis_cds.dashboard.access import Viewing
from sepsis_cds.dashboard.charts import RiskAxis, TimeAxis, trend
from sepsis_cds.dashboard.formats import ListPage, PageNumber
from sepsis_cds.dashboard.pages import Pages
from sepsis_cds.dashboard.rounds import Rounds, rounds
from sepsis_cds.dashboard.status import Level, Shown, shown_as
from sepsis_cds.store import PatientState, leases, overview, patients, staff
from sepsis_cds.store.leases import CENSUS
from sepsis_cds.store.overview import RiskPoint
from sepsis_engine import HOUR
from sepsis_engine.manifest import Tiers
from sepsis_engine.medical_history import NO_HISTORY
from sepsis_engine.rules import Rules

_TREND = 24 * HOUR
_PLACE = {level: place for place, level in enumerate(Level)}


class _Listed(NamedTuple):
    patient: PatientState
    status: Shown


@dataclass(frozen=True)
class WardRow:
    patient: PatientState
    status: Shown
    trend: str
    """The SVG path data of the patient's risk over the last day."""
    high_line: float
    rounds: Rounds
    flags: list[str]
    organs: list[str]
    """`flags` holds the labels of the red flags, and `organs` those of the screen's criteria."""
    tiers: Tiers
    snooze: Snooze | None
    held: Hold | None


def ward(
    viewer: Viewing, unit: str = "", level: Level | None = None, page: PageNumber = 1
) -> Response:
    viewer.require(Role.WARD, "ward")
    pages = viewer.pages
    now, tiers = pages.clock(), pages.site.manifest.tiers
    # One scale for every row, so that two trends can be compared by eye.
    axis = RiskAxis(tiers.medium / 25, min(tiers.high * 20, 1))
    with pages.database.reading() as db:
        everyone = [patient for patient in patients.tracked(db) if viewer.covers(patient.unit)]
        in_unit = [_Listed(p, shown_as(viewer, p, now)) for p in everyone if unit in ("", p.unit)]
        chosen = sorted(
            (each for each in in_unit if level in (None, each.status.level)), key=_urgency
        )
        listed = ListPage.of(chosen, page)
        rows = _rows(db, listed.items, axis, pages)
        names = staff.names(
            db, {u for r in rows if r.patient.episode for u in r.patient.episode.people}
        )
        census = leases.last_success(db, CENSUS)

    keys = [row.patient.key for row in rows]
    viewer.record("ward", marks=keys, patients=keys)
    return viewer.render(
        "ward.html",
        rows=rows,
        names=names,
        levels=list(Level),
        counts=Counter(each.status.level for each in in_unit),
        units=sorted({p.unit for p in everyone if p.unit} | ({unit} - {""})),
        unit=unit,
        level=level,
        page=listed,
        own_tiers=len(pages.setup.hashes) > 1,
        census_lapsed=not census or now - census > pages.settings.polling.stale_after,
    )


def _urgency(listed: _Listed) -> tuple[int, float, str]:
    """Returns the sort key of the ward list: status, then risk, then name.

    A patient whose score is hidden is sorted by name alone, so the order does not give the score
    away.
    """
    patient, status = listed
    risk = status.score and status.score.result.risk
    return _PLACE[status.urgency], -(risk or 0), patient.profile.name if patient.profile else ""


def _rows(db: Connection, listed: Sequence[_Listed], y: RiskAxis, pages: Pages) -> list[WardRow]:
    now = pages.clock()
    keys = [each.patient.key for each in listed]
    history = overview.risks(db, keys, now - _TREND, now, hourly=True)
    vitals = rounds(db, keys, now)
    x = TimeAxis(now - _TREND, now)
    rows = []
    for patient, status in listed:
        points = [] if status.level is Level.UNSHOWN else history[patient.key]
        if score := status.score:
            points.append(RiskPoint.of(score))
        tiers, labels = pages.site.manifest.tiers, (list[str](), list[str]())
        if latest := patient.scores.latest:
            question, site = latest.result.question, pages.setup.site_of(latest)
            tiers = site.manifest.tiers_for(question, latest.inputs.age)
            points = [point for point in points if point.question == question]
            labels = _labels(patient, status, site.rules)
        seen = pages.setup.undismissed(patient)
        is_confirmed = bool(patient.warnings.confirmed_at(now))
        history_now = latest.inputs.history if latest else NO_HISTORY
        rows.append(
            WardRow(
                patient=patient,
                status=status,
                trend=trend(points, x, y),
                high_line=y(tiers.high),
                rounds=vitals[patient.key],
                flags=labels[0],
                organs=labels[1],
                tiers=tiers,
                snooze=active_snooze(patient.warnings.snoozes(now), seen, now) if seen else None,
                held=interruption(seen, history_now, is_confirmed).held if seen else None,
            )
        )
    return rows


def _labels(patient: PatientState, status: Shown, rules: Rules) -> tuple[list[str], list[str]]:
    """Returns the labels of a patient's red flags, and those of a positive screen's organ criteria.

    Organ labels are left out beside a red flag, but are kept beside a high risk so that the screen
    is not hidden.
    """
    latest, last = patient.scores.latest, patient.scores.last_warning
    assert latest
    if status.level is Level.FLAG:
        named = [rules.flags[key].label for key in latest.result.flags if key in rules.flags]
        return list(last.labels) if last and last.labels else named, []
    met = latest.result.screen if status.level in (Level.HIGH, Level.SCREEN) else ()
    return [], [organ.label for key, organ in rules.screen.organs.items() if key in met]
