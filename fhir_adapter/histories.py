"""Combines an Encounter with its patient's values and treatments into a history to be labelled."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, tzinfo

from fhir_adapter.patients import Encounter
from sepsis_engine import HOUR, Reading
from sepsis_engine.labels.history import History, Period
from sepsis_engine.stays import Sex
from sepsis_engine.treatments import UNDATED, Treatment

_NEAR = 7 * 24 * HOUR


def time_in_hospital(admission: Sequence[Encounter], *known: datetime) -> Period:
    edges = [*known, *(at for part in admission for at in (part.start, part.end) if at)]
    return Period(min(edges), max(edges))


def history_of(
    encounter: Encounter,
    period: Period,
    admission: Sequence[Encounter],
    in_hospital: Period,
    zone: tzinfo,
    readings: Mapping[str | None, Sequence[Reading]],
    treatments: Sequence[Treatment],
    lacking: Collection[str] = (),
    sex: Sex | None = None,
) -> History:
    """Builds the history from which one Encounter is labelled.

    `admission` holds all the Encounters of the same admission, as `admission_of` returns them.
    """
    last = [part for part in admission if not part.part_of or part is admission[0]][-1]
    # Only treatments near this admission are kept, since another one may have been charted in a
    # different way and must not decide what counts here.
    first, final = in_hospital.start - _NEAR, in_hospital.end + _NEAR
    near = [
        t
        for t in treatments
        if t.kind in UNDATED or (t.start <= final and (t.end or t.start) >= first)
    ]
    return History(
        *(encounter.id, period, admission[0].id, in_hospital, last.ending, zone),
        *(readings, near, lacking, sex, last.disposition, last.end),
    )
