"""Reads medications, cultures and ventilation from whichever resources record them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache, partial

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
    text,
    written_time,
)
from fhir_adapter.drugs import Classed, classify, is_infusion
from fhir_adapter.fluids import is_fast, with_volume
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
from fhir_adapter.vocabulary import Word, words_of
from sepsis_engine.text import mentions
from sepsis_engine.treatments import Treatment, TreatmentKind

_DAY = timedelta(days=1)
_NO_DATE = datetime(1970, 1, 1, tzinfo=UTC)
_NEVER_DONE = frozenset(
    {"cancelled", "draft", "entered-in-error", "not-done", "on-hold", "preparation", "revoked"}
)
_LEAST_INFUSION = timedelta(minutes=10)
_DECISIVE = (TreatmentKind.ANTIMICROBIAL, TreatmentKind.ANTIVIRAL, TreatmentKind.VASOPRESSOR)
_PER_TIME = re.compile(r"[/.](min|h)|^$", re.IGNORECASE)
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
    """Collects the treatments in resources, by patient.

    Pass every resource to `know` before passing any to `read`, so that references can be resolved.
    """

    def __init__(
        self,
        codes: CodeMap,
        drugs: DrugClasses,
        zone: tzinfo | None,
        find_medication: FindMedication = lambda _: None,
    ) -> None:
        self._codes, self._zone = codes, zone
        self.unrecognised: Counter[Word] = Counter()
        """How often each word that could change a label was met and not understood."""
        self._medications: dict[str, Resource] = {}
        self._find = lambda name: self._medications.get(name) or find_medication(name)
        self._requests: dict[str, tuple[Resource, str]] = {}
        self._numbered: dict[str, str] = {}
        """Maps each Medication's identifiers, such as a formulary's code, to its id."""
        self._starts: dict[str, object] = {}
        self._specimens: dict[str, str] = {}
        self._found: defaultdict[str, dict[object, tuple[datetime, Treatment | None]]]
        self._found = defaultdict(dict)
        self._classed = lru_cache(maxsize=8192)(partial(classify, drugs=drugs, codes=codes))
        self.kind_of = lru_cache(maxsize=8192)(self._kind_of)
        self._readers: dict[str, Callable[[Resource], Treatment | None]] = {
            "MedicationRequest": self._order,
            "MedicationAdministration": self._dose,
            "Observation": self._culture_or_ventilation,
            "DiagnosticReport": self._culture_or_ventilation,
            "ServiceRequest": self._culture_or_ventilation,
            "Specimen": self._culture_or_ventilation,
            "Procedure": self._culture_or_ventilation,
            "Condition": self._diagnosis,
            "List": _withheld,
        }

    def know(self, resource: Resource) -> None:
        kind, name = resource.get("resourceType"), str(resource.get("id"))
        if kind == "Medication":
            self._medications[name] = resource
            for identifier in objects(resource.get("identifier")):
                self._numbered.setdefault(str(identifier.get("value")), name)
        elif kind == "Encounter":
            self._starts[name] = child(resource, "period", "start")
        elif kind == "MedicationRequest":
            what = {key: resource[key] for key in _OF_A_REQUEST if key in resource}
            self._requests[name] = what, route_of(resource)
        elif kind == "Specimen":
            self._specimens[name] = names_in(resource.get("type"))

    def reads(self, resource_type: object) -> bool:
        return resource_type in self._readers

    def read(self, resource: Resource, patient: str | None = None) -> None:
        """Records the treatment that a resource describes, if any.

        Of several copies of one resource, the last updated counts or, without such dates, the last
        read.
        """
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
        drug, route = drug_of(request, self._find), route_of(request)
        found = self._classed(drug, route, "")
        dosages = objects(request.get("dosageInstruction"))
        rates = (
            each.get("rateQuantity") for d in dosages for each in objects(d.get("doseAndRate"))
        )
        wording = " ".join([*drug.names, route, *(text(d.get("text")) or "" for d in dosages)])
        if found.kind is TreatmentKind.VASOPRESSOR and not (
            any(map(_is_a_rate, rates)) or is_infusion(found.drug, wording)
        ):
            found = Classed(TreatmentKind.OTHER_MEDICATION)
        order = self._medication(found, " ".join([*drug.names, route]), written, end)
        if not order.drug:
            return order._replace(done=False)
        is_active, is_stopped = (request.get("status") == each for each in ("active", "stopped"))
        return order._replace(
            done=False, scheduled=bool(start), active=is_active, stopped=is_stopped
        )

    def _dose(self, dose: Resource) -> Treatment | None:
        start, end = self._period(dose, "effective")
        method = names_in(child(dose, "dosage", "method"))
        # A dose whose status is unknown gives the hospital's own word for it as the reason.
        action = words_of(*objects(dose.get("statusReason"))) or "unknown"
        is_stated = dose.get("status") != "unknown"
        meant = "given" if is_stated else self._codes.meaning_of_word(Word("action", action))
        if meant == "not_given" or mentions(method, _WORDS["not_given"]):
            return None
        drug, route = drug_of(dose, self._find), route_of(dose)
        if request := self._requests.get(
            reference_id(dose.get("request"), "MedicationRequest") or ""
        ):
            ordered = drug_of(request[0], self._find)
            drug, route = Drug(ordered.names + drug.names, drug.codes), route or request[1]
        for code in () if request else sorted(bare_codes([dose.get("medicationCodeableConcept")])):
            if listed := self._numbered.get(code):
                reference = {"medicationReference": {"reference": f"Medication/{listed}"}}
                drug = Drug(drug.names + drug_of(reference, self._find).names, drug.codes)
        hint = names_in(dose.get("category")) + " bolus" * is_fast(dose)
        found = self._classed(drug, route, hint)
        if not start:
            is_antimicrobial = found.kind is TreatmentKind.ANTIMICROBIAL
            return _missing("a dose of an antimicrobial has no time") if is_antimicrobial else None
        if found.kind is TreatmentKind.UNNAMED_MEDICATION and self._requests:
            return None  # The dose's order will name the drug.
        wording, rate = " ".join([*drug.names, route]), child(dose, "dosage", "rateQuantity")
        if found.kind is TreatmentKind.VASOPRESSOR:
            has_run = _is_a_rate(rate) or (end and end - start >= _LEAST_INFUSION)
            if child(rate, "value") == 0 or not (
                has_run or is_infusion(found.drug, f"{wording} {hint} {method} {action}")
            ):
                found = Classed(TreatmentKind.OTHER_MEDICATION)
        if not meant and found.kind in _DECISIVE:
            found = found._replace(unrecognised=(*found.unrecognised, Word("action", action)))
        given = self._medication(found, wording, start, end)
        if given.kind is TreatmentKind.FLUID_BOLUS:
            return with_volume(given, dose, drug.names[0])
        if given.kind is TreatmentKind.VASOPRESSOR and _PER_KG_AND_MINUTE.fullmatch(_unit(rate)):
            return given._replace(
                rate=number if isinstance(number := child(rate, "value"), int | float) else None
            )
        return given

    def _medication(
        self, found: Classed, wording: str, start: datetime, end: datetime | None
    ) -> Treatment:
        if found.kind is TreatmentKind.OTHER_MEDICATION:
            day = start.replace(hour=0, minute=0, second=0, microsecond=0)
            return Treatment(found.kind, day, day + _DAY)
        unrecognised = () if found.route == "local" else found.unrecognised
        self.unrecognised.update(unrecognised)
        return Treatment(
            *(found.kind, start, end),
            drug=found.drug,
            route=found.route,
            wording=wording[:200] if found.drug else "",
            doubt=" and ".join(map(str, unrecognised)),
        )

    def _culture_or_ventilation(self, resource: Resource) -> Treatment | None:
        """Returns the culture or ventilation that a resource records, if it records either."""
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
        ventilated = (*_VENTILATION["words"], *_VENTILATION["devices"])
        if mentions(named, ventilated) and not mentions(named, _VENTILATION["unless"]):
            return TreatmentKind.VENTILATION
        return None

    def _ventilation(self, resource: Resource) -> Treatment | None:
        prefix = "performed" if resource["resourceType"] == "Procedure" else "effective"
        start, end = self._period(resource, prefix)
        setting = (
            f"{resource.get('valueString') or ''} {names_in(resource.get('valueCodeableConcept'))}"
        )
        # A date without a time suggests a billing code, which does not say when ventilation ran.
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
        is_device = mentions(names_in(resource.get("code")), _VENTILATION["devices"])
        if is_device and not mentions(setting, _VENTILATION["invasive"]):
            return None
        is_doubtful = mentions(setting, _VENTILATION["doubtful"]) and not mentions(
            setting, (*_VENTILATION["supported"], *_VENTILATION["invasive"])
        )
        doubt = f"the ventilator mode {setting.strip()[:60]!r}" if is_doubtful else ""
        active = resource.get("status") == "in-progress"
        return Treatment(TreatmentKind.VENTILATION, start, end, active=active, doubt=doubt)

    def _diagnosis(self, condition: Resource) -> Treatment | None:
        coded = {code.replace(".", "") for code in bare_codes([condition.get("code")])}
        doubted = bare_codes([condition.get("verificationStatus")]) & {
            "refuted",
            "entered-in-error",
        }
        if doubted or coded.isdisjoint(TREATMENTS["kidney_failure"]["codes"]):
            return None
        during = self._starts.get(reference_id(condition.get("encounter"), "Encounter") or "")
        written = (condition.get("onsetDateTime"), condition.get("recordedDate"), during)
        times = filter(None, (boundary(each, self._zone, time.min) for each in written))
        return Treatment(TreatmentKind.KIDNEY_FAILURE, min(times, default=_NO_DATE), None)

    def _period(self, resource: Resource, prefix: str) -> tuple[datetime | None, datetime | None]:
        start, end = (boundary(each, self._zone, time.min) for each in _written(resource, prefix))
        return start, end if start and end and end >= start else None


def withheld_medications(patient_id: str) -> Resource:
    """Returns a List resource that shows in a file that the EHR withheld the medications."""
    return {
        "resourceType": "List",
        "status": "current",
        "mode": "snapshot",
        "code": {"coding": [{"system": f"{HL7}/list-example-use-codes", "code": "medications"}]},
        "subject": {"reference": f"Patient/{patient_id}"},
        "emptyReason": {"coding": [{"system": f"{HL7}/list-empty-reason", "code": "withheld"}]},
    }


def _unit(quantity: object) -> str:
    return str(child(quantity, "code") or child(quantity, "unit") or "")


def _is_a_rate(quantity: object) -> bool:
    """Returns whether a quantity is a rate, since some sources put a single dose's amount there."""
    is_number = isinstance(child(quantity, "value"), int | float)
    return is_number and bool(_PER_TIME.search(_unit(quantity)))


def _without_repeats(found: list[Treatment]) -> list[Treatment]:
    """Removes duplicate treatments, as when several resources record one culture.

    Identical fluid boluses are all kept, since two bags that are hung together are two doses.
    """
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
    """Returns whether a time is only a date.

    Midnight counts, as sources put it for an unknown time.
    """
    moment = written_time(written)
    return moment is None or moment.time() == time.min


def _is_blood(said: str) -> bool:
    return bool(mentions(said, _CULTURES["blood"])) and not mentions(said, _CULTURES["not_blood"])
