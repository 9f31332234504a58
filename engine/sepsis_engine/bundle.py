"""The sepsis bundle, which starts at a clinician's confirmation. It is not a quality measure."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple

from pydantic import BaseModel

from sepsis_engine.clock import HOUR
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.treatments import Treatment, TreatmentKind, of_kind

LOOK_BACK = 48 * HOUR
"""How far before the confirmation the chart is read.

A culture counts from this long before, which is longer than for any other element.
"""
FIRST, SECOND = 3 * HOUR, 6 * HOUR
ML_PER_KG = 30
_NEARLY = 0.9
"""The share of the fluid target that meets it: within a tenth is enough, as in SEP-1."""
_AT_ONCE = HOUR
_ANTIBIOTICS_COUNT = 24 * HOUR
_LEFT_AFTER = 18 * HOUR
"""How long after it was due an element stops being listed as outstanding."""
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
        """The key of this part's laboratory order, if it has one."""
        return self.removeprefix("repeat_")


_MEDICATIONS = (Part.ANTIBIOTICS, Part.FLUIDS)


class State(StrEnum):
    DUE = "due"
    ORDERED = "ordered"
    PARTLY = "partly"
    """Fluids have been given, but less than the target."""
    STOPPED = "stopped"
    """The order was stopped, and the EHR would not show whether a dose was given first."""
    DONE = "done"
    UNKNOWN = "unknown"


class Element(BaseModel, frozen=True):
    part: Part
    state: State
    due: datetime
    done: datetime | None = None
    unseen: bool = False
    """Whether the EHR may not yet show that the order was carried out, or all that was given."""
    after_antibiotics: bool = False
    at_once: bool = False
    """Whether the patient is in shock or has neutropenic fever, so that antibiotics cannot wait.

    The hour that they are given is then a limit and not a plan.
    """
    given_ml: float | None = None
    target_ml: float | None = None
    """The target volume of fluids, set if the weight is known, as `given_ml` is if doses are."""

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
    """Whether the absence of a dose shows that none was given."""
    weight: float | None = None
    """The patient's latest weight in kg."""
    urgent_since: datetime | None = None
    """When a red flag first called for antibiotics at once."""


def track(confirmed: datetime, evidence: Evidence) -> tuple[Element, ...]:
    """Returns the bundle's elements, each with its due time and what the chart shows of it.

    Fluids and the repeat lactate are included only if the values call for them.
    """
    values = sorted(
        (r for r in with_derived(evidence.readings) if r.time >= confirmed - SECOND),
        key=lambda reading: reading.time,
    )
    lactates = [r for r in values if r.variable == "lactate"]
    first = next(reversed([r for r in lactates if r.time <= confirmed] or lactates[:1]), None)
    shock = _first_sign_of_shock([r for r in values if r.time <= confirmed + SECOND])
    antibiotics = _antibiotics(confirmed, shock, evidence)
    elements = [
        _lab(Part.LACTATE, first and first.time, confirmed + FIRST, evidence),
        _cultures(confirmed, evidence),
        antibiotics,
    ]
    if shock:
        elements.append(_fluids(shock - SECOND, max(shock, confirmed) + FIRST, evidence))
    counted = (
        r for r in lactates if first and first.time <= r.time <= max(first.time, confirmed + SECOND)
    )
    if raised := next((r.time for r in counted if r.value > _RAISED_LACTATE), None):
        again = next((r.time for r in lactates if r.time > raised + _SAME_DRAW), None)
        due = max(confirmed + SECOND, min(raised, confirmed + SECOND) + FIRST)
        elements.append(_lab(Part.REPEAT_LACTATE, again, due, evidence))
    return _with_sequence(elements)


def updated(
    before: Sequence[Element], found: Sequence[Element], retracted: Collection[datetime]
) -> tuple[Element, ...]:
    """Returns the bundle after a new read of the chart, which may show less than an earlier one.

    `retracted` holds the times of whatever the EHR now says was never given or taken.
    """
    latest = {each.part: each for each in found}
    latest |= {old.part: old for old in before if _stands(old, latest.get(old.part), retracted)}
    return _with_sequence([latest[part] for part in Part if part in latest])


def outstanding(bundle: Sequence[Element], now: datetime) -> list[Element]:
    """Returns the elements that are still to be done, the most pressing first.

    Those that nobody is known to have ordered come first, and then those that are due soonest.
    """
    left = (each for each in bundle if not each.done and now < each.due + _LEFT_AFTER)
    return sorted(left, key=lambda e: (e.unseen, e.state is State.ORDERED and now < e.due, e.due))


def _stands(old: Element, new: Element | None, retracted: Collection[datetime]) -> bool:
    """Returns whether to keep an element as it was, in place of what a new read shows.

    A finished element is kept unless its evidence was retracted, the new read shows it done as
    early and as fully, or a weight now lets its volume be judged. An outage cancels no order.
    """
    # A lactate is one of our own readings, which already follow any retraction.
    is_ours = old.part.order == "lactate"
    if old.done:
        is_no_later = new is not None and new.done is not None and new.done <= old.done
        is_as_much = is_no_later and ((new and new.given_ml) or 0) >= (old.given_ml or 0)
        # A first bolus counted as done only because there was no weight to judge its volume by.
        is_weighed = new and new.target_ml and not old.target_ml and old.given_ml and new.given_ml
        return not (is_ours or is_as_much or is_weighed or old.done in retracted)
    if old.state is State.PARTLY:
        is_less = new is None or (not new.done and (new.given_ml or 0) < (old.given_ml or 0))
        return is_less and not retracted
    if new is None or old.state not in (State.ORDERED, State.STOPPED):
        return False
    # An order that the EHR no longer lists may have been carried out by a dose that it never shows.
    may_be_given = old.part in _MEDICATIONS and (old.unseen or old.state is State.STOPPED)
    return new.state is State.UNKNOWN or (may_be_given and new.state is State.DUE)


