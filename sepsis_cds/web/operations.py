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
from sepsis_cds.review import trend
from sepsis_cds.state.overview import current_assessment, unsent
from sepsis_cds.state.reads import gap_at
from sepsis_cds.store import Database, PatientState, cases, inbox, leases, patients, replicas, work
from sepsis_cds.store.leases import CENSUS
from sepsis_engine import HOUR, Clock, utc_now
from sepsis_engine.finding import Gap

# Metrics are cached this long, so that scraping the open route cannot overload the database.
_KEEP = timedelta(seconds=10)


class WardMetrics(Collector):
    def __init__(self, settings: Settings, database: Database, clock: Clock, ehr: EhrHttp) -> None:
        self._settings, self._database, self._clock, self._ehr = settings, database, clock, ehr
        self._started = clock()
        self._kept: tuple[datetime, list[Metric]] | None = None
        self._falls: tuple[datetime, dict[str | None, bool]] | None = None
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
                found.append(self._fallen(db, now))
        except SQLAlchemyError:
            found = []
        is_up = bool(found) and not self._database.refuses_writes
        return [
            _gauge("database_up", "Whether the database can be read and written.", is_up),
            *found,
        ]

    def _ward(self, db: Connection, now: datetime) -> Iterator[Metric]:
        counts: Counter[tuple[str, str, str]] = Counter()
        statuses: Counter[tuple[str, str, str]] = Counter()
        everyone = patients.tracked(db)
        units = Counter(patient.unit for patient in everyone if patient.encounter)
        modes = {unit: self._settings.mode_of(unit, now) for unit in (None, *units)}
        watched = [patient for patient in everyone if modes[patient.unit] is not Mode.OFF]
        is_storing = not self._database.refuses_writes
        for patient in watched:
            own = current_assessment(patient, now, self._settings, is_storing)
            where = (patient.unit or "", modes[patient.unit])
            counts[*where, own.tier] += 1
            statuses[*where, own.status] += 1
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
        yield _gauges(
            "named_unit_patients", "Patients on each unit that the settings name.", "unit", named
        )
        yield _gauge("patients_unplaced", "Admitted patients whose unit is not known.", units[None])
        yield _gauge(
            "patients_omitted",
            "Admitted patients whom the census has dropped.",
            sum(p.is_omitted for p in everyone),
        )
        episodes = (p.episode for p in watched if modes[p.unit] is Mode.LIVE)
        waits = [now - each.warned for each in episodes if each and not each.acknowledged]
        yield _gauge("warnings_unanswered", "Episodes that nobody has acknowledged.", len(waits))
        yield _age(
            "unanswered", "Age of the oldest unanswered warning.", max(waits, default=timedelta())
        )
        queued = min((since for own in unsent(everyone).values() for since in own), default=now)
        yield _age("outbox", "Age of the oldest unsent page or write-back.", now - queued)
        yield from self._blindness(watched, now)
        # A clock that was set back leaves assessments dated ahead.
        ages = (abs(now - p.scores.latest.inputs.at) for p in watched if p.scores.latest)
        yield _age(
            "oldest_assessment",
            "Age of the oldest of the patients' latest assessments.",
            max(ages, default=timedelta()),
        )

    def _blindness(self, watched: list[PatientState], now: datetime) -> Iterator[Metric]:
        failing = sum(patient.reads.error is not None for patient in watched)
        yield _gauge("patients_failing", "Patients whose last poll failed.", failing)
        gaps = Counter(gap_at(patient.reads, now, now, self._settings) for patient in watched)
        unread = {gap: gaps[gap] for gap in Gap}
        yield _gauges(
            "patients_unread",
            "Patients whose results may not all have been read.",
            "reason",
            unread,
        )
        ages = (abs(now - p.reads.swept) for p in watched if p.reads.swept)
        yield _age(
            "oldest_sweep",
            "Age of the oldest of the patients' latest sweeps.",
            max([timedelta(), *ages]),
        )
        missing = sum(bool(patient.scores.missed) for patient in watched)
        yield _gauge(
            "patients_to_backfill",
            "Patients with missed hours that are not yet filled in.",
            missing,
        )
        if (skew := self._ehr.skew) is not None:
            yield _gauge(
                "ehr_clock_ahead_seconds",
                "How far the EHR's clock was ahead in its last answer.",
                skew.total_seconds(),
            )

    def _work(self, db: Connection, now: datetime) -> Iterator[Metric]:
        census = leases.last_success(db, CENSUS)
        yield _age("census", "Age of the last complete census.", now - (census or self._started))
        failing = {name: error is not None for name, error in leases.errors(db).items()}
        yield _gauges("duty_failing", "Whether a shared job's last try failed.", "duty", failing)
        due = min((work.longest_due(db, work.POLL, now) or now) + self._settings.poll_slack, now)
        yield _age("poll_backlog", "How long the most overdue poll has waited.", now - due)
        disagree = replicas.disagree(db, now)
        yield _gauge("replicas_disagree", "Whether replicas run with different settings.", disagree)

    def _fallen(self, db: Connection, now: datetime) -> Metric:
        """Returns the gauge that says where fewer septic stays are being caught than before.

        It takes two years of cases and changes slowly, so it is worked out once an hour.
        """
        if self._falls is None or abs(now - self._falls[0]) > HOUR:
            starts = trend.months_until(now, self._settings.ehr.zone)
            self._falls = now, trend.falls(cases.between(db, starts[0], now), starts)
        fallen = {unit or "all": has for unit, has in self._falls[1].items()}
        return _gauges(
            "caught_has_fallen",
            "Whether fewer septic stays are caught than before.",
            "unit",
            fallen,
        )

    def _feed(self, db: Connection, now: datetime) -> Iterator[Metric]:
        if (feed := FeedHealth.read(db, self._settings.feed, now)) is None:
            return
        silent = {stream: stream in feed.silent for stream in feed.settings.carries}
        yield _gauges(
            "feed_silent", "Whether no message of this kind has come lately.", "stream", silent
        )
        missed = dict.fromkeys(feed.lately("missed"), 1)
        yield _gauges(
            "feed_lacking",
            "Whether the feed has lately missed a value of this variable.",
            "variable",
            missed,
        )
        yield _gauge(
            "feed_healthy", "Whether the feed is live and has missed nothing.", feed.is_healthy
        )
        unused = dict.fromkeys(map(str, UNUSED), 0)
        for tally in inbox.tallies(db, UNUSED, now - 24 * HOUR):
            unused[tally.state] += tally.messages
        yield _gauges(
            "feed_unused_messages",
            "Messages of the last 24 hours that were not used.",
            "state",
            unused,
        )


