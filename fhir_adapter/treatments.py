"""Medications, cultures and ventilation, from whichever resources record them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache

from fhir_adapter.datatypes import (
    HL7,
    LONG_AGO,
    Resource,
    bare_codes,
    boundary,
    child,
    codes,
    instant,
    names,
    objects,
    reference_id,
    written_time,
)
from fhir_adapter.fluids import fluid_kind, is_fast, with_volume
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import (
    Drug,
    DrugClasses,
    FindMedication,
    drug_of,
    due_of,
    is_an_order,
    route_of,
    schedule_of,
)
from fhir_adapter.specimens import names_in
from fhir_adapter.tables import TREATMENTS
from sepsis_engine.text import mentions
from sepsis_engine.treatments import Route, Treatment, TreatmentKind

_DAY = timedelta(days=1)
_NO_DATE = datetime(1970, 1, 1, tzinfo=UTC)
_NEVER_DONE = frozenset(
    {"cancelled", "draft", "entered-in-error", "not-done", "on-hold", "preparation", "revoked"}
)
_ROUTES: tuple[Route, ...] = ("local", "parenteral", "enteral")
_PER_KG_AND_MINUTE = re.compile(r"(ug|mcg|µg)/\(?kg[/.]min\)?", re.IGNORECASE)
_WORDS, _CULTURES, _VENTILATION = (
    TREATMENTS[t] for t in ("medications", "cultures", "ventilation")
)
_MEANT = {
    "blood_culture": TreatmentKind.BLOOD_CULTURE,
    "culture": TreatmentKind.OTHER_CULTURE,
    "ventilation": TreatmentKind.VENTILATION,
}
_OF_A_REQUEST = ("medicationCodeableConcept", "medicationReference", "contained")


class Treatments:
    """Collects them by patient. Whatever they refer to must first have been shown to `know`."""

    def __init__(
        self,
        codes: CodeMap,
        drugs: DrugClasses,
        zone: tzinfo | None,
        find_medication: FindMedication = lambda _: None,
    ) -> None:
        self._codes, self._drugs, self._zone = codes, drugs, zone
        self._medications: dict[str, Resource] = {}
        self._find = lambda name: self._medications.get(name) or find_medication(name)
        self._requests: dict[str, tuple[Resource, str]] = {}
        self._specimens: dict[str, str] = {}
        self._found: defaultdict[str, dict[object, tuple[datetime, Treatment | None]]]
        self._found = defaultdict(dict)
        self._classed = lru_cache(maxsize=8192)(self._class_of)
        self.kind_of = lru_cache(maxsize=8192)(self._kind_of)
        self._readers: dict[str, Callable[[Resource], Treatment | None]] = {
            "MedicationRequest": self._order,
            "MedicationAdministration": self._dose,
            "Observation": self._test,
            "DiagnosticReport": self._test,
            "ServiceRequest": self._test,
            "Specimen": self._test,
            "Procedure": self._test,
            "Condition": self._diagnosis,
            "List": _withheld,
        }

    def know(self, resource: Resource) -> None:
        kind, name = resource.get("resourceType"), str(resource.get("id"))
        if kind == "Medication":
            self._medications[name] = resource
        elif kind == "MedicationRequest":
            what = {key: resource[key] for key in _OF_A_REQUEST if key in resource}
            self._requests[name] = what, route_of(resource)
        elif kind == "Specimen":
            self._specimens[name] = names_in(resource.get("type"))

    def reads(self, resource_type: object) -> bool:
        return resource_type in self._readers

    def read(self, resource: Resource, patient: str | None = None) -> None:
        """Of several copies the last updated counts, or else the last read."""
        kind = resource.get("resourceType")
        if not (self.reads(kind) and (found := self._readers[str(kind)](resource))):
            return
        if not (patient := patient or reference_id(resource.get("subject"), "Patient")):
            return
        updated = instant(child(resource, "meta", "lastUpdated"), self._zone) or LONG_AGO
        done = str(resource.get("status")) not in _NEVER_DONE
        is_other = found.kind is TreatmentKind.OTHER_MEDICATION
        key = (kind, str(resource["id"])) if resource.get("id") and not is_other else (found, done)
        if updated >= self._found[patient].get(key, (LONG_AGO,))[0]:
            self._found[patient][key] = updated, found if done else None

    def read_all(self, resources: Iterable[Resource]) -> None:
        given = list(resources)
        for step in (self.know, self.read):
            for resource in given:
                step(resource)

    def by_patient(self) -> dict[str, list[Treatment]]:
        return {
            patient: _without_repeats([each for _, each in own.values() if each])
            for patient, own in self._found.items()
        }

    def _order(self, request: Resource) -> Treatment | None:
        start, end = schedule_of(request, self._zone)
        written = start or instant(request.get("authoredOn"), self._zone)
        if not (written and is_an_order(request)) or (end and end < written):
            return None
        found = self._medication(drug_of(request, self._find), route_of(request), written, end)
        status = request.get("status")
        found = found._replace(done=False)
        if not found.drug:
            return found
        return found._replace(
            scheduled=bool(start), active=status == "active", stopped=status == "stopped"
        )

    def _dose(self, dose: Resource) -> Treatment | None:
        start, end = self._period(dose, "effective")
        if mentions(names_in(child(dose, "dosage", "method")), _WORDS["not_given"]):
            return None
        drug, route = drug_of(dose, self._find), route_of(dose)
        if request := self._requests.get(
            reference_id(dose.get("request"), "MedicationRequest") or ""
        ):
            ordered = drug_of(request[0], self._find)
            drug, route = Drug(ordered.names + drug.names, drug.codes), route or request[1]
        if not start:
            is_antimicrobial = self._classed(drug, route)[0] is TreatmentKind.ANTIMICROBIAL
            return _missing("a dose of an antimicrobial has no time") if is_antimicrobial else None
        route = route or names_in(dose.get("category"))
        found = self._medication(drug, f"{route} bolus" if is_fast(dose) else route, start, end)
        if found.kind is TreatmentKind.FLUID_BOLUS:
            return with_volume(found, dose, drug.names[0])
        if found.kind is TreatmentKind.UNNAMED_MEDICATION and self._requests:
            return None  # Its order will have a name.
        rate = child(dose, "dosage", "rateQuantity")
        unit, number = str(child(rate, "code") or child(rate, "unit")), child(rate, "value")
        if found.kind is TreatmentKind.VASOPRESSOR and isinstance(number, int | float):
            if not number:
                return None
            return found._replace(rate=number if _PER_KG_AND_MINUTE.fullmatch(unit) else None)
        return found

    def _medication(
        self, drug: Drug, route: str, start: datetime, end: datetime | None
    ) -> Treatment:
        kind, name, how = self._classed(drug, route)
        if kind is TreatmentKind.OTHER_MEDICATION:
            day = start.replace(hour=0, minute=0, second=0, microsecond=0)
            return Treatment(kind, day, day + _DAY)
        wording = " ".join([*drug.names, route])[:200] if name else ""
        return Treatment(kind, start, end, drug=name, route=how, wording=wording)

    def _class_of(self, drug: Drug, route: str) -> tuple[TreatmentKind, str, Route | None]:
        named, drugs = " ".join(drug.names), self._drugs
        how = next((r for r in _ROUTES if mentions(route, TREATMENTS["routes"][r])), None)
        how = how or next(
            (r for r in _ROUTES[1:] if mentions(named, TREATMENTS["routes"][r])), None
        )
        if name := mentions(named, _WORDS["never_systemic"]):
            return TreatmentKind.ANTIMICROBIAL, name, "local"
        if name := mentions(named, _WORDS["inotropes"]):
            return TreatmentKind.VASOPRESSOR, name, how
        for kind, listed in (
            (TreatmentKind.ANTIMICROBIAL, drugs.antimicrobials),
            (TreatmentKind.VASOPRESSOR, drugs.vasopressors),
        ):
            if name := listed.drug_in(named, drug.codes):
                local = mentions(f"{named} {route}", listed.unless)
                name = TREATMENTS["same_drug"].get(name, name.casefold())
                return kind, name, "local" if local else how
        # A terminology's own name for a plain fluid lists its salts as if they were additives.
        if fluid := fluid_kind(drug.names[0] if drug.names else "", route) or fluid_kind(
            named, route
        ):
            return fluid, "fluid bolus", how
        other = TreatmentKind.OTHER_MEDICATION if drug.names else TreatmentKind.UNNAMED_MEDICATION
        return other, "", None

    def _test(self, resource: Resource) -> Treatment | None:
        """A culture or ventilation."""
        resource_type = resource["resourceType"]
        concept = resource.get("type" if resource_type == "Specimen" else "code")
        if not (kind := self.kind_of(codes(concept), " ".join(names(concept)))):
            return None
        ordered = resource_type == "ServiceRequest"
        if kind is TreatmentKind.VENTILATION:
            return None if ordered else self._ventilation(resource)
        if ordered and not is_an_order(resource):
            return None
        reference = resource.get("specimen")
        for each in objects(reference) or objects([reference]):
            said = (
                f"{each.get('display')} {self._specimens.get(reference_id(each, 'Specimen') or '')}"
            )
            kind = TreatmentKind.BLOOD_CULTURE if _is_blood(f"{names_in(concept)} {said}") else kind
        whens = (
            resource.get("collection") if resource_type == "Specimen" else resource,
            {"Specimen": "collected", "Procedure": "performed"}.get(resource_type, "effective"),
        )
        written = due_of(resource) if ordered else _written(*whens)[0]
        if not (start := boundary(written, self._zone, time.min)):
            # A Specimen without a time is dated by its tests.
            matters = kind is TreatmentKind.BLOOD_CULTURE and resource_type == "Observation"
            return _missing("a blood culture has no time") if matters else None
        return Treatment(kind, start, start + _DAY if _is_a_date(written) else None, not ordered)

    def _kind_of(self, coded: tuple[str, ...], named: str) -> TreatmentKind | None:
        if meant := self._codes.meaning_of(coded):
            return _MEANT.get(meant)
        if mentions(named, _CULTURES["words"]) and not mentions(named, _CULTURES["unless"]):
            return TreatmentKind.BLOOD_CULTURE if _is_blood(named) else TreatmentKind.OTHER_CULTURE
        if mentions(named, _VENTILATION["words"]) and not mentions(named, _VENTILATION["unless"]):
            return TreatmentKind.VENTILATION
        return None

    def _ventilation(self, resource: Resource) -> Treatment | None:
        prefix = "performed" if resource["resourceType"] == "Procedure" else "effective"
        start, end = self._period(resource, prefix)
        setting = (
            f"{resource.get('valueString') or ''} {names_in(resource.get('valueCodeableConcept'))}"
        )
        # A billing code has only a date.
        billed = not end and _is_a_date(_written(resource, prefix)[0])
        number = child(resource, "valueQuantity", "value")
        is_on = (
            prefix == "performed"
            or setting.strip()
            or resource.get("valueBoolean")
            or number not in (None, 0, "0")
        )
        if not (start and is_on) or billed or mentions(setting, _VENTILATION["unless"]):
            return None
        active = resource.get("status") == "in-progress"
        return Treatment(TreatmentKind.VENTILATION, start, end, active=active)

    def _diagnosis(self, condition: Resource) -> Treatment | None:
        coded = {code.replace(".", "") for code in bare_codes([condition.get("code")])}
        doubted = bare_codes([condition.get("verificationStatus")]) & {
            "refuted",
            "entered-in-error",
        }
        if doubted or coded.isdisjoint(TREATMENTS["kidney_failure"]["codes"]):
            return None
        return Treatment(TreatmentKind.KIDNEY_FAILURE, _NO_DATE, None)

    def _period(self, resource: Resource, prefix: str) -> tuple[datetime | None, datetime | None]:
        start, end = (boundary(each, self._zone, time.min) for each in _written(resource, prefix))
        return start, end if start and end and end >= start else None


def withheld_medications(patient_id: str) -> Resource:
    """Stands in a file for the medications that the EHR would not give."""
    return {
        "resourceType": "List",
        "status": "current",
        "mode": "snapshot",
        "code": {"coding": [{"system": f"{HL7}/list-example-use-codes", "code": "medications"}]},
        "subject": {"reference": f"Patient/{patient_id}"},
        "emptyReason": {"coding": [{"system": f"{HL7}/list-empty-reason", "code": "withheld"}]},
    }


def _without_repeats(found: list[Treatment]) -> list[Treatment]:
    """Several resources tell of one culture. Two bags that are hung together are two doses."""
    keys = (
        (each, n if each.kind is TreatmentKind.FLUID_BOLUS else 0) for n, each in enumerate(found)
    )
    return [each for each, _ in dict.fromkeys(keys)]


def _withheld(listed: Resource) -> Treatment | None:
    said = bare_codes([listed.get("code"), listed.get("emptyReason")])
    return (
        _missing("the medications could not be read")
        if said >= {"medications", "withheld"}
        else None
    )


def _missing(what: str) -> Treatment:
    return Treatment(TreatmentKind.MISSING, _NO_DATE, None, wording=what)


def _written(element: object, prefix: str) -> tuple[object, object]:
    period = child(element, f"{prefix}Period")
    point = child(element, f"{prefix}DateTime") or child(element, f"{prefix}Instant")
    return point or child(period, "start"), child(period, "end")


def _is_a_date(written: object) -> bool:
    """Sources that must give a time put midnight where they have none."""
    moment = written_time(written)
    return moment is None or moment.time() == time.min


def _is_blood(said: str) -> bool:
    return bool(mentions(said, _CULTURES["blood"])) and not mentions(said, _CULTURES["not_blood"])
