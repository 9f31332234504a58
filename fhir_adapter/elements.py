"""The parts of an Observation that are read. Whatever else it holds cannot make it fail.

They are typed dictionaries, which pydantic validates three times faster than it builds models.
"""

from collections.abc import Callable
from typing import Required

from pydantic import ConfigDict, TypeAdapter, with_config
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.


class Coding(TypedDict, total=False):
    system: str | None
    code: str | None
    display: str | None


class Concept(TypedDict, total=False):
    coding: list[Coding] | None
    text: str | None


class Quantity(TypedDict, total=False):
    value: object
    """Numbers are left as sent, since pydantic would turn `true` into 1."""
    comparator: str | None
    unit: str | None
    system: str | None
    code: str | None


@with_config(ConfigDict(coerce_numbers_to_str=True))
class Measurement(TypedDict, total=False):
    """An Observation's own code and value, or those of one component."""

    code: Required[Concept]
    valueQuantity: Quantity | None
    valueInteger: object
    valueString: str | None
    valueCodeableConcept: Concept | None
    dataAbsentReason: object
    modifierExtension: object
    interpretation: object
    referenceRange: object


validate: Callable[[object], Measurement] = TypeAdapter(Measurement).validator.validate_python


def wordings(concept: Concept) -> list[str]:
    """Its text and the displays of its codings."""
    displays = [coding.get("display") for coding in concept.get("coding") or ()]
    return [wording for wording in (concept.get("text"), *displays) if wording]


def has_value(measurement: Measurement) -> bool:
    return bool(
        (measurement.get("valueQuantity") or {}).get("value") is not None
        or measurement.get("valueInteger") is not None
        or measurement.get("valueString")
        or measurement.get("valueCodeableConcept")
    )
