"""Recognises resuscitation fluids, and reads their volumes and the patient's weight."""

import re
from collections.abc import Iterable
from datetime import tzinfo

from fhir_adapter.datatypes import LOINC, Resource, child, codes, instant
from fhir_adapter.results import RETRACTED
from fhir_adapter.tables import TREATMENTS
from sepsis_engine.text import mentions
from sepsis_engine.treatments import Treatment, TreatmentKind

_WORDS = TREATMENTS["fluids"]
_LETTERS = re.compile(r"[^\W\d_]+")
_KNOWN = frozenset(
    word
    for phrases in (*_WORDS.values(), TREATMENTS["route"]["parenteral"])
    for phrase in phrases
    for word in _LETTERS.findall(phrase)
)
_STRENGTH = re.compile(r"(\d*[.,]?\d+)\s*%")
_ISOTONIC = 0.9
_FRACTION = re.compile(r"\b1/[234]\b|[½¼]")
_VOLUME = re.compile(
    r"(?<![\d.,])(\d{1,2},\d{3}|\d+|\d*\.\d\d?)\s*(ml/kg|ml|cc|l|liters?|litres?)\b(?!/)"
)
_BEFORE_IN = re.compile(r".*(?=\bin\b)")
_MILLILITRES = {"ml": 1, "cc": 1} | dict.fromkeys(("l", "liter", "liters", "litre", "litres"), 1000)
_LEAST_FAST_RATE = 500
"""An infusion of at least this many mL an hour counts as a bolus, whatever it is called."""

WEIGHT_CODES = (f"{LOINC}|29463-7", f"{LOINC}|3141-9")
_KILOGRAMS = {"kg": 1, "g": 0.001, "[lb_av]": 0.45359237, "lb": 0.45359237, "lbs": 0.45359237}
_KILOGRAMS |= {"[oz_av]": 0.028349523, "oz": 0.028349523}
_ADULT_WEIGHTS = (25, 400)


def is_fast(dose: Resource) -> bool:
    number, unit = _quantity(child(dose, "dosage", "rateQuantity"))
    return unit in ("ml/h", "ml/hr") and number >= _LEAST_FAST_RATE


def fluid_kind(named: str, route: str) -> TreatmentKind | None:
    """Returns whether a medication is a fluid bolus or possibly one, or None if it is neither."""
    if not (crystalloid := mentions(named, _WORDS["crystalloids"])):
        return None
    strengths = {float(each.replace(",", ".")) for each in _STRENGTH.findall(named)}
    before = named.casefold().partition(crystalloid.split()[0])[0]
    carried = _BEFORE_IN.match(before)
    is_something_else = (
        strengths - {_ISOTONIC}
        or _FRACTION.search(named)
        or (carried and not _KNOWN.issuperset(_LETTERS.findall(carried[0])))
        or mentions(named, _WORDS["unless"])
    )
    if is_something_else or not mentions(f"{named} {route}", _WORDS["bolus"]):
        return None
    is_plain = _KNOWN.issuperset(_LETTERS.findall(named.casefold()))
    return TreatmentKind.FLUID_BOLUS if is_plain else TreatmentKind.UNCLEAR_FLUID


def with_volume(bolus: Treatment, dose: Resource, named: str) -> Treatment:
    """Returns the bolus with its volume, from the dose or else from the fluid's name.

    The name is used only if the dose was completed and the name gives exactly one volume.
    """
    number, unit = _quantity(child(dose, "dosage", "dose"))
    written = {(float(n.replace(",", "")), u) for n, u in _VOLUME.findall(named.casefold())}
    written = {each for each in written if each[1] != "ml/kg"} or written
    # The name of a bolus that has not run to its end says only how much was meant.
    if not number and dose.get("status") != "completed":
        return bolus._replace(kind=TreatmentKind.UNCLEAR_FLUID)
    if not number and len(written) == 1:
        number, unit = written.pop()
    if unit == "ml/kg":
        return bolus._replace(ml_per_kg=number)
    return bolus._replace(millilitres=number * _MILLILITRES.get(unit, 0) or None)


def latest_weight(observations: Iterable[Resource], zone: tzinfo | None) -> float | None:
    """Returns the latest weight in kg, ignoring any in an unknown unit or that no adult has."""
    weights = [
        (time, kilograms)
        for each in observations
        if each.get("status") not in RETRACTED
        and not set(WEIGHT_CODES).isdisjoint(codes(each.get("code")))
        and (time := instant(each.get("effectiveDateTime"), zone))
        for number, unit in [_quantity(each.get("valueQuantity"))]
        if _ADULT_WEIGHTS[0] <= (kilograms := number * _KILOGRAMS.get(unit, 0)) <= _ADULT_WEIGHTS[1]
    ]
    return max(weights)[1] if weights else None


def _quantity(quantity: object) -> tuple[float, str]:
    number, unit = child(quantity, "value"), child(quantity, "code") or child(quantity, "unit")
    return number if isinstance(number, int | float) and number > 0 else 0, str(unit).casefold()
