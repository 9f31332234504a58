"""Turns recorded stays into patients of the simulated EHR, moved in time to today."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from sepsis_cds.demo.ward import ICU, SimulatedPatient
from sepsis_engine import HOUR, Reading, start_of_hour, with_derived
from sepsis_engine.stays import Stay


def replayed_ward(stays: Iterable[Stay], now: datetime) -> list[SimulatedPatient]:
    """Returns a simulated patient for each stay.

    Each stay is shifted so that `now` is an hour before its sepsis onset or, if it has none,
    halfway through it.
    """
    patients = []
    for number, stay in enumerate(stays, start=1):
        onset = stay.sepsis.onset_hour if stay.sepsis else None
        elapsed = max(1, stay.hours // 2 if onset is None else min(onset - 1, stay.hours))
        admitted = start_of_hour(now) - elapsed * HOUR
        shift = admitted - stay.admitted
        days_old = None if stay.age is None else timedelta(days=round(stay.age * 365.25))
        patients.append(
            SimulatedPatient(
                id=f"replay-{number:02}",
                name=f"Stay {stay.id} (replayed)",
                mrn=stay.id,
                birth_date=None if days_old is None else admitted.date() - days_old,
                sex=stay.sex,
                unit=ICU,
                bed=f"Bed {number}",
                admitted=admitted,
                readings=[
                    reading._replace(time=reading.time + shift, known=reading.known + shift)
                    for reading in _as_charted(stay.chart.readings())
                ],
                story="mid-stay" if onset is None else f"sepsis begins in {onset - elapsed} h",
            )
        )
    return patients


def _as_charted(readings: list[Reading]) -> list[Reading]:
    """Returns a stay's readings as an EHR would have charted them.

    A derived value is dropped if the service can derive it again, and is otherwise charted as
    measured.
    """
    charted = [
        r._replace(variable="urine_hourly", derived=False) if r.derived else r
        for r in readings
        if not r.derived or r.variable == "urine_output"
    ]
    apart = (r._replace(source=str(number)) for number, r in enumerate(charted))
    again = {r._replace(source="") for r in with_derived(apart) if r.derived}
    return charted + [
        r._replace(derived=False)
        for r in readings
        if r.derived and r.variable != "urine_output" and r not in again
    ]
