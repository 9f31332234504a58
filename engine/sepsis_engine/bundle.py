"""The sepsis bundle, from a clinician's confirmation. It is no quality measure."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel

from sepsis_engine.clock import HOUR
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.treatments import Treatment, TreatmentKind, of_kind

LOOK_BACK = 48 * HOUR
"""For cultures. Nothing else counts from as long before."""
FIRST, SECOND = 3 * HOUR, 6 * HOUR
_ANTIBIOTICS_COUNT = 24 * HOUR
_LEFT_AFTER = 18 * HOUR
"""This long past its time, an element is no longer anyone's next task."""
_SAME_DRAW = timedelta(minutes=15)
_RAISED_LACTATE, _HIGH_LACTATE = 2, 4
_HYPOTENSION = {"mean_bp": 65, "sys_bp": 90}


class Part(StrEnum):
    LACTATE = "lactate"
    BLOOD_CULTURES = "blood_cultures"
    ANTIBIOTICS = "antibiotics"
    FLUIDS = "fluids"
    REPEAT_LACTATE = "repeat_lactate"

    @property
    def label(self) -> str:
        return self.replace("_", " ").capitalize()

    @property
    def order(self) -> str:
        """The key of its laboratory order, if it has one."""
        return self.removeprefix("repeat_")


class State(StrEnum):
    DUE = "due"
    ORDERED = "ordered"
    DONE = "done"
    UNKNOWN = "unknown"


class Element(BaseModel, frozen=True):
    part: Part
    state: State
    due: datetime
    done: datetime | None = None
    unseen: bool = False
    """The EHR would not show at once that the order has been carried out."""
    after_antibiotics: bool = False

    @property
    def is_met(self) -> bool:
        return self.done is not None and self.done <= self.due and not self.after_antibiotics

    def is_overdue(self, now: datetime) -> bool:
        return now > self.due and self.state in (State.DUE, State.ORDERED) and not self.unseen


class Evidence(NamedTuple):
    readings: Sequence[Reading]
    treatments: Sequence[Treatment]
    labs_ordered: Collection[str]
    """The keys of the laboratory orders that are on their way."""
    knows_lab_orders: bool
    knows_prescriptions: bool
    knows_doses: bool


def track(confirmed: datetime, evidence: Evidence) -> tuple[Element, ...]:
    """Fluids and the repeat lactate are there only if the values call for them."""
    values = sorted(
        (r for r in with_derived(evidence.readings) if r.time >= confirmed - SECOND),
        key=lambda reading: reading.time,
    )
    lactates = [r for r in values if r.variable == "lactate"]
    first = next(reversed([r for r in lactates if r.time <= confirmed] or lactates[:1]), None)
    antibiotics = _medication(
        Part.ANTIBIOTICS,
        TreatmentKind.ANTIMICROBIAL,
        confirmed - _ANTIBIOTICS_COUNT,
        confirmed,
        evidence,
    )
    elements = [
        _lab(Part.LACTATE, first and first.time, confirmed + FIRST, evidence),
        _cultures(confirmed, antibiotics.done, evidence),
        antibiotics,
    ]
    if shock := _first_sign_of_shock([r for r in values if r.time <= confirmed + SECOND]):
        since, start = shock - SECOND, max(shock, confirmed)
        elements.append(_medication(Part.FLUIDS, TreatmentKind.FLUID_BOLUS, since, start, evidence))
    counted = (
        r for r in lactates if first and first.time <= r.time <= max(first.time, confirmed + SECOND)
    )
    if raised := next((r.time for r in counted if r.value > _RAISED_LACTATE), None):
        again = next((r.time for r in lactates if r.time > raised + _SAME_DRAW), None)
        due = max(confirmed + SECOND, min(raised, confirmed + SECOND) + FIRST)
        elements.append(_lab(Part.REPEAT_LACTATE, again, due, evidence))
    return tuple(elements)


def outstanding(bundle: Sequence[Element], now: datetime) -> list[Element]:
    """What nobody is known to have ordered comes first, and then what is due soonest."""
    left = (each for each in bundle if not each.done and now < each.due + _LEFT_AFTER)
    return sorted(left, key=lambda e: (e.unseen, e.state is State.ORDERED and now < e.due, e.due))


def _lab(part: Part, done: datetime | None, due: datetime, evidence: Evidence) -> Element:
    state = _state(done, part.order in evidence.labs_ordered, evidence.knows_lab_orders)
    return Element(part=part, state=state, due=due, done=done)


def _cultures(confirmed: datetime, antibiotics: datetime | None, evidence: Evidence) -> Element:
    recent = [
        each
        for each in of_kind(evidence.treatments, TreatmentKind.BLOOD_CULTURE)
        if confirmed - LOOK_BACK <= each.start and (each.done or each.start <= confirmed + SECOND)
    ]
    taken = next((each.start for each in recent if each.done), None)
    ordered = bool(recent) or Part.BLOOD_CULTURES in evidence.labs_ordered
    return Element(
        part=Part.BLOOD_CULTURES,
        state=_state(taken, ordered, evidence.knows_lab_orders),
        due=confirmed + FIRST,
        done=taken,
        # A culture shows as taken only with its first result, which may be a day later.
        unseen=ordered and not taken,
        after_antibiotics=bool(taken and antibiotics and taken > antibiotics),
    )


def _medication(
    part: Part, kind: TreatmentKind, since: datetime, start: datetime, evidence: Evidence
) -> Element:
    recent = [
        each
        for each in of_kind(evidence.treatments, kind)
        if each.route in (None, "parenteral") and (each.start >= since or each.active)
    ]
    # An antibiotic whose route is not on record may have been a tablet.
    recent, doubtful = [t for t in recent if t.route or part is Part.FLUIDS], bool(recent)
    given = next((each.start for each in recent if each.done), None)
    # An order that has ended without a dose was stopped, if doses are on record at all.
    ordered = any(each.active or not evidence.knows_doses for each in recent)
    return Element(
        part=part,
        state=_state(
            given, ordered, evidence.knows_prescriptions and (bool(recent) or not doubtful)
        ),
        due=start + FIRST,
        done=given,
        unseen=ordered and not (given or evidence.knows_doses),
    )


def _state(done: datetime | None, ordered: bool, knows_orders: bool) -> State:
    if done or ordered:
        return State.DONE if done else State.ORDERED
    return State.DUE if knows_orders else State.UNKNOWN


def _first_sign_of_shock(values: Sequence[Reading]) -> datetime | None:
    """One low pressure counts until a normal one follows it. Two count for good."""
    pressures = [r for r in values if r.variable in _HYPOTENSION]
    low = sorted({r.time for r in pressures if r.value < _HYPOTENSION[r.variable]})
    holds = low[:1] if len(low) > 1 or (low and low[0] == pressures[-1].time) else []
    lactates = (r.time for r in values if r.variable == "lactate" and r.value >= _HIGH_LACTATE)
    return min((*holds, *lactates), default=None)
