"""Converts the doses, prescriptions and cultures in messages, so that stays can be labelled."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from fhir_adapter.datatypes import Resource
from fhir_adapter.hl7v2.datatypes import Times, concept
from fhir_adapter.hl7v2.message import Message, Segment, groups
from fhir_adapter.results import RefusedValueError
from fhir_adapter.values import parse_number

_CANCELLED = ("CA", "CR", "OC")
_STOPPED = ("DC", "DR", "OD")
_COMPLETION = dict.fromkeys(("", "CP", "PA"), "completed") | dict.fromkeys(("RE", "NA"), "not-done")


def treatments(message: Message, segments: Sequence[Segment], times: Times) -> Iterator[Resource]:
    """Yields one patient's doses, prescriptions and reports as FHIR resources without a subject.

    Each id is unique only within that patient.
    """
    for order in groups(segments, "OBR") if message.kind == "ORU" else ():
        yield _report(order[0], message.first("SPM", order), times)
    for order in groups([message.first("ORC", ()), *segments], "ORC"):
        if message.kind == "RAS":
            yield from (_dose(message, order, rxa, times) for rxa in order if rxa.name == "RXA")
        elif message.kind == "RDE" and any(each.name == "RXE" for each in order):
            yield _prescription(message, order, times)


def _report(obr: Segment, spm: Segment, times: Times) -> Resource:
    taken = times.first(spm.get(17), obr.get(7))
    return {
        "resourceType": "DiagnosticReport",
        "id": f"{obr.get(3) or taken}:{obr.get(4)}",
        "status": "cancelled" if obr.get(25) == "X" else "final",
        "code": concept(obr, 4),
        "specimen": {"display": spm.whole(4) or obr.whole(15)},
        "effectiveDateTime": taken,
    }


def _medication(given: Segment, field: int, order: Sequence[Segment]) -> Resource:
    """Returns a medication's CodeableConcept, including the names and codes of its RXC components.

    An infusion is often named after its bag, and only a component names the drug.
    """
    own, parts = concept(given, field), (concept(s, 2) for s in order if s.name == "RXC")
    every = [own, *parts]
    names = dict.fromkeys(filter(None, (each["text"] for each in every)))
    return {"coding": [c for each in every for c in each["coding"]], "text": " + ".join(names)}


def _dose(message: Message, order: Sequence[Segment], rxa: Segment, times: Times) -> Resource:
    orc, rxr = order[0], message.first("RXR", order)
    start, end = times.first(rxa.get(3)), times.first(rxa.get(4))
    is_undone = rxa.get(21) == "D" or orc.get(1) in _CANCELLED
    dosage: Resource = {"route": concept(rxr, 1)}
    with suppress(RefusedValueError):
        dosage["rateQuantity"] = {"value": parse_number(rxa.get(6)), "unit": rxa.get(7)}
    return {
        "resourceType": "MedicationAdministration",
        "id": f"{orc.get(2)}:{rxa.get(5)}:{start}",
        "status": "not-done" if is_undone else _COMPLETION.get(rxa.get(20), "unknown"),
        "statusReason": [{"text": rxa.whole(20)}],
        "medicationCodeableConcept": _medication(rxa, 5, order),
        "dosage": dosage,
        "effectivePeriod": {"start": start, "end": None if end == start else end},
    }


def _prescription(message: Message, order: Sequence[Segment], times: Times) -> Resource:
    orc, rxe, tq1 = order[0], message.first("RXE", order), message.first("TQ1", order)
    control, timing = orc.get(1), rxe.components(1, 6) if rxe.written(1) else orc.components(7, 6)
    stopped = (orc.get(15), orc.get(9), message.header.get(7)) if control in _STOPPED else ()
    start = times.first(tq1.get(7), timing[3])
    period = {"start": start, "end": times.first(*stopped, tq1.get(8), timing[4])}
    return {
        "resourceType": "MedicationRequest",
        "id": f"{orc.get(2) or orc.get(3) or start}:{rxe.get(2)}",
        "status": "cancelled" if control in _CANCELLED else "stopped" if stopped else "active",
        "intent": "order",
        "authoredOn": times.first(orc.get(9), message.header.get(7)),
        "medicationCodeableConcept": _medication(rxe, 2, order),
        "dosageInstruction": [
            {
                "timing": {"repeat": {"boundsPeriod": period}},
                "route": concept(message.first("RXR", order), 1),
                "asNeededBoolean": "PRN"
                in f"{tq1.whole(3)} {tq1.whole(9)} {timing[1]} {timing[5]}",
            }
        ],
    }
