"""Defines the one form in which a result from any of a hospital's files travels to its stay."""

from datetime import datetime
from typing import NamedTuple

from fhir_adapter.results import Refusal, Result, Value


class Content(NamedTuple):
    """This is what a result says, apart from whose it is and when it was measured."""

    values: tuple[Value, ...]
    refusals: tuple[Refusal, ...]
    source: int
    """The values of one record share this number, and so do the copies of one row."""


Entry = tuple[str, str | None, str | None, datetime | None, datetime | None, Content]
"""An entry is a result's name, patient, Encounter, time, time of issue and content.

It is a plain tuple because an extract has millions, and a class would cost more than the parsing.
"""


def entry_of(result: Result, source: int) -> Entry:
    content = Content(result.values, result.refusals, source)
    return result.id, result.patient_id, result.encounter_id, result.time, result.issued, content


def result_of(entry: Entry) -> Result:
    name, patient, encounter, time, issued, (values, refusals, _) = entry
    return Result(name, patient, encounter, time, issued, values, refusals)
