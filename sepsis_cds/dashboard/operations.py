"""The operations page: is data arriving, and is it understood? It names no patient."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from fastapi import Response

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError
from sepsis_cds.config.app import Role
from sepsis_cds.config.settings import Settings, is_among
from sepsis_cds.dashboard.access import Viewing
from sepsis_cds.ingest.feed_faults import STREAMS, UNUSED, feed_faults
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.state.overview import unsent
from sepsis_cds.state.reads import gap_at
from sepsis_cds.store import PatientState, inbox, leases, overview, patients, refusals, replicas
from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.leases import CENSUS, HEARTBEAT
from sepsis_engine import HOUR, READABLE, VARIABLES
from sepsis_engine.assessment import Tier

_COVERAGE_SPAN = 24 * HOUR
_SAMPLE = 200
"""Coverage is measured on at most this many patients, since each costs a day of values."""
_REFUSAL_SPAN = timedelta(days=7)
_MOST_REFUSALS = 30
_FEED_SPAN = timedelta(days=2)
_STOPPED = timedelta(minutes=3)


@dataclass(frozen=True)
class UnitHealth:
    name: str | None
    mode: Mode
    patients: int
    read: int
    """The number of patients whose last poll was recent and complete."""
    on_time: int
    scored: int
    oldest_poll: datetime | None
    """The least recent of the patients' last polls, or None if one has never been polled."""


def operations(viewer: Viewing) -> Response:
    viewer.require(Role.OPERATIONS, "operations")
    pages = viewer.pages
    settings, now = pages.settings, pages.clock()
    with pages.database.reading() as db:
        everyone = patients.tracked(db)
        watched = [p for p in everyone if viewer.pages.mode_of(p.unit) is not Mode.OFF]
        sample = watched[:: len(watched) // _SAMPLE + 1]
        measured = overview.measured(db, [p.key for p in sample], now - _COVERAGE_SPAN)
        refused = refusals.since(db, now - _REFUSAL_SPAN)
        census, census_error = leases.last_success(db, CENSUS), leases.errors(db).get(CENSUS)
        disagree, beat = replicas.disagree(db, now), leases.last_success(db, HEARTBEAT)
        feed = FeedHealth.read(db, settings.feed, now)
        unused = inbox.tallies(db, UNUSED, now - _FEED_SPAN) if feed else []
    by_unit = defaultdict(list)
    for patient in sorted(watched, key=lambda patient: patient.unit or ""):
        by_unit[patient.unit].append(patient)
    errors = Counter(p.reads.error for p in watched if p.reads.error)
    faults = [
        (f"Polls of {_patients(count)}", *_fault(kind)) for kind, count in errors.most_common()
    ]
    sweeps = Counter(
        p.reads.sweep_error for p in watched if p.reads.sweep_error and not p.reads.error
    )
    faults += ((f"Sweeps of {_patients(n)}", *_fault(kind)) for kind, n in sweeps.most_common())
    if ahead := sum(bool(p.reads.future_until and now < p.reads.future_until) for p in watched):
        remedy = "Check this host's clock, the EHR's and its devices', and ehr.zone."
        faults.append((_patients(ahead), "results are dated in the future", remedy))
    if census_error:
        faults.insert(0, ("Census", *_fault(census_error)))
    if disagree:
        remedy = (
            "Unless a restart is under way, stop the stray one. Its log says replicas_disagree."
        )
        faults.insert(0, ("The replicas", "they run with different settings", remedy))
    if beat is None or now - beat > _STOPPED:
        remedy = "Nobody is being polled, scored or paged. Start `serve` with its monitor role."
        faults.insert(0, ("The monitor", "it has stopped" if beat else "it has never run", remedy))

    faults += (*_placing_faults(settings, everyone), *_withheld(watched))
    faults += islice(feed_faults(feed, unused), _MOST_REFUSALS) if feed else ()
    unread = Counter(name for patient in watched for name in patient.unreadable_at(now))
    faults += (
        (
            f"{READABLE[name].label} of {_patients(count)}",
            "the newest result could not be read",
            "See Refused values, below.",
        )
        for name, count in unread.most_common()
    )

    viewer.record("operations")
    return viewer.render(
        "operations.html",
        units=[_health(unit, each, settings, now) for unit, each in by_unit.items()],
        census=census,
        feed=feed,
        poll_every=settings.polling.interval + settings.poll_slack * bool(feed and feed.is_healthy),
        streams=STREAMS,
        stale_after=settings.stale_after,
        faults=faults,
        waiting=unsent(everyone),
        coverage=[
            (variable, measured.get(name, 0) / (len(sample) or 1))
            for name, variable in READABLE.items()
            if name in VARIABLES or name in measured
        ],
        sampled=len(sample) if len(sample) < len(watched) else None,
        unmapped=[each for each in refused if each[0].reason == "unmapped_code"],
        refused=[each for each in refused if each[0].reason != "unmapped_code"],
        most=_MOST_REFUSALS,
        active=pages.runner.setup.active,
    )


def _placing_faults(
    settings: Settings, everyone: list[PatientState]
) -> Iterator[tuple[str, str, str]]:
    units = Counter(patient.unit for patient in everyone if patient.encounter)
    if unplaced := units[None]:
        remedy = f"They get the site's mode, {settings.mode}. Let the client read Location."
        yield _patients(unplaced), "no unit is known", remedy
    for name in settings.named_units:
        if not any(is_among(unit, [name]) for unit in units):
            remedy = "Unless it is empty, compare its name in the settings with those below."
            yield name, "no patient is on this unit", remedy


def _withheld(watched: list[PatientState]) -> Iterator[tuple[str, str, str]]:
    read = [patient.care for patient in watched if patient.reads.swept and not patient.reads.error]
    for what, resource, count in (
        ("Lab orders", "ServiceRequest", sum(care.lab_orders is None for care in read)),
        ("Medications", "MedicationRequest", sum(care.antimicrobials is None for care in read)),
    ):
        if count:
            remedy = f"Cards and the bundle call them unknown. Let the client search {resource}."
            yield f"{what} of {_patients(count)}", "the EHR withholds them", remedy


def _patients(count: int) -> str:
    return f"{count:,} patient{'s' * (count > 1)}"


def _health(
    name: str | None,
    members: list[PatientState],
    settings: Settings,
    now: datetime,
) -> UnitHealth:
    read = [p for p in members if gap_at(p.reads, now, now, settings) is None]
    made = (p.scores.latest for p in read if p.scores.latest)
    on_time = [each.result for each in made if now - each.inputs.at <= OVERDUE]
    polls = [p.reads.polled for p in members if p.reads.polled]
    return UnitHealth(
        name=name,
        mode=settings.mode_of(name, now),
        patients=len(members),
        read=len(read),
        on_time=len(on_time),
        scored=sum(each.tier != Tier.UNKNOWN for each in on_time),
        oldest_poll=min(polls) if len(polls) == len(members) else None,
    )


def _fault(kind: str) -> tuple[str, str]:
    """Returns the cause and the remedy for a kind of failure to read the EHR."""
    if kind == "internal":
        return "the service itself failed", "Look for poll_failed in the service's log."
    error = EhrError(kind)
    return str(error), error.remedy