def _with_sequence(elements: Sequence[Element]) -> tuple[Element, ...]:
    """Marks cultures that were taken after the first antibiotic."""
    given = next((each.done for each in elements if each.part is Part.ANTIBIOTICS), None)
    return tuple(
        each.model_copy(update={"after_antibiotics": bool(given and each.done > given)})
        if each.part is Part.BLOOD_CULTURES and each.done
        else each
        for each in elements
    )


def _lab(part: Part, done: datetime | None, due: datetime, evidence: Evidence) -> Element:
    state = _state(done, part.order in evidence.labs_ordered, evidence.knows_lab_orders)
    return Element(part=part, state=state, due=due, done=done)


def _cultures(confirmed: datetime, evidence: Evidence) -> Element:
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
    )


def _antibiotics(confirmed: datetime, shock: datetime | None, evidence: Evidence) -> Element:
    """Returns the antibiotics element, which is due within an hour if the need is urgent.

    Surviving Sepsis asks for antibiotics at once in shock, and ideally within an hour.
    """
    urgent = (max(at, confirmed) + _AT_ONCE for at in (shock, evidence.urgent_since) if at)
    due = min([confirmed + FIRST, *urgent])
    recent = _since(confirmed - _ANTIBIOTICS_COUNT, TreatmentKind.ANTIMICROBIAL, evidence)
    # An antibiotic whose route is not on record may have been a tablet.
    sure = [each for each in recent if each.route and not each.doubt]
    element = _medication(Part.ANTIBIOTICS, due, sure, len(sure) < len(recent), evidence)
    at_once = bool(shock or evidence.urgent_since)
    return element.model_copy(update={"at_once": True}) if at_once else element


def _fluids(since: datetime, due: datetime, evidence: Evidence) -> Element:
    """Returns the fluids element, with the volume given and the target where they are known.

    The first bolus completes it, unless the volume is known to fall short of the target.
    """
    boluses = _since(since, TreatmentKind.FLUID_BOLUS, evidence)
    is_doubtful = bool(_since(since, TreatmentKind.UNCLEAR_FLUID, evidence))
    element = _medication(Part.FLUIDS, due, boluses, is_doubtful, evidence)
    weight, doses = evidence.weight, [each for each in boluses if each.done]
    target = round(ML_PER_KG * weight, -1) if weight else None
    volumes = [dose.millilitres or (dose.ml_per_kg or 0) * (weight or 0) for dose in doses]
    given = round(sum(volumes), -1) or None
    facts: dict[str, object] = {"given_ml": given, "target_ml": target}
    if given and target:
        totals = zip(doses, accumulate(volumes), strict=True)
        done = next((dose.start for dose, total in totals if total >= _NEARLY * target), None)
        facts |= {"done": done, "state": State.DONE if done else State.PARTLY}
        facts["unseen"] = not (done or (evidence.knows_doses and all(volumes)))
    return element.model_copy(update=facts)


def _since(since: datetime, kind: TreatmentKind, evidence: Evidence) -> list[Treatment]:
    return [
        each
        for each in of_kind(evidence.treatments, kind)
        if each.route in (None, "parenteral") and (each.start >= since or each.active)
    ]


def _medication(
    part: Part, due: datetime, recent: Sequence[Treatment], is_doubtful: bool, evidence: Evidence
) -> Element:
    """Returns a medication's element, from its recent orders and doses.

    `is_doubtful` says that something else in the chart may be this medication.
    """
    given = next((each.start for each in recent if each.done), None)
    # An order that has ended without a dose was stopped, if doses are on record at all.
    ordered = any(each.active or not (evidence.knows_doses or each.stopped) for each in recent)
    state = _state(given, ordered, evidence.knows_prescriptions and not is_doubtful)
    return Element(
        part=part,
        state=State.STOPPED
        if state is State.DUE and recent and not evidence.knows_doses
        else state,
        due=due,
        done=given,
        unseen=ordered and not (given or evidence.knows_doses),
    )


def _state(done: datetime | None, ordered: bool, knows_orders: bool) -> State:
    if done or ordered:
        return State.DONE if done else State.ORDERED
    return State.DUE if knows_orders else State.UNKNOWN


def _first_sign_of_shock(values: Sequence[Reading]) -> datetime | None:
    """Returns the time of the first low blood pressure or high lactate that counts as shock.

    A single low pressure counts only until a normal one follows it. Two count for good.
    """
    pressures = [r for r in values if r.variable in _HYPOTENSION]
    low = sorted({r.time for r in pressures if r.value < _HYPOTENSION[r.variable]})
    holds = low[:1] if len(low) > 1 or (low and low[0] == pressures[-1].time) else []
    lactates = (r.time for r in values if r.variable == "lactate" and r.value >= _HIGH_LACTATE)
    return min((*holds, *lactates), default=None)
