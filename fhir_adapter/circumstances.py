"""Finds a patient's circumstances, such as dialysis, and their dates.

They are read from Conditions, orders and doses.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, time, timedelta, tzinfo
from functools import lru_cache
from types import MappingProxyType

from pydantic import BaseModel

from fhir_adapter.datatypes import (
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
)
from fhir_adapter.history_rules import CircumstanceRule, Gestation, HistoryRules, icd_codes
from fhir_adapter.medications import (
    Drug,
    FindMedication,
    drug_of,
    due_of,
    is_an_order,
    route_of,
    schedule_of,
)
from fhir_adapter.vocabulary import Word, usual_meaning, words_of
from sepsis_engine import HOUR
from sepsis_engine.medical_history import Circumstance, EarlierResult, MedicalHistory

_ACTIVE = {"active", "recurrence", "relapse"}
_BEFORE_ADMISSION = 24 * HOUR
_WEEK = timedelta(weeks=1)
_WEEKS = re.compile(r"Z3A(\d\d)|(\d\d) weeks? gestation(?: of pregnancy)?", re.IGNORECASE)
_OVER_42_WEEKS = 42
_LONGEST_SOURCE = 80
_DRUGS = ("MedicationRequest", "MedicationAdministration")
_NO_ENCOUNTERS: Mapping[str, datetime | None] = MappingProxyType({})

_Span = tuple[datetime | None, datetime | None]


class DatedCircumstance(BaseModel, frozen=True):
    circumstance: Circumstance
    start: datetime | None = None
    end: datetime | None = None
    this_stay: bool = False
    """Whether the circumstance counts only if it is known to have begun with this admission."""

    def holds(self, at: datetime, admitted: datetime | None) -> bool:
        if self.this_stay and (self.start or LONG_AGO) < (admitted or at) - _BEFORE_ADMISSION:
            return False
        return (self.start is None or self.start <= at) and (self.end is None or at < self.end)


def history_at(
    dated: Iterable[DatedCircumstance],
    baselines: Sequence[EarlierResult],
    at: datetime,
    admitted: datetime | None,
) -> MedicalHistory:
    """Returns the patient's history at a moment: their baselines and circumstances then.

    If several records show one circumstance, the one that is named does not depend on their order.
    """
    holding = (each.circumstance for each in dated if each.holds(at, admitted))
    by_key = {each.key: each for each in sorted(holding, key=lambda c: (c.key, c.source))}
    return MedicalHistory(circumstances=tuple(by_key.values()), baselines=tuple(baselines))


def as_source(name: str) -> str:
    """Returns the EHR's name for something as one short line, since audit records repeat it."""
    return "".join(filter(str.isprintable, " ".join(name.split())))[:_LONGEST_SOURCE]