def _gauges(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"{NAMESPACE}_{name}", text, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"{NAMESPACE}_{name}", text, float(value))


def _age(name: str, text: str, age: timedelta) -> Metric:
    return _gauge(f"{name}_age_seconds", text, age.total_seconds())


def operations_routes(
    database: Database, ehr: EhrHttp, own: Metrics, ward: WardMetrics
) -> APIRouter:
    routes = APIRouter()

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """Reports that the process is answering.

        Nothing else is checked, because restarting the process would mend nothing else.
        """
        return {"status": "alive"}

    def probe() -> None:
        """Makes a small write, since a full, read-only or locked database still answers reads."""
        with database.writing_one() as db:
            leases.book(db, "probe", utc_now(), timedelta(microseconds=1))

    @routes.get("/readyz")
    async def ready() -> JSONResponse:
        """Reports whether the database takes writes and the clock agrees with the EHR's.

        An EHR outage does not fail this check: replicas must stay in service, so that cards can say
        that the EHR is down.
        """
        try:
            # The probe does not use the hooks' threads, which may all be taken.
            await asyncio.to_thread(probe)
        except SQLAlchemyError:
            return JSONResponse({"status": "no database"}, 503)
        if database.refuses_writes or ehr.clocks_differ:
            return JSONResponse(
                {"status": "wrong clock" if ehr.clocks_differ else "no database"}, 503
            )
        return JSONResponse({"status": "ready"})

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        text = generate_latest(own.registry) + generate_latest(ward)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes
