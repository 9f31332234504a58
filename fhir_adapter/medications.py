"""Reads medication orders and doses, and recognises antimicrobials and vasopressors."""

import re
from collections.abc import Callable, Collection
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from fhir_adapter.config import Code, Text
from fhir_adapter.datatypes import (
    Resource,
    bare_codes,
    child,
    codes,
    instant,
    names,
    objects,
    reference_id,
    text,
)
from fhir_adapter.vocabulary import words_of
from sepsis_engine import tables
from sepsis_engine.text import mentions

_NOT_YET_ORDERS = ("proposal", "plan", "directive", "option")
_TAKEN_AT_HOME = {"community", "discharge", "outpatient", "patientspecified"}
_DEEPEST_MIX = 3
_WORDS_ALONE = re.compile(r"\D{3,}|.*[A-Za-z]{2}.* .*")

_SHIPPED = dict(tables.shipped("fhir_adapter", "medications.toml"))
_GENERIC = {name: drug for drug, others in _SHIPPED.pop("also_called").items() for name in others}

FindMedication = Callable[[str], Resource | None]


class DrugClass(tables.Section, frozen=True):
    names: tuple[Text, ...] = ()
    codes: tuple[Code, ...] = ()
    unless: tuple[Text, ...] = ()

    def __add__(self, other: "DrugClass") -> "DrugClass":
        return DrugClass(
            names=self.names + other.names,
            codes=self.codes + other.codes,
            unless=self.unless + other.unless,
        )

    def includes(self, name: str, codes: Collection[str] = (), route: str = "") -> bool:
        return bool(self.drug_in(name, codes)) and not mentions(f"{name} {route}", self.unless)

    def drug_in(self, name: str, codes: Collection[str] = ()) -> str | None:
        """Returns the name or code by which this class lists a drug, whatever its route, or None.

        A brand name is returned as its generic name.
        """
        found = mentions(name, self.names) or mentions(name, self._brands)
        return (
            _GENERIC.get(found, found)
            if found
            else next((c for c in codes if c in self.codes), None)
        )

    @cached_property
    def _brands(self) -> list[str]:
        return [brand for brand, generic in _GENERIC.items() if generic in self.names]


class DrugClasses(tables.Section, frozen=True):
    antimicrobials: DrugClass = DrugClass()
    antivirals: DrugClass = DrugClass()
    vasopressors: DrugClass = DrugClass()

    @classmethod
    def load(cls, site_toml: Path | None = None) -> Self:
        """Loads the shipped lists of drugs, and adds those in the site's file."""
        ours = cls.model_validate(_SHIPPED)
        theirs = tables.load(cls, {}, site_toml)
        return cls(
            antimicrobials=ours.antimicrobials + theirs.antimicrobials,
            antivirals=ours.antivirals + theirs.antivirals,
            vasopressors=ours.vasopressors + theirs.vasopressors,
        )


class Drug(NamedTuple):
    names: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()


def drug_of(resource: Resource, find: FindMedication) -> Drug:
    """Returns the drug's names and codes in a MedicationRequest or MedicationAdministration."""
    if concept := resource.get("medicationCodeableConcept"):
        return _described(concept)
    return _referred_to(resource.get("medicationReference"), resource, find, _DEEPEST_MIX)


def _described(concept: object) -> Drug:
    """Returns a concept's drug.

    A code made of words counts as a name, as some sources put it there.
    """
    spelt = (code for code in sorted(bare_codes([concept])) if _WORDS_ALONE.fullmatch(code))
    return Drug((*names(concept), *spelt), codes(concept))


def _referred_to(reference: object, whole: Resource, find: FindMedication, depth: int) -> Drug:
    contained = {f"#{each.get('id')}": each for each in objects(whole.get("contained"))}
    medication = contained.get(str(child(reference, "reference")))
    if not medication and (display := text(child(reference, "display"))):
        return Drug((display,))
    medication = medication or find(reference_id(reference, "Medication") or "")
    if not (medication and depth):
        return Drug()
    own = _described(medication.get("code"))
    parts = [own] + [
        _described(each["itemCodeableConcept"])
        if "itemCodeableConcept" in each
        else _referred_to(each.get("itemReference"), whole, find, depth - 1)
        for each in objects(medication.get("ingredient"))
    ]
    values = (text(each.get("value")) or "0" for each in objects(medication.get("identifier")))
    named = [name for part in parts for name in part.names]
    named = named or sorted((v for v in values if not v.isdecimal()), key=len, reverse=True)
    return Drug(tuple(named), tuple(code for part in parts for code in part.codes))


def route_of(resource: Resource) -> str:
    dosages = objects(resource.get("dosageInstruction") or [resource.get("dosage")])
    return words_of(*(dosage.get("route") for dosage in dosages))


def schedule_of(request: Resource, zone: tzinfo | None) -> tuple[datetime | None, datetime | None]:
    """Returns when an order's doses start and end. Either is None if the order does not say."""
    timings = [dosage.get("timing") for dosage in objects(request.get("dosageInstruction"))]
    periods = [child(timing, "repeat", "boundsPeriod") for timing in timings]
    for timing in timings:
        if isinstance(events := child(timing, "event"), list):
            periods = [*filter(None, periods), *({"start": at, "end": at} for at in events)]
    if not any(periods):
        periods = [child(request, "dispenseRequest", "validityPeriod")]
    starts, ends = ([instant(child(p, edge), zone) for p in periods] for edge in ("start", "end"))
    end = max(filter(None, ends)) if all(ends) else None
    return min(filter(None, starts), default=None), end


def is_an_order(request: Resource) -> bool:
    """Returns whether a request is a firm order to be carried out in the hospital.

    Proposals, home medications and as-needed orders are not.
    """
    dosages = objects(request.get("dosageInstruction"))
    return not (
        request.get("intent") in _NOT_YET_ORDERS
        or request.get("doNotPerform")
        or bare_codes(objects(request.get("category"))) & _TAKEN_AT_HOME
        or all(map(_as_needed, dosages or [request]))
    )


def _as_needed(element: Resource) -> bool:
    return bool(element.get("asNeededBoolean") or element.get("asNeededCodeableConcept"))


def due_of(request: Resource) -> object:
    """Returns when a ServiceRequest is to be carried out or else when it was written."""
    return (
        request.get("occurrenceDateTime")
        or child(request, "occurrencePeriod", "start")
        or child(request, "occurrenceTiming", "repeat", "boundsPeriod", "start")
        or request.get("authoredOn")
    )