class CircumstanceReader:
    def __init__(self, rules: HistoryRules, zone: tzinfo | None) -> None:
        self.rules, self._zone = rules, zone
        self._keys_of_drug = lru_cache(maxsize=8192)(self._match_drug)
        self._keys_of_diagnosis = lru_cache(maxsize=8192)(self._match_diagnosis)

    def read(
        self,
        resources: Sequence[Resource],
        find: FindMedication = lambda _: None,
        encounter_starts: Mapping[str, datetime | None] = _NO_ENCOUNTERS,
    ) -> tuple[DatedCircumstance, ...]:
        """Returns the circumstances that one patient's resources show.

        A resource without a date takes the start of its Encounter.
        """
        conditions = [
            (each, self._date_of(each, encounter_starts))
            for each in resources
            if each.get("resourceType") == "Condition" and not _is_in_doubt(each)
        ]
        found = [
            *(dated for each, at in conditions for dated in self._diagnosed(each, at, conditions)),
            *(dated for each in resources for dated in self._ordered(each, find, encounter_starts)),
        ]
        return tuple(dict.fromkeys(found))

    def matters(self, resource: Resource, find: FindMedication) -> bool:
        """Returns whether the resource could show or end a circumstance, whatever its status."""
        if resource.get("resourceType") == "Condition":
            return any(self._keys_of_diagnosis(*_codes_and_names(resource.get("code"))))
        return bool(self._keys_of_order(resource, find)[0])

    def _diagnosed(
        self,
        condition: Resource,
        at: datetime | None,
        conditions: Sequence[tuple[Resource, datetime | None]],
    ) -> Iterator[DatedCircumstance]:
        coded, named = _codes_and_names(condition.get("code"))
        abated = self._time(condition, "abatement", "end")
        # A Condition that is not active counts only for the time that it is known to have held.
        if not (abated or bare_codes([condition.get("clinicalStatus")]) & _ACTIVE):
            return
        onset = self._time(condition, "onset", "start")
        began = min(filter(None, (at, onset)), default=None)
        for key in self._keys_of_diagnosis(coded, named)[0]:
            rule = self.rules.circumstances[key]
            endings = [
                ended
                for other, ended in conditions
                if key in self._keys_of_diagnosis(*_codes_and_names(other.get("code")))[1]
                and not (began and ended and ended < began)
            ]
            if None in endings or not (span := _span(rule, condition, at, onset)):
                continue
            ends = [end + rule.hours_after * HOUR for end in (abated, *endings) if end]
            end = min(filter(None, (span[1], *ends)), default=None)
            yield _dated(
                key, rule, [*named, *sorted(bare_codes([condition.get("code")]))], span[0], end
            )

    def _ordered(
        self,
        resource: Resource,
        find: FindMedication,
        encounter_starts: Mapping[str, datetime | None],
    ) -> Iterator[DatedCircumstance]:
        keys, named = self._keys_of_order(resource, find)
        for key in keys:
            rule = self.rules.circumstances[key]
            if span := self._span_of_order(rule, resource):
                start = span[0] or _encounter_start(resource, encounter_starts)
                yield _dated(key, rule, named, start, span[1])

    def _span_of_order(self, rule: CircumstanceRule, resource: Resource) -> _Span | None:
        kind, status = resource["resourceType"], resource.get("status")
        if kind == "MedicationAdministration":
            start, end = (self._time(resource, "effective", edge) for edge in ("start", "end"))
            action = Word("action", words_of(*objects(resource.get("statusReason"))))
            is_carried_out = status in ("completed", "in-progress") or (
                status == "unknown" and usual_meaning(action) == "given"
            )
            is_running = child(resource, "dosage", "rateQuantity", "value") != 0
            is_given = start and is_running and is_carried_out
            last = end or start
            return (start, last + (rule.lasts_hours or 1) * HOUR) if is_given and last else None
        if kind == "ServiceRequest":
            start = boundary(due_of(resource), self._zone, time.min)
            end = boundary(child(resource, "occurrencePeriod", "end"), self._zone, time.max)
            is_meant = is_an_order(resource)
        else:
            start, end = schedule_of(resource, self._zone)
            start = start or boundary(resource.get("authoredOn"), self._zone, time.min)
            # A home medication counts too, and some EHRs give those the intent `plan`.
            is_meant = resource.get("intent") not in ("proposal", "option")
            is_meant &= not resource.get("doNotPerform")
        has_run = status == "active" or (status == "completed" and start and end)
        return (start, end) if is_meant and has_run else None

    def _keys_of_order(
        self, resource: Resource, find: FindMedication
    ) -> tuple[Sequence[str], Sequence[str]]:
        """Returns the circumstances that an order or a dose shows, and its names and codes."""
        if resource.get("resourceType") in _DRUGS:
            drug = drug_of(resource, find)
            return self._keys_of_drug(drug, _dosage(resource)), [*drug.names, *drug.codes]
        if resource.get("resourceType") != "ServiceRequest":
            return (), ()
        coded, named = _codes_and_names(resource.get("code"))
        rules = self.rules.circumstances.items()
        return [key for key, rule in rules if rule.orders.match(coded, named)], [*named, *coded]

    def _match_drug(self, drug: Drug, dosage: str) -> list[str]:
        return [
            key
            for key, rule in self.rules.circumstances.items()
            if any(each.match(drug.codes, drug.names, dosage) for each in rule.medications)
        ]

    def _match_diagnosis(
        self, coded: tuple[str, ...], named: tuple[str, ...]
    ) -> tuple[list[str], list[str]]:
        """Returns the circumstances that a diagnosis shows, and those that it ends."""
        rules, has_weeks = self.rules.circumstances.items(), _weeks(coded, named) is not None
        return (
            [k for k, r in rules if r.diagnoses.match(coded, named) or (r.gestation and has_weeks)],
            [key for key, rule in rules if rule.ended_by.match(coded, named)],
        )

    def _date_of(
        self, condition: Resource, encounter_starts: Mapping[str, datetime | None]
    ) -> datetime | None:
        recorded = boundary(condition.get("recordedDate"), self._zone, time.min)
        during = _encounter_start(condition, encounter_starts)
        return recorded or during or self._time(condition, "onset", "start")

    def _time(self, resource: Resource, prefix: str, edge: str) -> datetime | None:
        written = resource.get(f"{prefix}DateTime") or child(resource, f"{prefix}Period", edge)
        return boundary(written, self._zone, time.min)


