"""Summarises which variables arrive in a sample of Observations, and which values are refused."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from fhir_adapter.results import Refusal, Result
from sepsis_cds.onboarding.steps import CheckStep, StepResult
from sepsis_engine import VARIABLES, with_derived

_ESSENTIAL = ("heart_rate", "resp_rate", "temperature", "spo2", "sys_bp")
_UNIT_REASONS = ("no_unit", "unknown_unit", "conflicting_units")


@dataclass(frozen=True)
class VariableArrivals:
    variable: str
    readings: int
    patients: int
    latest: datetime | None


def arrivals(results: Sequence[Result]) -> list[VariableArrivals]:
    """Returns the count of readings and of patients for every variable, derived values included."""
    times: dict[str, list[datetime]] = {name: [] for name in VARIABLES}
    patients: Counter[str] = Counter()
    by_patient = sorted(results, key=lambda result: result.patient_id or "")
    for _, chart in groupby(by_patient, key=lambda result: result.patient_id):
        readings = with_derived(reading for result in chart for reading in result.readings())
        patients.update({reading.variable for reading in readings})
        for reading in readings:
            times[reading.variable].append(reading.time)
    return [
        VariableArrivals(n, len(t), patients[n], max(t, default=None)) for n, t in times.items()
    ]


def refusals(results: Sequence[Result]) -> list[Refusal]:
    return [refusal for result in results for refusal in result.refusals]


def unmapped_codes(results: Sequence[Result]) -> Counter[tuple[str, ...]]:
    """Counts the Observations whose code is not mapped, by code and display name."""
    return Counter((r.code, r.display) for r in _refused_for(results, ["unmapped_code"]))


def refused_units(results: Sequence[Result]) -> Counter[tuple[str, ...]]:
    """Counts the values that were refused for their unit, by variable, unit and code."""
    return Counter((r.variable or "", r.unit, r.code) for r in _refused_for(results, _UNIT_REASONS))


def other_refusals(results: Sequence[Result]) -> Counter[tuple[str, ...]]:
    """Counts the values refused for anything but their code or unit, by variable and reason."""
    shown_elsewhere = ("unmapped_code", *_UNIT_REASONS)
    others = (r for r in refusals(results) if r.reason not in shown_elsewhere)
    return Counter((r.variable or "", r.reason) for r in others)


def variables_step(results: Sequence[Result]) -> CheckStep:
    if not results:
        remedy = "For test patients with old data, add --hours 0 to read whole charts."
        return CheckStep("Variables", StepResult.WARNING, "No Observations were found.", remedy)
    present = {arrival.variable for arrival in arrivals(results) if arrival.readings}
    finding = f"{len(present)} of {len(VARIABLES)} arrive."
    remedy = "Write a mapping with --starter-csv FILE, fill it in, and set mapping_csv."
    if missing := [name for name in _ESSENTIAL if name not in present]:
        level = StepResult.FAILED if len(missing) == len(_ESSENTIAL) else StepResult.WARNING
        return CheckStep("Variables", level, f"{finding} Missing: {', '.join(missing)}.", remedy)
    if lost := refused_units(results).total():
        finding += f" Values refused for their unit: {lost}."
        return CheckStep("Variables", StepResult.WARNING, finding, remedy)
    return CheckStep("Variables", StepResult.OK, finding)


def _refused_for(results: Sequence[Result], reasons: Collection[str]) -> list[Refusal]:
    return [refusal for refusal in refusals(results) if refusal.reason in reasons]
