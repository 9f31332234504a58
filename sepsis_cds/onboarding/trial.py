"""Makes one patient's card straight from the EHR, without storing anything."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from cds_hooks.config import Mode
from cds_hooks.context import AlertContext, Site
from cds_hooks.policy import Decision, decide
from cds_hooks.requests import Call, Hook
from fhir_adapter.care import Care
from fhir_adapter.circumstances import history_at
from fhir_adapter.ehr import Ehr
from fhir_adapter.observations import ObservationReader
from fhir_adapter.patients import Patient
from sepsis_cds.config.clinical import SiteRules
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.observations import own_results
from sepsis_cds.ingest.versions import new_versions, unreadable
from sepsis_cds.store.facts import UNREADABLE_FOR
from sepsis_engine import HOUR, READABLE, InputError, Reading
from sepsis_engine.assessor import Assessor
from sepsis_engine.chart import Chart
from sepsis_engine.finding import Gap
from sepsis_engine.medical_history import NO_HISTORY
from sepsis_engine.model import Model
from sepsis_engine.stays import Case, age_on

AsOf = datetime | Literal["latest"] | None


def try_patient(
    settings: Settings, ehr: Ehr, model: Model, site: Site, patient_id: str, as_of: AsOf
) -> tuple[AlertContext, Site, Decision]:
    """Reads a patient's chart, and decides as a patient-view call would on a live unit.

    `as_of` is a past time, "latest" for the time of the last vital signs, or None for now.
    """
    now = ehr.clock()
    patient = ehr.patient(patient_id)
    at = as_of if isinstance(as_of, datetime) else now
    window = model.manifest.window_hours * HOUR
    found = ehr.observations(patient.id, None if as_of == "latest" else at - window)
    reader = ObservationReader(site.codes, site.zone)
    results = reader.read_all(found.resources)
    own = own_results(results, {patient.id, *patient.replaces})
    values = [reading for result in own for reading in result.readings()]
    if as_of == "latest":
        # Sandbox values were often filed days after their time.
        values = [r._replace(known=r.time) for r in values]
        at = _latest(values, patient, model)
    chart = Chart.of(r for r in values if at - window < r.time)

    # Today's admission and orders say nothing about a moment in the past.
    encounter = None if as_of else ehr.admission(patient.id)
    began = encounter.start if encounter and encounter.start else at
    unit, context_of_unit = (
        encounter.unit if encounter else None,
        settings.unit_context(encounter, at),
    )
    care, history = Care(), NO_HISTORY
    if not as_of:
        care = ehr.care(patient.id)
        past = ehr.past.read(patient.id, began, reader, ehr.deadline())
        history = history_at((*past.diagnosed, *care.shown()), past.baselines, at, began)
    case = replace(_case(chart, at, began, patient), unit=context_of_unit, history=history)
    if folder := settings.unit(unit).model:
        model = Model.load(folder)
    site = replace(site, manifest=model.manifest, rules=SiteRules.load(settings).of(unit))
    assessor = Assessor(model, site.rules, site.catalogue.orderable)
    recent = new_versions(own, {}, at - UNREADABLE_FOR, at, second_hand=False)
    historical = f"Historical, as of {at.astimezone(site.zone):%Y-%m-%d %H:%M %Z}. Not for care."
    context = AlertContext(
        now=at,
        call=Call(Hook.PATIENT_VIEW, "try", patient.id),
        finding=assessor.find(case, None if found.complete else Gap.INCOMPLETE),
        mode=Mode.LIVE,
        unit=unit,
        encounter_id=encounter.id if encounter else None,
        validated_unit=settings.unit(unit).validated,
        screen_warns=settings.unit(unit).screen_warns(context_of_unit.area),
        care=care,
        unreadable=unreadable([version for version in recent if version.time <= at]),
        notice=historical if as_of else "A trial, and not audited. Not for care.",
    )
    return context, site, decide(context, site)


def _latest(values: list[Reading], patient: Patient, model: Model) -> datetime:
    """Returns the last time that vital signs sufficed for a risk, or else any were taken."""
    times = sorted({r.time for r in values if READABLE[r.variable].bedside}, reverse=True)
    if not times:
        raise InputError(
            "the EHR has no readable vital signs for this patient; `sepsis-cds check` shows "
            "which codes and units are refused"
        )
    chart = Chart.of(values)
    assessments = (model.assess(_case(chart, at, at, patient)) for at in times)
    return next((each.at for each in assessments if each.estimate), times[0])


def _case(chart: Chart, at: datetime, admitted: datetime, patient: Patient) -> Case:
    age = age_on(admitted.date(), patient.birth_date) if patient.birth_date else None
    return Case(chart, at, age, patient.sex)