class Circumstances:
    """Collects from files, by patient, the few resources that bear on a history."""

    def __init__(self, reader: CircumstanceReader, zone: tzinfo | None) -> None:
        self.reader, self._zone = reader, zone
        self._medications: dict[str, Resource] = {}
        self._kept: dict[object, tuple[datetime, Resource]] = {}

    def know(self, resource: Resource) -> bool:
        """Notes a Medication for later. Returns whether `add` should be shown the resource."""
        if (kind := resource.get("resourceType")) == "Medication":
            self._medications[str(resource.get("id"))] = resource
        return kind in (*_DRUGS, "Condition", "ServiceRequest")

    def add(self, resource: Resource) -> None:
        """Keeps a resource if it bears on a patient's history.

        Of several copies of one resource, the last updated is kept or, without such dates, the last
        added.
        """
        key = (resource["resourceType"], str(resource["id"])) if resource.get("id") else None
        updated = instant(child(resource, "meta", "lastUpdated"), self._zone) or LONG_AGO
        if key in self._kept and updated < self._kept[key][0]:
            return
        if self.reader.matters(resource, self._medications.get):
            self._kept[key or len(self._kept)] = updated, resource
        # A Condition that has been recoded or deleted no longer shows what it did.
        elif key and key[0] == "Condition":
            self._kept[key] = updated, {}

    def by_patient(
        self, survivors: Mapping[str, str], encounter_starts: Mapping[str, datetime | None]
    ) -> dict[str, tuple[DatedCircumstance, ...]]:
        joined = defaultdict[str, list[Resource]](list)
        for _, each in self._kept.values():
            if patient := reference_id(each.get("subject"), "Patient"):
                joined[survivors.get(patient, patient)].append(each)
        find = self._medications.get
        return {name: self.reader.read(own, find, encounter_starts) for name, own in joined.items()}


def _codes_and_names(concept: object) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return codes(concept), tuple(names(concept))


def _is_in_doubt(condition: Resource) -> bool:
    """Returns whether a diagnosis has a verification status other than confirmed."""
    status = condition.get("verificationStatus")
    said = {word.casefold() for word in bare_codes([status]) or names(status)}
    return bool(status) and "confirmed" not in said


def _weeks(coded: Iterable[str], named: Iterable[str]) -> int | None:
    found = next(filter(None, map(_WEEKS.fullmatch, (*icd_codes(coded), *named))), None)
    return min(int(found[1] or found[2]), _OVER_42_WEEKS) if found else None


def _encounter_start(resource: Resource, starts: Mapping[str, datetime | None]) -> datetime | None:
    return starts.get(reference_id(resource.get("encounter"), "Encounter") or "")


def _span(
    rule: CircumstanceRule, condition: Resource, at: datetime | None, onset: datetime | None
) -> _Span | None:
    """Returns the period during which a diagnosis counts, or None if it never does.

    The period starts when the diagnosis was recorded, but its end is counted from the onset.
    """
    if rule.gestation:
        span = _gestation(rule.gestation, condition, at, may_be_conception=at == onset)
        latest = onset and onset + rule.gestation.until_weeks * _WEEK
        return span and (span[0], min(filter(None, (span[1], latest)), default=None))
    return at, min(at, onset or at) + rule.lasts_hours * HOUR if at and rule.lasts_hours else None


def _gestation(
    rule: Gestation, condition: Resource, at: datetime | None, may_be_conception: bool
) -> _Span | None:
    weeks = _weeks(*_codes_and_names(condition.get("code")))
    weeks_then = rule.least_weeks if weeks is None else weeks
    # Z3A.00 gives no weeks, and an early pregnancy without a date may not be past the limit.
    if weeks == 0 or ((at is None or may_be_conception) and weeks_then < rule.from_weeks):
        return None
    if at is None:
        return None, None
    left = rule.until_weeks - (0 if may_be_conception else weeks_then)
    return at + max(rule.from_weeks - weeks_then, 0) * _WEEK, at + left * _WEEK


def _dosage(resource: Resource) -> str:
    """Returns a medication's route and dosage as text, adding "infusion" if it has a rate."""
    dosages = objects(resource.get("dosageInstruction") or [resource.get("dosage")])
    amounts = [*dosages, *(each for d in dosages for each in objects(d.get("doseAndRate")))]
    has_rate = any(child(a, "rateQuantity", "value") or a.get("rateRatio") for a in amounts)
    doses = (a.get("doseQuantity") or a.get("dose") for a in amounts)
    said = (f"{child(dose, 'value')} {child(dose, 'unit')}" for dose in doses if dose)
    written = filter(None, (text(dosage.get("text")) for dosage in dosages))
    return " ; ".join([route_of(resource), *written, *said, *["infusion"] * has_rate])


def _dated(
    key: str,
    rule: CircumstanceRule,
    named: Sequence[str],
    start: datetime | None,
    end: datetime | None,
) -> DatedCircumstance:
    circumstance = Circumstance(key=key, label=rule.label, source=as_source(named[0]))
    return DatedCircumstance(
        circumstance=circumstance, start=start, end=end, this_stay=rule.this_stay
    )
