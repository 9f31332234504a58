"""Made-up patients for the engine's tests."""

from datetime import UTC, datetime

import numpy as np

from sepsis_engine import HOUR, VARIABLES, Reading
from sepsis_engine.chart import Chart
from sepsis_engine.stays import Area, SepsisLabel, Stay, UnitContext

ADMITTED = datetime(2026, 3, 1, 8, tzinfo=UTC)

NORMAL_VITALS = {
    "heart_rate": 76,
    "resp_rate": 16,
    "temperature": 36.8,
    "spo2": 97,
    "sys_bp": 122,
    "dias_bp": 70,
}
NORMAL_LABS = {
    "wbc": 7.5,
    "hemoglobin": 13,
    "hematocrit": 39,
    "platelets": 240,
    "bun": 14,
    "creatinine": 0.9,
    "glucose": 110,
    "potassium": 4.1,
}
SEPTIC_VITALS = {
    "heart_rate": 124,
    "resp_rate": 28,
    "temperature": 39.2,
    "spo2": 93,
    "sys_bp": 86,
    "dias_bp": 46,
}


def reading(variable, value, hour, known=None, source=""):
    time = ADMITTED + hour * HOUR
    return Reading(
        variable, value, time, time if known is None else ADMITTED + known * HOUR, source
    )


def charted(values, hours):
    """The same values, halfway through each of these hours."""
    return [reading(name, value, hour + 0.5) for hour in hours for name, value in values.items()]


def stay(readings, hours=24, age=60, sex="female", name="made-up", **facts):
    in_icu = {"units": ((None, UnitContext(area=Area.ICU)),)}
    return Stay(name, ADMITTED, hours, age, sex, Chart.of(readings), **in_icu | facts)


def wandering(seed, hours, onset=None, variables=(*NORMAL_VITALS, *NORMAL_LABS)):
    """Values that drift about normal. Towards an onset, pulse, temperature and CRP climb."""
    random = np.random.default_rng(seed)
    readings = []
    for name in variables:
        variable = VARIABLES[name]
        low, high = variable.normal or (40, 120)
        drift = random.normal() + random.normal(0, 0.2, hours).cumsum()
        if onset is not None and name in ("heart_rate", "temperature", "crp"):
            drift += np.interp(np.arange(hours), (onset - 12, onset), (0, 4))
        values = ((low + high) / 2 + drift * max(high - low, 0.2) / 4).clip(*variable.plausible)
        taken = np.flatnonzero(random.random(hours) < (0.85 if variable.bedside else 0.2))
        readings += [reading(name, round(values[h], 2), h + 0.5) for h in taken.tolist()]
    sex = ("female", "male")[seed % 2]
    return stay(readings, hours, 30 + seed % 60, sex, f"s{seed}", sepsis=SepsisLabel(onset))


def cohort(seeds, **settings):
    """Every third stay is septic."""
    return [wandering(seed, 18, 15 if seed % 3 == 0 else None, **settings) for seed in seeds]
