"""Reads reviewers' verdicts on stays. Each is an audit record, and outranks the rule's label."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection

from sepsis_cds.store import cases
from sepsis_cds.store.audit_records import about
from sepsis_cds.trail import records
from sepsis_cds.trail.events import VerdictGiven
from sepsis_engine.labels.history import Label

Verdicts = Mapping[str, VerdictGiven]
"""This maps each Encounter's id, and each of its numbers, to the latest verdict on it."""


def verdicts(db: Connection, patients: Collection[int] | None = None) -> Verdicts:
    """Returns the verdicts on these patients' stays, or on everyone's."""
    whose = about(patients) if patients is not None else cases.ABOUT_THE_REVIEWED
    given = (each.event for each in records.read_kind(VerdictGiven, db, whose))
    return {name: each for each in given for name in (*each.numbers, each.encounter)}


def as_label(encounter: str, verdict: VerdictGiven, by_rule: Label) -> Label:
    said = f"A reviewer's verdict. The rule said {by_rule.sepsis}: {by_rule.evidence}"
    return Label(encounter, verdict.sepsis, verdict.onset, None, said)
