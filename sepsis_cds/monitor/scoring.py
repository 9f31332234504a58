"""Scoring those who are due: each whole hour exactly once, then whatever has changed since.

Patients go through each step together. One at a time, the model would be out of the processor's
cache at every turn, and each would need a transaction. The model still runs on each alone, since
its last digits vary with the size of a batch and a replay must give the same.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from cds_hooks.config import Mode
from engine.clock import HOUR, start_of_hour
from engine.readings import Reading
from sepsis_cds.monitor import findings, mortality
from sepsis_cds.monitor.recording import make, record
from sepsis_cds.monitor.standing import inputs_at, latest_of
from sepsis_cds.service import Service
from sepsis_cds.store import patients
from sepsis_cds.store.assessments import ON_TIME, Inputs, Kind, Stored
from sepsis_cds.store.patients import PatientState

TOGETHER = 24
"""About this many assessments share a transaction, for which their patients' hooks may wait."""

_log = structlog.get_logger()


@dataclass(frozen=True)
class _Plan:
    patient: PatientState
    latest: Stored | None
    wanted: list[tuple[Kind, Inputs, list[Reading]]]
    through: datetime | None
    """The last whole hour that it settles, if any."""


def score(service: Service, due: Sequence[PatientState]) -> None:
    try:
        _score(service, deque(due))
    except OperationalError:
        raise
    except Exception:
        if len(due) == 1:
            _log.exception("scoring_failed")
            return
        # One patient's fault must not keep the others unscored.
        for patient in due:
            score(service, [patient])


def _score(service: Service, waiting: deque[PatientState]) -> None:
    while waiting:
        with service.database.reading() as db:
            plans = list(_plans(service, db, waiting))
        if plans:
            for patient in _carry_out(service, plans):
                waiting.append(patient)
                try:
                    mortality.assess_if_due(service, patient)
                except Exception:
                    _log.exception("mortality_failed")


def _plans(service: Service, db: Connection, waiting: deque[PatientState]) -> Iterator[_Plan]:
    room = TOGETHER
    while waiting and room > 0:
        if plan := _plan(service, db, waiting.popleft()):
            room -= len(plan.wanted)
            yield plan


def _plan(service: Service, db: Connection, patient: PatientState) -> _Plan | None:
    # Before the first poll, an assessment could only say that nothing has been read.
    if patient.encounter is None or patient.poll_tried is None:
        return None
    now = service.clock()
    hours = list(_unscored(patient.scored_through, patient.poll_tried, now))[:TOGETHER]
    if service.settings.mode_of(patient.unit) is Mode.OFF:
        return _Plan(patient, None, [], hours[-1]) if hours else None

    present = inputs_at(service, patient, now)
    latest, stands = latest_of(db, patient, present)
    if hours:
        wanted = [(_kind_of(hour, now), inputs_at(service, patient, hour)) for hour in hours]
    elif stands or _awaits_poll(patient, latest, now):
        return None
    else:
        wanted = [(Kind.UPDATE, present)]
    read = [(kind, inputs, findings.known(db, inputs, service.model)) for kind, inputs in wanted]
    return _Plan(patient, latest, read, hours[-1] if hours else None)


def _unscored(through: datetime | None, tried: datetime, now: datetime) -> Iterator[datetime]:
    hour = through and through + HOUR
    # After downtime, missed hours wait for a poll to bring the readings that belong to them.
    while hour and hour <= start_of_hour(now) and (now - hour <= ON_TIME or tried >= hour):
        yield hour
        hour += HOUR


def _awaits_poll(patient: PatientState, latest: Stored | None, now: datetime) -> bool:
    """With missed hours waiting and no new values, an update could only say that all is stale."""
    missed = patient.scored_through is not None and patient.scored_through < start_of_hour(now)
    return missed and latest is not None and latest.inputs.revision == patient.revision


def _kind_of(hour: datetime, now: datetime) -> Kind:
    return Kind.HOURLY if now - hour <= ON_TIME else Kind.BACKFILL


def _carry_out(service: Service, plans: list[_Plan]) -> list[PatientState]:
    """Returns those who may need more: their hours came first, or they changed meanwhile."""
    made = [[make(service, *each) for each in plan.wanted] for plan in plans]
    unfinished, entries = [], []
    with service.database.writing() as db:
        locked = patients.lock_all(db, [plan.patient.key for plan in plans])
        for plan, batch in zip(plans, made, strict=True):
            patient = locked[plan.patient.key]
            if patient != plan.patient:
                unfinished.append(patient)
                continue
            through = {"scored_through": plan.through} if plan.through else {}
            recorded = record(service, db, patient, plan.latest, batch, **through)
            entries += recorded.entries
            if through:
                unfinished.append(recorded.patient)
        service.chain.append(db, service.clock(), entries)
    return unfinished
