"""Routes for load balancers and Prometheus. They need no token and hold no patient data."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from cds_hooks.config import Mode
from fhir_adapter.http import EhrHttp
from sepsis_cds.config.settings import Settings, is_among
from sepsis_cds.ingest.feed_faults import UNUSED
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.metrics import NAMESPACE, Metrics
from sepsis_cds.scoring.findings import gap_at
from sepsis_cds.store import (
    Database,
    PatientState,
    audit_records,
    inbox,
    leases,
    outbox,
    overview,
    patients,
)
from sepsis_cds.store.leases import CENSUS
from sepsis_engine import HOUR, Clock
from sepsis_engine.finding import Gap
from sepsis_engine.status import status_of

# The route is open, so scraping it must not be a way to load the database.
_KEEP = timedelta(seconds=10)


class WardMetrics(Collector):
    def __init__(self, settings: Settings, database: Database, clock: Clock, ehr: EhrHttp) -> None:
        self._settings, self._database, self._clock, self._ehr = settings, database, clock, ehr
        self._started = clock()
        self._kept: tuple[datetime, list[Metric]] | None = None
        self._lock = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._lock:
            now = self._clock()
            if self._kept is None or abs(now - self._kept[0]) > _KEEP:
                self._kept = (now, self._read(now))
            return self._kept[1]

    def _read(self, now: datetime) -> list[Metric]:
        try:
            with self._database.reading() as db:
                found = [*self._ward(db, now), *self._work(db, now), *self._feed(db, now)]
        except SQLAlchemyError:
            found = []
        return [_gauge("database_up", "Whether the database answers.", bool(found)), *found]

    def _ward(self, db: Connection, now: datetime) -> Iterator[Metric]:
        counts: Counter[tuple[str, str, str]] = Counter()
        statuses: Counter[tuple[str, str, str]] = Counter()
        everyone, latest = patients.tracked(db), overview.latest_assessments(db)
        units = Counter(patient.unit for patient in everyone if patient.encounter)
        modes = {unit: self._settings.mode_of(unit) for unit in (None, *units)}
        watched = [patient for patient in everyone if modes[patient.unit] is not Mode.OFF]
        for patient in watched:
            own, where = latest.get(patient.key), (patient.unit or "", modes[patient.unit])
            counts[*where, own.tier if own else "unknown"] += 1
            statuses[*where, status_of(own.tier, own.flags, own.screen) if own else "unknown"] += 1
        for name, label, tally in (("patients", "tier", counts), ("statuses", "status", statuses)):
            text, labels = f"Patients being monitored, by {label}.", ("unit", "mode", label)
            family = GaugeMetricFamily(f"{NAMESPACE}_{name}", text, labels=labels)
            for values, count in tally.items():
                family.add_metric(values, count)
            yield family
        named = {
            name: sum(n for unit, n in units.items() if is_among(unit, [name]))
            for name in self._settings.named_units
        }
        yield _gauges("named_unit_patients", "On a unit that the settings name.", "unit", named)
        yield _gauge("patients_unplaced", "Admitted, on no known unit.", units[None])
        yield _gauge(
            "patients_omitted",
            "Admitted, but dropped by the census.",
            sum(p.is_omitted for p in everyone),
        )
        waits = [
            now - p.episode.warned for p in watched if p.episode and not p.episode.acknowledged
        ]
        yield _gauge("warnings_unanswered", "Episodes that nobody has acknowledged.", len(waits))
        yield _age("unanswered", "Of the oldest such warning.", max(waits, default=timedelta()))
        yield from self._blindness(watched, now)
        # A clock that was set back leaves assessments dated ahead.
        ages = (abs(now - latest[p.key].at) for p in watched if p.key in latest)
        yield _age(
            "oldest_assessment",
            "Of the patient assessed longest ago.",
            max(ages, default=timedelta()),
        )

    def _blindness(self, watched: list[PatientState], now: datetime) -> Iterator[Metric]:
        failing = sum(patient.poll_error is not None for patient in watched)
        yield _gauge("patients_failing", "Patients whose last poll failed.", failing)
        gaps = Counter(gap_at(patient, now, self._settings.polling) for patient in watched)
        unread = {gap: gaps[gap] for gap in Gap}
        yield _gauges("patients_unread", "Whose results may not all be held.", "reason", unread)
        feed = self._settings.feed
        spared = (
            max(feed.reconcile - self._settings.polling.sweep, timedelta()) if feed else 0 * HOUR
        )
        ages = (abs(now - p.swept) - spared * bool(p.fed) for p in watched if p.swept)
        yield _age("oldest_sweep", "Of the patient swept longest ago.", max([timedelta(), *ages]))
        missing = sum(patient.missed_since is not None for patient in watched)
        yield _gauge("patients_to_backfill", "With missed hours not yet filled in.", missing)
        if (skew := self._ehr.skew) is not None:
            yield _gauge("ehr_clock_ahead_seconds", "In its last answer.", skew.total_seconds())

    def _work(self, db: Connection, now: datetime) -> Iterator[Metric]:
        census = leases.last_success(db, CENSUS)
        yield _age("census", "Of the last whole census.", now - (census or self._started))
        failing = {name: error is not None for name, error in leases.errors(db).items()}
        yield _gauges("duty_failing", "Its last try failed.", "duty", failing)
        due = overview.longest_due(db)
        yield _age("poll_backlog", "Of the poll longest overdue.", now - min(due or now, now))
        queued = min((since for _, since in outbox.waiting(db).values()), default=now)
        yield _age("outbox", "Of the oldest unsent page or write-back.", now - queued)

    def _feed(self, db: Connection, now: datetime) -> Iterator[Metric]:
        if (feed := FeedHealth.read(db, self._settings.feed, now)) is None:
            return
        silent = {stream: stream in feed.silent for stream in feed.settings.carries}
        yield _gauges("feed_silent", "No message of this kind was sent lately.", "stream", silent)
        lacking = dict.fromkeys(feed.lacking, 1)
        yield _gauges("feed_lacking", "Polling goes on for want of it.", "variable", lacking)
        yield _gauge("feed_stands_in", "Whether polling has dropped.", feed.stands_in)
        unused = dict.fromkeys(map(str, UNUSED), 0)
        for tally in inbox.tallies(db, UNUSED, now - 24 * HOUR):
            unused[tally.state] += tally.messages
        yield _gauges("feed_unused_messages", "Of the last 24 hours.", "state", unused)


def _gauges(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"{NAMESPACE}_{name}", text, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"{NAMESPACE}_{name}", text, float(value))


def _age(name: str, text: str, age: timedelta) -> Metric:
    return _gauge(f"{name}_age_seconds", text, age.total_seconds())


def operations_routes(database: Database, own: Metrics, ward: WardMetrics) -> APIRouter:
    routes = APIRouter()

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers. Restarting it would mend nothing else."""
        return {"status": "alive"}

    def probe() -> None:
        with database.probing() as db:
            audit_records.head(db)

    @routes.get("/readyz")
    async def ready() -> JSONResponse:
        """The database answers. During an EHR outage replicas must stay in service, to say so."""
        try:
            # Not on the hooks' threads, which may all be taken.
            await asyncio.to_thread(probe)
        except SQLAlchemyError:
            return JSONResponse({"status": "no database"}, 503)
        return JSONResponse({"status": "ready"})

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        text = generate_latest(own.registry) + generate_latest(ward)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes
