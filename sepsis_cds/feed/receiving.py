"""From a frame to the rows that must be committed before it is acknowledged."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from fhir_adapter.hl7v2.acknowledgement import acknowledgement, refusal
from fhir_adapter.hl7v2.datatypes import identifiers
from fhir_adapter.hl7v2.message import FaultyMessageError, Message, Segment
from fhir_adapter.hl7v2.movements import EVENTS, MERGES, NEW_IDENTIFIER, UNMERGE, VISIT_CHANGES
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.store.inbox import Arrival, MessageState

_WANTED_ADT = {*EVENTS, *MERGES, *VISIT_CHANGES, NEW_IDENTIFIER, UNMERGE}
_LONGEST_LABEL = 100


class Received(NamedTuple):
    arrivals: list[Arrival]
    reply: bytes | None


def receive(frame: bytes, whole: bool, settings: FeedSettings, now: datetime) -> Received:
    """Turns a frame into the rows for the inbox, and the acknowledgement to send back.

    If the frame was too large, `whole` is false and `frame` is only its start.
    """
    try:
        message = Message(frame, settings.encoding)
    except FaultyMessageError as fault:
        arrival = Arrival(_digest(frame), now, "", "", "", MessageState.SET_ASIDE, frame)
        return Received([arrival._replace(reason=fault.reason)], refusal(now))

    labels = (message.sender, f"{message.kind}^{message.event}", message.header.get(10))
    sender, kind, control_id = (label[:_LONGEST_LABEL] for label in labels)
    # A resend is recognised by content, without the header's time: control ids start again, and an
    # interface engine may stamp a resend with a new time.
    digest = _digest("\r".join([*labels, *message.lines[1:]]).encode())
    arrival = Arrival(digest, now, sender, kind, control_id, MessageState.IGNORED)
    try:
        arrivals = _of_each_patient(message, arrival, settings) or [arrival]
        reason = None if whole or arrivals == [arrival] else "too_large"
        arrivals = [each._replace(reason=reason) for each in arrivals]
    except FaultyMessageError as fault:
        reason = fault.reason
        arrivals = [arrival._replace(state=MessageState.SET_ASIDE, content=frame, reason=reason)]
    return Received(arrivals, acknowledgement(message, settings.acknowledge, now, reason))


def cut_off(fragment: bytes, settings: FeedSettings, now: datetime) -> Arrival:
    """Returns the inbox row that sets aside the start of a frame that never ended.

    The fragment is kept but not acknowledged, so its sender resends the message.
    """
    named = receive(fragment, False, settings, now).arrivals[0]
    labels = (named.sender, named.kind, named.control_id)
    return Arrival(
        _digest(fragment), now, *labels, MessageState.SET_ASIDE, fragment, reason="cut_off"
    )


def identifier_in(segment: Segment, field: int, settings: FeedSettings) -> str | None:
    """Returns the patient's identifier in a field as `system|value`, or None if none fits.

    It is chosen by its assigning authority, and never by its position in the field.
    """
    sent = identifiers(segment, field)
    for authority, system in settings.authorities.items():
        for each in sent:
            if authority.casefold() in map(str.casefold, each.authorities):
                return f"{system}|{each.value}"
    return None


def _of_each_patient(message: Message, arrival: Arrival, settings: FeedSettings) -> list[Arrival]:
    if message.kind != "ORU" and not (message.kind == "ADT" and message.event in _WANTED_ADT):
        return []
    if message.header.get(11).upper() != settings.processing_id:
        raise FaultyMessageError("other_processing_id")
    about = [each for each in message.patients() if not _is_outreach(message, each, settings)]
    # An unmerge gets a row for each of its patients, so that it waits behind the messages of both.
    # Each row also names the other patient.
    others = [each[0] for each in about] if message.event == UNMERGE else []
    return [
        arrival._replace(
            digest=_digest(b"%s%d" % (arrival.digest, place)) if place else arrival.digest,
            state=MessageState.WAITING,
            content=message.about([*patient, *(pid for pid in others if pid is not patient[0])]),
            identifier=_identifier(patient, settings),
        )
        for place, patient in enumerate(about)
    ]


def _is_outreach(message: Message, patient: Sequence[Segment], settings: FeedSettings) -> bool:
    """Returns whether this is an outpatient who has no identifier of a configured authority.

    A laboratory also serves other practices' outpatients, under those practices' own numbers.
    """
    is_outpatient = settings.has_a_bed(message.first("PV1", patient).get(2).upper()) is False
    return is_outpatient and identifier_in(patient[0], 3, settings) is None


def _identifier(patient: Sequence[Segment], settings: FeedSettings) -> str:
    if found := identifier_in(patient[0], 3, settings):
        return found
    raise FaultyMessageError("unknown_authority" if identifiers(patient[0], 3) else "no_patient")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]
