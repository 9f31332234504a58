"""Converts audit records to FHIR R4 AuditEvents, and cards to Provenance resources."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

from fhir.resources.R4B.auditevent import AuditEvent
from fhir.resources.R4B.provenance import Provenance

from fhir_adapter.datatypes import HL7
from fhir_adapter.results import is_from_feed
from sepsis_cds.audit import wording
from sepsis_cds.audit.entries import GAP, OPEN, REFUSED, TimelineEntry
from sepsis_cds.store.columns import storable
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, events

_Json = dict[str, Any]

_OURS = "urn:sepsis-cds"
_DICOM = "http://dicom.nema.org/resources/ontology/DCM"
_SERVICE = {"display": "sepsis-cds"}
_USER = re.compile(r"(Practitioner|PractitionerRole|Patient|RelatedPerson)/[A-Za-z0-9.-]+")
_LONGEST_TEXT = 100_000

_PATIENT_RECORD = ("110110", "Patient Record")
_APPLICATION = ("110100", "Application Activity")
_SECURITY = ("110113", "Security Alert")
_TYPES: dict[str, tuple[str, str]] = {
    events.SettingsChanged.KIND: _SECURITY,
    events.KeyHandedOver.KIND: _SECURITY,
    events.CallersRefused.KIND: _SECURITY,
}
_ACTIONS: dict[str, str] = {
    events.DataViewed.KIND: "R",
    events.ReadingsStored.KIND: "R",
    events.PatientIdentified.KIND: "R",
    events.FeedbackReceived.KIND: "C",
    events.WriteBackUpdated.KIND: "C",
    events.SettingsChanged.KIND: "U",
    events.TrailPruned.KIND: "D",
}


def audit_event(entry: TimelineEntry, patient_ids: Sequence[str], name: str | None) -> AuditEvent:
    """Converts a timeline entry to an AuditEvent.

    If the entry has an audit record, the last entity holds that record's whole content and its
    seal.
    """
    record, kind = entry.record, entry.record.kind if entry.record else entry.kind
    code, display = _TYPES.get(kind) or (_PATIENT_RECORD if patient_ids else _APPLICATION)
    named = {"name": _text(name)} if name else {}
    user = [{"who": _user(entry.user_id), "requestor": True} | named] if entry.user_id else []
    entities: list[_Json] = [
        {
            "what": {"reference": f"Patient/{patient_id}"},
            "type": _coding("audit-entity-type", "1", "Person"),
            "role": _coding("object-role", "1", "Patient"),
        }
        for patient_id in patient_ids
    ]
    if entry.card:
        entities.append({"what": _card(entry.card), "name": "card"})
    if entry.value:
        entities.append({"what": _observation(entry.value.observation)})
    if record:
        sealed = {"content": record.body, "key": record.key_id, "seal": record.mac.hex()}
        entities.append(
            {
                "what": _identified("audit-record", str(record.seq)),
                "type": _coding("audit-entity-type", "2", "System Object"),
                "detail": [{"type": name, "valueString": text} for name, text in sealed.items()],
            }
        )
    ended = {"end": max(entry.at, entry.until)} if entry.until and entry.until != OPEN else {}
    failed = entry.kind in (GAP, REFUSED) or (record and _failed(record.event))
    return AuditEvent.model_validate(
        {
            "id": entry.id,
            "type": {"system": _DICOM, "code": code, "display": display},
            "subtype": [
                {"system": f"{_OURS}:audit-event", "code": c}
                for c in dict.fromkeys((kind, entry.kind))
            ],
            "action": _ACTIONS.get(kind, "E"),
            "period": {"start": entry.at} | ended,
            "recorded": record.at if record else entry.at,
            "outcome": "4" if failed else "0",
            "outcomeDesc": _text(entry.text),
            "agent": [*user, {"who": _SERVICE, "requestor": not user}],
            "source": {"observer": _SERVICE},
            "entity": entities,
        }
    )


def provenance(
    call: events.HookAnswered,
    at: datetime,
    patient_id: str,
    used: Sequence[ReadingVersion],
    zone: tzinfo,
) -> Provenance:
    """Builds the Provenance of a card, which lists the values, model and settings behind it.

    A card is not a FHIR resource, so the target identifies it by its uuid.
    """
    assert call.card
    values: dict[str, list[str]] = {}
    for version in used:
        taken = f"{wording.value(version)} at {wording.when(version.time, zone)}"
        values.setdefault(version.observation, []).append(taken)
    sources = [
        _observation(observation) | {"display": "; ".join(taken)}
        for observation, taken in values.items()
    ]
    sources += [_identified("model", call.model), _identified("config", call.config)]
    sources.append({"reference": f"Patient/{patient_id}"})
    return Provenance.model_validate(
        {
            "id": call.card["uuid"],
            "target": [_card(call.card["uuid"]) | {"display": _text(call.card["summary"])}],
            "recorded": at,
            "reason": [{"text": wording.why_decided(call.rule)}],
            "agent": [
                {
                    "type": {
                        "coding": [_coding("provenance-participant-type", "author", "Author")]
                    },
                    "who": _SERVICE | _identified("model", call.model),
                }
            ],
            "entity": [{"role": "source", "what": what} for what in sources],
        }
    )


def _failed(event: Event) -> bool:
    match event:
        case events.MessageUpdated() | events.PollChanged() if event.error:
            return True
        case events.MessageUpdated(outcome="abandoned") | events.DataViewed(outcome="refused"):
            return True
        case events.FeedbackReceived(unknown_card=True) | events.HookAnswered(rule="no_data"):
            return True
    return isinstance(event, events.CallersRefused)


def _user(user_id: str) -> _Json:
    return {"reference": user_id} if _USER.fullmatch(user_id) else {"display": _text(user_id)}


def _observation(name: str) -> dict[str, Any]:
    """Returns a FHIR Reference to the source of a value.

    A result from the HL7 v2 feed has no address on the FHIR server, so it gets an identifier
    instead.
    """
    return (
        _identified("hl7v2-result", name)
        if is_from_feed(name)
        else {"reference": f"Observation/{name}"}
    )


def _card(uuid: str) -> _Json:
    return {"identifier": {"system": "urn:ietf:rfc:3986", "value": f"urn:uuid:{uuid}"}}


def _identified(kind: str, value: str) -> _Json:
    return {"identifier": {"system": f"{_OURS}:{kind}", "value": value}}


def _coding(system: str, code: str, display: str) -> _Json:
    return {"system": f"{HL7}/{system}", "code": code, "display": display}


def _text(text: str) -> str:
    """Returns the text as a valid FHIR string: never blank, and without control characters."""
    visible = "".join(c if c.isprintable() else " " for c in storable(text[:_LONGEST_TEXT]))
    return visible.strip() or "(blank)"
