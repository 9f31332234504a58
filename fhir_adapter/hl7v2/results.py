"""Converts an ORU message's results to Observations, so that they are read as polled ones are."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fhir_adapter.datatypes import HL7, Resource, codes
from fhir_adapter.hl7v2.datatypes import Times, concept
from fhir_adapter.hl7v2.message import ERASED, Message, Segment, groups
from fhir_adapter.hl7v2.versions import WHOLE_ORDER
from fhir_adapter.mapping import CodeMap, Match
from fhir_adapter.results import FEED_PREFIX, RETRACTED
from fhir_adapter.specimens import vessel_in
from sepsis_engine import READABLE

FLOWSHEET = "flowsheet"
"""The system given to a code that names none and is outside any order.

It keeps flowsheet rows apart from lab tests, which may use the same numbers.
"""

LabTime = Literal["collection", "OBX-14"]

_STATUSES = {"F": "final", "P": "preliminary", "C": "corrected", "A": "amended", "": "unknown"}
_STATUSES |= {"D": "entered-in-error", "W": "entered-in-error", "X": "cancelled"}
_UNVERIFIED, _UNCHANGED, _NO_RESULT = ("R", "S"), ("U", "V", "B"), ("I", "O", "N")
_VITAL_SIGNS = re.compile(r"vital|\b(8716-3|85353-1|MDC)", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[\d.,]+")
_POWER_OF_TEN = re.compile(r"[x×* ]*10\^\d+ ?/[^^]*", re.IGNORECASE)
_UNIT_CODE = re.compile(r"\d+|\d{3,}[-\w]*|[A-Z]*\d{3,}")
"""Matches a manufacturer's number for a unit, in which case the unit's text is read instead."""
_UCUM = "http://unitsofmeasure.org"
_LONGEST_ID_PART = 60


@dataclass(frozen=True)
class ResultReader:
    codes: CodeMap
    lab_time: LabTime = "collection"
    unverified: bool = False

    def observations(
        self, message: Message, segments: Sequence[Segment], times: Times
    ) -> list[Resource]:
        """Returns one patient's results as Observations without a subject.

        A later version of a result gets the same id.
        """
        # Flowsheet rows can come before any OBR.
        orders = groups([message.first("OBR", ()), *segments], "OBR")
        found = [each for order in orders for each in self._of_order(message, order, times)]
        kept: dict[tuple[str, str], Resource] = {}
        repeats: Counter[tuple[str, str]] = Counter()
        for observation in found:
            key = name, time = observation["id"], observation["effectiveDateTime"]
            # Two values with one id and time are separate results, but a deletion and a value are
            # versions of the same result.
            if key in kept and not {kept[key]["status"], observation["status"]} & {*RETRACTED}:
                repeats[key] += 1
                observation["id"] = f"{name}:{repeats[key] + 1}"
            kept[observation["id"], time] = observation
        return list(kept.values())

    def _of_order(self, message: Message, order: list[Segment], times: Times) -> Iterator[Resource]:
        obr, spm = order[0], message.first("SPM", order)
        results, number = self._results(order), obr.get(3) or obr.get(2)
        is_cancelled = obr.get(25).upper() == "X" and number
        if not (results or is_cancelled):
            return
        panel = concept(obr, 4)
        ordered = bool(panel["coding"] or panel["text"])
        shared = _about_order(order, panel, ordered, times)
        if not results:
            name = _name(message.sender, number, obr.get(4), WHOLE_ORDER)
            when = times.first(spm.get(17), obr.get(7))
            yield shared | {
                "id": name,
                "status": "cancelled",
                "code": panel,
                "effectiveDateTime": when,
            }
        tests = Counter((obx.get(3), obx.get(4)) for obx in results)
        for obx in results:
            if not (status := self._status(obx, obr)):
                continue
            code = concept(obx, 3, None if ordered else FLOWSHEET)
            is_lab = ordered and self._is_lab(code)
            collected, observed = (spm.get(17), obr.get(7)), obx.get(14)
            is_series = tests[obx.get(3), obx.get(4)] > 1
            by_sample = is_lab and self.lab_time == "collection" and not is_series
            time = times.first(*collected, observed) if by_sample else times.first(observed)
            time = time or times.first(*collected)
            # A lab result is identified by its order, since its time can be corrected. A vital sign
            # is identified by its time, since a monitor may give all its values one order number.
            place = (number, obr.get(4)) if is_lab and number else (time or "",)
            test = obx.get(3) or obx.get(3, 4) or code["text"]
            name = _name(message.sender, *place, test, obx.get(4))
            said = {"id": name, "status": status, "code": code, "effectiveDateTime": time}
            yield shared | _value(obx) | said

    def _status(self, obx: Segment, obr: Segment) -> str | None:
        """Returns the FHIR status of an OBX, or None if the segment holds no result."""
        of_order, value = obr.get(25).upper(), obx.written(5).strip()
        letter = "X" if of_order == "X" else obx.get(11).upper()
        letter = letter or (of_order if of_order in _STATUSES else "")
        if letter in _NO_RESULT or (letter in _UNCHANGED and not value):
            return None
        if letter in _UNVERIFIED:
            return "preliminary" if self.unverified else "registered"
        status = "final" if letter in _UNCHANGED else _STATUSES.get(letter, letter)
        return "entered-in-error" if value == ERASED else status

    def _is_lab(self, code: Resource) -> bool:
        match = self.codes.match(tuple((c["system"], c["code"]) for c in code["coding"]))
        if isinstance(match, Match):
            return not READABLE[match.variable].bedside
        return not self.codes.is_bedside_panel(codes(code))

    def _results(self, order: Sequence[Segment]) -> list[Segment]:
        """Returns an order's OBX segments.

        Those that describe a specimen, such as its temperature, are left out.
        """
        found: list[Segment] = []
        of_specimen = False
        for segment in order:
            of_specimen = of_specimen or (segment.name == "SPM" and bool(found))
            if segment.name == "OBX" and (not of_specimen or self._is_lab(concept(segment, 3))):
                found.append(segment)
        return found


def _name(*parts: str) -> str:
    return FEED_PREFIX + ":".join(part[:_LONGEST_ID_PART] for part in parts if part)


def _about_order(order: list[Segment], panel: Resource, ordered: bool, times: Times) -> Resource:
    obr = order[0]
    is_vital = not ordered or _VITAL_SIGNS.search(obr.whole(4))
    category = {
        "system": f"{HL7}/observation-category",
        "code": "vital-signs" if is_vital else "laboratory",
    }
    about: Resource = {"resourceType": "Observation", "category": [{"coding": [category]}]}
    if ordered:
        kinds = {" ".join(each.components(4, 9)) for each in order if each.name == "SPM"}
        # With several kinds of specimen, such as urine and serum, no SPM can be tied to a result.
        kind = kinds.pop() if len(kinds) == 1 else " ".join(_source(obr))
        about["specimen"] = {
            "reference": f"Specimen/{obr.get(3).replace('/', '-')}",
            "display": f"{kind} {vessel_in(panel)}",
        }
    if reported := times.moment(obr.get(22)) or times.sent:
        about["issued"] = reported.isoformat()
        about["meta"] = {"lastUpdated": (times.sent or reported).isoformat()}
    return about


def _source(obr: Segment) -> list[str]:
    return next(obr.repetitions(15)).components(1, 2)


def _value(obx: Segment) -> Resource:
    kind, unit = obx.get(2).upper(), _unit(obx)
    said: Resource = {}
    if usual := obx.whole(7):
        said["referenceRange"] = [{"text": usual.strip("[( )]")}]
    if flags := [each.get(1) for each in obx.repetitions(8) if each.get(1)]:
        said["interpretation"] = [{"coding": [{"code": flag.upper()} for flag in flags]}]
    if obx.written(20):
        said["bodySite"] = concept(obx, 20)
    if kind in ("CE", "CWE", "CNE") and obx.get(5, 2):
        return said | {"valueCodeableConcept": concept(obx, 5)}
    value = obx.whole(5)
    if kind == "SN":
        comparator, number, separator, second = obx.components(5, 4)
        value = f"{comparator}{number}{separator or (' - ' if second else '')}{second}"
    if _NUMBER.fullmatch(value):
        return said | {"valueQuantity": {"value": value, **unit}}
    written = unit.get("code") or unit["unit"]
    return said | {"valueString": f"{value} {written}" if value[-1:].isdigit() else value}


def _unit(obx: Segment) -> dict[str, str]:
    # Senders forget to escape the ^ of 10^9/L.
    if found := _POWER_OF_TEN.match(obx.whole(6)):
        return {"unit": found[0]}
    code, name, system = obx.components(6, 3)
    if code and system.upper() == "UCUM":
        return {"code": code, "unit": name, "system": _UCUM}
    return {"unit": name if name and (not code or _UNIT_CODE.fullmatch(code)) else code}
