"""From an Observation to values in the variables' units, or to the reasons for none."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from fhir_adapter.datatypes import boundary, child, codes, instant, objects, reference_id, text
from fhir_adapter.elements import wordings
from fhir_adapter.look_alikes import check_names
from fhir_adapter.mapping import CodeMap
from fhir_adapter.measurements import Matched, measurements, refusal
from fhir_adapter.reference_ranges import fitting_unit
from fhir_adapter.related import Related, observations_in
from fhir_adapter.results import (
    MENDABLE,
    RETRACTED,
    STAGES,
    ObservationVersion,
    Reason,
    Refusal,
    RefusedValueError,
    Result,
    Stage,
    Value,
    latest,
)
from fhir_adapter.specimens import check_specimen, names_in, vessel_in
from fhir_adapter.tables import WORDING
from fhir_adapter.units import convert, factor_of
from fhir_adapter.values import clinical_time, parse_number, read_value
from sepsis_engine import READABLE

_SHIFT = timedelta(hours=8)
_ABOUT_AN_HOUR = timedelta(minutes=75)
_SURELY_SYSTOLIC = 110
"""The diastolic, in mmHg, above which one that tops its systolic is taken to be swapped.

A lower diastolic that tops its systolic may be a poor reading of real shock.
"""
_NOT_PATIENTS = ("Group", "Device", "Location")
_DEVICE_DOUBTS = frozenset(WORDING["device"]["doubts"])


class ObservationReader:
    """Reads FHIR Observations into values of the variables, or into the reasons for refusal.

    `zone` is the site's, for times that are written without an offset. One reader is safe to share
    between threads.
    """

    def __init__(self, codes: CodeMap, zone: tzinfo | None = None) -> None:
        self.codes = codes
        self.zone = zone

    def read(self, resource: object) -> Result:
        """Reads one Observation. What cannot be read becomes a refusal, and never an exception."""
        if not isinstance(resource, dict) or resource.get("resourceType") != "Observation":
            malformed = Refusal("malformed", "this is not an Observation")
            return Result("", None, None, None, None, (), (malformed,))
        return self.read_version(resource, Related()).result

    def read_all(self, resources: Iterable[object]) -> list[Result]:
        """Reads the latest version of each Observation, as the resources around it qualify it."""
        given = [resource for resource in resources if isinstance(resource, dict)]
        related = Related(given, self.codes)
        found = (each for resource in given for each in observations_in(resource))
        return latest(self.read_version(observation, related) for observation in found)

    def read_version(self, observation: dict[str, Any], related: Related) -> ObservationVersion:
        """Reads one copy of an Observation, with the version number that ranks it among others."""
        observation = related.with_subject(observation)
        status = _status(observation.get("status"))
        patient_id = reference_id(observation.get("subject"), "Patient")
        objection = _objection(observation, status, patient_id)
        try:
            moment, period = clinical_time(observation, self.zone)
        except RefusedValueError as refused:
            moment, period = None, timedelta(0)
            objection = objection or (refused.reason, refused.detail)

        parts = measurements(observation, self.codes)
        values, refusals = _values(parts, observation, status, objection, period, related)

        meta = observation.get("meta")
        result = Result(
            id=observation_id(observation),
            patient_id=patient_id,
            encounter_id=reference_id(observation.get("encounter"), "Encounter"),
            time=moment,
            issued=instant(observation.get("issued"), self.zone),
            values=tuple(values),
            refusals=tuple(refusals),
            updated=instant(child(meta, "lastUpdated"), self.zone) if meta else None,
            day=None if moment else _day_of(observation, self.zone),
            stage=STAGES.get(status, Stage.PENDING),
            withdrawn=tuple(_still_shown(parts)) if status in RETRACTED else (),
        )
        number = _version_number(child(meta, "versionId")) if meta else None
        return ObservationVersion(result, number)

    def read_untimed(
        self, measurement: dict[str, Any]
    ) -> tuple[tuple[Value, ...], tuple[Refusal, ...]]:
        """Reads a code, value, status and specimen whose patient and time the caller knows."""
        status, parts = _status(measurement.get("status")), measurements(measurement, self.codes)
        objection = _objection(measurement, status, None)
        values, refusals = _values(parts, measurement, status, objection, timedelta(0), Related())
        return tuple(values), tuple(refusals)


def _values(
    parts: list[Matched | Refusal],
    observation: dict[str, Any],
    status: str,
    objection: tuple[Reason, str] | None,
    period: timedelta,
    related: Related,
) -> tuple[list[Value], list[Refusal]]:
    """Converts each measurement of an Observation, or refuses it."""
    values, refusals = [], []
    for part in parts:
        if isinstance(part, Refusal):
            has_specimen = part.reason in MENDABLE and "specimen" in observation
            specimen = related.specimen_of(observation) if has_specimen else ""
            refusals.append(part._replace(specimen=specimen) if specimen else part)
        elif objection:
            refusals.append(_refused(part, *objection))
        else:
            try:
                _check_setting(part, observation, period, related)
                values.append(_value(part))
            except RefusedValueError as refused:
                refusals.append(_refused(part, refused.reason, refused.detail))
    if objection and status in RETRACTED:
        refusals = [r._replace(reason=objection[0], detail=objection[1]) for r in refusals]
    if len(values) > 1:
        values, contradictions = _consistent(values)
        refusals += contradictions
    return values, refusals


def observation_id(observation: dict[str, Any]) -> str:
    """Returns the Observation's id or, if it has none, a hash of its content.

    With the hash, a repeated copy still counts once.
    """
    given = observation.get("id")
    if found := str(given) if type(given) is int else text(given):
        return found
    try:
        return f"unnamed-{hashlib.sha256(to_json(observation)).hexdigest()[:24]}"
    except PydanticSerializationError:
        return "unnamed"


def _day_of(observation: dict[str, Any], zone: tzinfo | None) -> datetime | None:
    period = (child(observation, "effectivePeriod", edge) for edge in ("end", "start"))
    written = next(filter(None, (observation.get("effectiveDateTime"), *period)), "")
    return boundary(str(written)[:10], zone, time.max)


def _status(sent: object) -> str:
    if not isinstance(sent, str):
        return "unknown" if sent is None else "not a word"
    return sent if sent in STAGES else "-".join(sent.lower().replace("_", " ").split())


def _version_number(sent: object) -> int | None:
    if isinstance(sent, str) and sent.isdecimal() and len(sent) <= 64:
        return int(sent)
    return sent if type(sent) is int else None


def _objection(
    observation: dict[str, Any], status: str, patient_id: str | None
) -> tuple[Reason, str] | None:
    """Returns the reason and detail for refusing every value of an Observation, if any."""
    if status in RETRACTED:
        return "retracted", f"its status is {status}"
    if status == "registered":
        return "pending", "its status is registered: there is no result yet"
    if status not in STAGES:
        return "unknown_status", f"{status[:40]!r} is not a status of an Observation"
    if observation.get("modifierExtension"):
        return "unknown_modifier", "a modifier extension may change what it means"
    if focus := observation.get("focus"):
        about = {reference_id(reference, "Patient") for reference in objects(focus)}
        if not patient_id or about != {patient_id}:
            return "not_the_patient", "its focus is someone or something else"
    if not patient_id and any(reference_id(observation.get("subject"), k) for k in _NOT_PATIENTS):
        return "not_the_patient", "its subject is not a Patient"
    return None


def _check_setting(
    part: Matched, observation: dict[str, Any], period: timedelta, related: Related
) -> None:
    """Refuses a value that has the right code but was not measured as its variable means."""
    measurement, match, heading = part
    if measurement.get("modifierExtension"):
        raise RefusedValueError("unknown_modifier", "a modifier extension may change what it means")
    if period >= (_ABOUT_AN_HOUR if match.variable == "urine_hourly" else _SHIFT):
        raise RefusedValueError("long_period", f"it sums up a period of {period}")
    if match.needs == "if_vital_sign" and not is_vital_sign(observation):
        raise RefusedValueError(
            "different_test", "outside vital signs, this is a blood-gas saturation"
        )
    for sent in (measurement, heading) if heading else (measurement,):
        for concept in objects(sent.get("interpretation")):
            if doubts := _DEVICE_DOUBTS.intersection(c.partition("|")[2] for c in codes(concept)):
                raise RefusedValueError("doubted_by_device", f"its device says {min(doubts)!r}")
    names = wordings(measurement["code"])
    if not READABLE[match.variable].bedside:
        vessel = vessel_in(heading["code"]) if heading else ""
        check_specimen(match, f"{related.specimen_of(observation)} {vessel}", " ".join(names))
    elif not match.by_site:
        setting = wordings(heading["code"]) if heading else []
        if site := observation.get("bodySite"):
            setting.append(names_in(site))
        check_names(match.variable, tuple(names), " ".join(setting))


def is_vital_sign(observation: dict[str, Any]) -> bool:
    categories = objects(observation.get("category"))
    return any(code.endswith("|vital-signs") for kind in categories for code in codes(kind))


def _value(part: Matched) -> Value:
    """Reads a measurement's value in its variable's unit.

    A comma that may mark thousands or decimals is accepted if just one reading of it is plausible.
    """
    try:
        return _converted(part, parse_number)
    except RefusedValueError as refused:
        plausible = []
        for mark in ("", ".") if refused.reason == "ambiguous_number" else ():
            with suppress(RefusedValueError):
                plausible.append(_converted(part, partial(_with_comma_as, mark)))
        if len(plausible) != 1:
            raise
        return plausible[0]


def _with_comma_as(mark: str, written: str) -> float:
    return parse_number(written.replace(",", mark))


def _converted(part: Matched, parse: Callable[[str], float]) -> Value:
    measurement, match, _ = part
    number, written, code, display = read_value(measurement, match.variable, parse)
    value = convert(match.tests[0], number, code, display, match.site_unit)
    for other in match.tests[1:]:
        if convert(other, number, code, display, match.site_unit) != value:
            raise RefusedValueError(
                "conflicting_codes", "it is coded as both urea and urea nitrogen"
            )
    if (ranges := measurement.get("referenceRange")) and not READABLE[match.variable].bedside:
        factor = factor_of(match.tests[0], code, display, match.site_unit)
        if unit := fitting_unit(ranges, match.tests[0], factor):
            raise RefusedValueError(
                "conflicting_units", f"its reference range fits {unit}, and not the unit sent"
            )
    if not value.is_integer() and match.variable.startswith("gcs"):
        raise RefusedValueError("implausible", f"a score of {value:g} is not a whole number")
    return Value(match.variable, value, match.code, written, code or display)


def _still_shown(parts: Iterable[Matched | Refusal]) -> Iterator[Value]:
    for part in parts:
        if isinstance(part, Matched):
            with suppress(RefusedValueError):
                yield _value(part)


def _refused(part: Matched, reason: Reason, detail: str) -> Refusal:
    return refusal(part.measurement, reason, detail, part.match.code, part.match.variable)


def _consistent(values: list[Value]) -> tuple[list[Value], list[Refusal]]:
    """Returns one value for each variable, and refusals for those that contradict each other."""
    kept: dict[str, Value] = {}
    doubted: dict[str, Refusal] = {}
    for value in sorted(values):
        if (first := kept.setdefault(value.variable, value)).value != value.value:
            detail = f"the Observation gives both {first.value:g} and {value.value:g}"
            doubted[value.variable] = Refusal(
                "conflicting_values", detail, value.variable, value.code
            )
    pressures = [kept[name] for name in ("sys_bp", "dias_bp") if name in kept]
    if len(pressures) == 2 and max(pressures[0].value, _SURELY_SYSTOLIC) < pressures[1].value:
        detail = "the systolic and diastolic pressures seem to be swapped"
        doubted |= {
            p.variable: Refusal("conflicting_values", detail, p.variable, p.code) for p in pressures
        }
    return [value for name, value in kept.items() if name not in doubted], list(doubted.values())
