"""Finds the measurements in an Observation and its components, and matches their codes."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import ValidationError

from fhir_adapter import datatypes
from fhir_adapter.codes import ENTRIES, TEXT, code_key
from fhir_adapter.datatypes import LOINC, child
from fhir_adapter.elements import Concept, Measurement, has_value, validate, wordings
from fhir_adapter.mapping import CodeMap, Codings, Match, Miss
from fhir_adapter.results import MENDABLE, RETRACTED, Reason, Refusal

_COMA_SCALE = f"{LOINC}|35088-4"
_LONGEST_SAMPLE = 40
_PRESSURE_TEXT = re.compile(r"(\d{2,3}) ?/ ?(\d{1,3}) ?([A-Za-z][A-Za-z\[\]_ ]{0,11})?", re.ASCII)


class Matched(NamedTuple):
    measurement: Measurement
    match: Match
    heading: Measurement | None = None
    """The enclosing Observation, if this measurement is one of its components."""


def measurements(observation: dict[str, Any], codes: CodeMap) -> list[Matched | Refusal]:
    """Returns a match or a refusal for each measurement in an Observation, and always at least one.

    Each component is validated alone, so a broken one does not fail the others.
    """
    whole = _validated(observation, codes)
    if isinstance(whole, Refusal):
        return [whole]
    own = _matched(whole, codes)
    components = observation.get("component")
    if isinstance(own, Refusal) and own.reason == "ignored_by_site":
        return [own]
    if not components:
        if isinstance(own, Matched):
            return [own]
        parts = _parts_of_panel(whole, codes, observation.get("status") in RETRACTED)
        return [_matched(part, codes, whole) for part in parts] or [own]
    if not isinstance(components, list):
        return [own, Refusal("malformed", "component is not a list")]
    is_absent = isinstance(own, Matched) and whole.get("dataAbsentReason")
    is_heading = not has_value(whole) and not is_absent
    return ([] if is_heading else [own]) + [
        part if isinstance(part, Refusal) else _matched(part, codes, whole)
        for part in (_validated(component, codes) for component in components)
    ]


def refusal(
    measurement: Measurement, reason: Reason, detail: str, code: str, variable: str | None = None
) -> Refusal:
    quantity = measurement.get("valueQuantity") or {}
    unit = quantity.get("code") or quantity.get("unit") or ""
    display = next(iter(wordings(measurement["code"])), "")
    sent = _as_sent(measurement) if reason in MENDABLE else ""
    return Refusal(reason, detail, variable, code, display, unit, sent)


def _as_sent(measurement: Measurement) -> str:
    number = child(measurement, "valueQuantity", "value")
    answers = wordings(measurement.get("valueCodeableConcept") or {})
    said = (number, measurement.get("valueInteger"), measurement.get("valueString"), *answers)
    return str(next((each for each in said if each is not None), ""))[:_LONGEST_SAMPLE]


def _validated(element: object, codes: CodeMap) -> Measurement | Refusal:
    try:
        return validate(element)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"])) or "a component"
        fault = "is missing" if problem["type"] == "missing" else "has the wrong type"
        meant = (codes.variable_of(code) for code in datatypes.codes(child(element, "code")))
        return Refusal("malformed", f"{place} {fault}", next(filter(None, meant), None))


def _matched(
    measurement: Measurement, codes: CodeMap, heading: Measurement | None = None
) -> Matched | Refusal:
    codings = _codings(measurement["code"])
    match = codes.match(codings)
    if heading and isinstance(match, Match):
        match = codes.match(codings + _look_alikes(_codings(heading["code"]), match.variable))
    if isinstance(match, Miss):
        return refusal(measurement, match.reason, match.detail, match.code, match.variable)
    return Matched(measurement, match, heading)


@lru_cache(maxsize=1024)
def _look_alikes(heading: Codings, variable: str) -> Codings:
    """Returns the codes of an Observation that mark its component as a look-alike of the variable.

    For example, a systolic pressure under `Systolic blood pressure--standing` is a standing one.
    """
    return tuple(
        coding
        for coding in heading
        if (entry := ENTRIES.get(code_key(*coding)))
        and (entry.use, entry.test) == ("never", variable)
    )


def _codings(concept: Concept) -> Codings:
    coded = []
    for coding in concept.get("coding") or ():
        if code := coding.get("code"):
            coded.append((coding.get("system"), code))
    if not coded and (name := concept.get("text")):
        return ((TEXT, name),)
    return tuple(coded)


def _parts_of_panel(panel: Measurement, codes: CodeMap, retracted: bool) -> list[Measurement]:
    """Returns the measurements in a panel's own value: a coma total, or a `120/80 mmHg`."""
    keys = {code_key(*coding) for coding in _codings(panel["code"])}
    # Beside another code, the coma scale's code may only name the panel that a part belongs to.
    if keys == {_COMA_SCALE} and has_value(panel):
        return [{**panel, "code": {"coding": [{"system": LOINC, "code": "9269-2"}]}}]
    written = _PRESSURE_TEXT.fullmatch((panel.get("valueString") or "").strip())
    if not ((written or retracted) and codes.is_pressure_panel(tuple(keys))):
        return []
    systolic, diastolic, unit = written.groups() if written else (None, None, None)
    return [
        {
            **panel,
            "code": {"coding": [{"system": LOINC, "code": code}]},
            "valueQuantity": {"value": number, "unit": unit},
        }
        for code, number in (("8480-6", systolic), ("8462-4", diastolic))
    ]
