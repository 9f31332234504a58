"""Splitting stays into emergency visits and inpatient hours, which are fitted and judged apart."""

from dataclasses import replace

from sepsis_engine.clock import HOUR
from sepsis_engine.hours import EARLY_HOURS
from sepsis_engine.stays import IN_EMERGENCY, ON_A_WARD, SepsisLabel, Stay, StaySet

VISIT_HOURS = 24
"""A visit is for sepsis if onset comes in the department, or this soon after arrival."""


def emergency_visits(data: StaySet) -> StaySet:
    """Returns the emergency hours of each labelled stay that began in that department."""
    visits = []
    for stay in data.stays:
        if stay.sepsis and (hours := stay.emergency_hours):
            onset = stay.sepsis.onset_hour
            label = SepsisLabel(onset if (onset or 0) < max(hours, VISIT_HOURS) else None)
            units = ((None, IN_EMERGENCY),)
            visits.append(replace(stay, hours=min(hours, EARLY_HOURS), sepsis=label, units=units))
    return replace(data, stays=visits)


def inpatient_stays(data: StaySet) -> StaySet:
    """Returns each stay from when it left the emergency department, unless septic by then."""
    return replace(data, stays=list(filter(None, map(_upstairs, data.stays))))


def septic_count(data: StaySet) -> int:
    return sum(bool(stay.sepsis and stay.sepsis.onset_hour is not None) for stay in data.stays)


def _upstairs(stay: Stay) -> Stay | None:
    if all(unit != IN_EMERGENCY for _, unit in stay.units):
        return stay
    hours, label, treated = stay.emergency_hours, stay.sepsis, stay.hours_to_treatment
    if label and label.onset_hour is not None:
        label = SepsisLabel(label.onset_hour - hours)
    if hours == stay.hours or (label and (label.onset_hour or 0) < 0):
        return None
    return replace(
        stay,
        admitted=stay.admitted + hours * HOUR,
        hours=stay.hours - hours,
        sepsis=label,
        # The rare return to the department is judged with the rest of the stay.
        units=[(since, ON_A_WARD if unit == IN_EMERGENCY else unit) for since, unit in stay.units],
        hours_to_treatment=None if treated is None else treated - hours,
    )
