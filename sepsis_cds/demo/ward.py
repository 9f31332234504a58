"""The patients of the simulated EHR, and a ward of invented ones."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sepsis_cds.demo.physiology import Body, Curve
from sepsis_engine import HOUR, Reading, start_of_hour
from sepsis_engine.orders import ORDERS
from sepsis_engine.stays import Sex

ICU, WARD, EMERGENCY = "Medical ICU", "4 West", "Emergency"
MEDICATIONS = {"antibiotics": "Cefepime 2 g IV", "fluids": "Lactated Ringer's bolus 30 mL/kg IV"}
"""The medications that the mock chart can prescribe, keyed by their element of the bundle."""

_MINUTE = timedelta(minutes=1)
_LAB_TURNAROUND = 45 * _MINUTE
_VITALS = ("heart_rate", "resp_rate", "temperature", "spo2", "sys_bp", "dias_bp")
_DAILY_LABS = ORDERS["bmp"].yields + ORDERS["cbc"].yields
_WORKUP = (*_DAILY_LABS, "lactate", "ph", "paco2", "pt", "inr", "aptt", "bilirubin_total")
_HOURS_BETWEEN_VITALS = {ICU: 1, EMERGENCY: 1, WARD: 2}

_GIVEN: dict[Sex, list[str]] = {
    "female": ["Ada", "Bea", "Cora", "Dina", "Eva", "Faye", "Gita", "Hana", "Ines", "June"],
    "male": ["Abel", "Ben", "Cyrus", "Dev", "Emil", "Femi", "Gus", "Hugo", "Ivan", "Jon"],
}
_FAMILY = ("Alder", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Pine", "Yew")


class Dose(NamedTuple):
    name: str
    given: datetime
    by_line: bool
    """Whether the dose was charted against a line. Epic's API shows no other dose."""


@dataclass(frozen=True)
class SimulatedPatient:
    id: str
    name: str
    mrn: str
    birth_date: date | None
    sex: Sex | None
    unit: str
    bed: str
    admitted: datetime
    readings: Sequence[Reading] = ()
    """The patient's past and future readings. The EHR shows each from the time that it is known."""
    medications: tuple[tuple[str, datetime], ...] = ()
    """The name and start time of each medication."""
    cultures: tuple[datetime, ...] = ()
    """When blood was taken for culture."""
    doses: tuple[Dose, ...] = ()
    weight: float | None = None
    """The weight in kg, as charted on admission."""
    problems: tuple[str, ...] = ()
    story: str = ""
    """A few words on what a visitor should expect to see for this patient."""
    body: Body | None = None
    charted: Sequence[Reading] = ()
    """The readings stored by an earlier run, each with its old Observation id as its source."""
    used_ids: frozenset[str] = frozenset()

    def results(self, variables: tuple[str, ...], time: datetime) -> dict[str, float]:
        """Returns what a sample taken at `time` would show.

        A recorded stay gives its nearest values.
        """
        if self.body:
            return self.body.measure(variables, time)
        nearest_last = sorted(
            (*self.charted, *self.readings), key=lambda r: abs(r.time - time), reverse=True
        )
        return {r.variable: r.value for r in nearest_last if r.variable in variables}


@dataclass(frozen=True)
class _Script:
    """The story of one invented patient. Times are in hours from the start of the current hour."""

    story: str
    unit: str
    admitted: int
    problem: str
    curve: Curve = ((0, 0),)
    age: int | None = None
    emergency_hours: int = 0
    """The hours that the patient spent in the emergency department before admission."""
    first_labs: int = 0
    """The hours from arrival to the first daily lab tests."""
    workups: tuple[int, ...] = ()
    medications: tuple[tuple[str, int], ...] = ()
    uncharted: range = range(0)
    chronic: tuple[tuple[str, float], ...] = ()
    """How far each of these variables always lies from the typical patient's."""


_CEFTRIAXONE = "cefTRIAXone 2 g IV"
_PIP_TAZO = "piperacillin-tazobactam 4.5 g IV"
_SCRIPTS = (
    _Script(
        "septic shock",
        ICU,
        -20,
        "Pyelonephritis",
        ((-23, 0.15), (-10, 0.4), (-2, 1), (8, 1), (40, 0.4), (90, 0.1)),
        age=74,
        emergency_hours=3,
        workups=(-2, 4, 10, 22),
        medications=(("norepinephrine infusion", 3), (_PIP_TAZO, 3)),
    ),
    _Script(
        "becoming septic, with old labs",
        ICU,
        -30,
        "Bowel resection",
        ((-14, 0.05), (-1, 0.62), (10, 0.75), (60, 0.15)),
        age=67,
        workups=(8, 20),
        medications=((_PIP_TAZO, 9),),
    ),
    _Script(
        "septic, on antibiotics",
        ICU,
        -16,
        "Pneumonia",
        ((-16, 0.35), (-4, 0.65), (6, 0.6), (50, 0.1)),
        age=81,
        workups=(-5, 7),
        medications=((_CEFTRIAXONE, -4), ("azithromycin 500 mg IV", -4)),
    ),
    _Script(
        "just arrived, with worrying vitals and no labs",
        EMERGENCY,
        -1,
        "Fever",
        ((-1, 0.62), (6, 0.7), (48, 0.1)),
        age=58,
        first_labs=6,
        medications=((_CEFTRIAXONE, 6),),
    ),
    _Script("vitals no longer charted", WARD, -60, "Hip fracture", uncharted=range(-14, 24)),
    _Script("a child", EMERGENCY, -5, "Forearm fracture", age=9),
    _Script(
        "will deteriorate within hours",
        WARD,
        -40,
        "Cellulitis",
        ((-4, 0.05), (0, 0.2), (7, 0.7), (20, 0.7), (70, 0.1)),
        workups=(9, 21),
        medications=(("vancomycin 1.5 g IV", 10),),
    ),
    _Script("recovering", WARD, -70, "Cholangitis", ((-70, 0.5), (-40, 0.3), (-8, 0.05))),
    _Script(
        "will deteriorate in two days",
        ICU,
        -12,
        "Pancreatitis",
        ((36, 0.08), (50, 0.8), (60, 0.8), (110, 0.2)),
        workups=(49, 61),
        medications=(("meropenem 1 g IV", 51),),
    ),
)
_LAST_SCRIPTS = (
    _Script(
        "at triage, old and feverish",
        EMERGENCY,
        -1,
        "Confusion",
        ((-1, 0.33), (5, 0.45), (48, 0.1)),
        age=86,
        first_labs=6,
    ),
    _Script("at triage, and well", EMERGENCY, -1, "Sprained ankle", age=24, first_labs=999),
    _Script(
        "on dialysis, so creatinine is excused",
        WARD,
        -20,
        "End stage renal disease",
        ((0, 0.05),),
        age=64,
        chronic=(("creatinine", 6.5), ("heart_rate", 20), ("resp_rate", 7)),
    ),
)
_PAST_SCRIPTS = (
    _Script(
        "caught",
        ICU,
        0,
        "Cholangitis",
        ((0, 0.1), (4, 0.95)),
        79,
        workups=(4, 7),
        medications=((_PIP_TAZO, 6),),
    ),
    _Script(
        "missed, since no vital signs were charted",
        WARD,
        0,
        "Hip fracture",
        ((0, 0.02), (4, 0.05), (8, 1)),
        86,
        workups=(8,),
        medications=((_CEFTRIAXONE, 7),),
        uncharted=range(1, 99),
        chronic=(("lactate", -3),),
    ),
    _Script("a false alarm", WARD, 0, "Seizure", age=41, workups=(2,), chronic=(("lactate", 4.5),)),
)
_FIRST_PAST = 90
_STABLE_PROBLEMS = ("Heart failure", "Knee replacement", "Stroke", "Syncope", "Chest pain")
_SCRIPTED_IN_EVERY = 20


def synthetic_ward(
    now: datetime, size: int = 20, seed: int = 0, future_hours: int = 120
) -> list[SimulatedPatient]:
    """Returns a ward of invented patients.

    A larger ward starts with the same patients as a smaller one, and then repeats their stories.
    """
    return _patients(start_of_hour(now), range(size), seed, future_hours)


def past_stays(start: datetime, hours: int) -> list[SimulatedPatient]:
    """Returns three stays for the review pages: one caught, one missed, and a false alarm."""
    return _patients(
        start, range(_FIRST_PAST, _FIRST_PAST + len(_PAST_SCRIPTS)), 0, hours, _PAST_SCRIPTS
    )


def _patients(
    origin: datetime, numbers: range, seed: int, future_hours: int, scripts: Sequence[_Script] = ()
) -> list[SimulatedPatient]:
    beds: Counter[str] = Counter()
    patients = []
    for place, number in enumerate(numbers):
        rng = random.Random(f"{seed} {number}")
        script = scripts[place] if scripts else _script(number % _SCRIPTED_IN_EVERY, rng)
        age = script.age or rng.randint(35, 88)
        sex: Sex = "male" if number % 2 else "female"
        body = Body.draw(origin, script.curve, age < 18, rng)
        body = replace(body, offsets={**body.offsets, **dict(script.chronic)})
        beds[script.unit] += 1
        given, family = _GIVEN[sex][number // 2 % 10], _FAMILY[number % len(_FAMILY)]
        patients.append(
            SimulatedPatient(
                id=f"synthetic-{number + 1:02}",
                name=f"{given} {family} (synthetic)",
                mrn=f"SYN{number + 1:05}",
                birth_date=origin.date() - timedelta(days=365.25 * age + rng.randint(30, 300)),
                sex=sex,
                unit=script.unit,
                bed=f"Bed {beds[script.unit]}",
                admitted=origin + script.admitted * HOUR,
                readings=list(_charted(script, body, future_hours, rng)),
                medications=tuple((name, origin + h * HOUR) for name, h in script.medications),
                cultures=tuple(origin + (h - 0.25) * HOUR for _, h in script.medications[-1:]),
                weight=(28 if age < 18 else 62 if sex == "female" else 78) + number % 9,
                problems=(script.problem,),
                story=script.story,
                body=body,
            )
        )
    return patients


def _script(place: int, rng: random.Random) -> _Script:
    if place < len(_SCRIPTS):
        return _SCRIPTS[place]
    if (from_end := _SCRIPTED_IN_EVERY - place) <= len(_LAST_SCRIPTS):
        return _LAST_SCRIPTS[-from_end]
    unit = ICU if place % 3 == 0 else WARD
    drift = tuple((hour, rng.uniform(0, 0.08)) for hour in range(-72, 145, 24))
    return _Script("stable", unit, -rng.randint(8, 70), rng.choice(_STABLE_PROBLEMS), drift)


def _charted(script: _Script, body: Body, until: int, rng: random.Random) -> Iterator[Reading]:
    def taken(variables: tuple[str, ...], time: datetime, delay: timedelta) -> Iterator[Reading]:
        known = time + delay
        return (Reading(name, v, time, known) for name, v in body.measure(variables, time).items())

    arrived = script.admitted - script.emergency_hours
    every = _HOURS_BETWEEN_VITALS[script.unit]
    for hour in range(arrived, until):
        start = body.origin + hour * HOUR
        # A new arrival is watched closely.
        minutes = (5, 25, 45) if hour == arrived else (rng.randint(2, 40),)
        if (hour - arrived) % every == 0 and hour not in script.uncharted:
            for minute in minutes:
                yield from taken(_VITALS, start + minute * _MINUTE, _MINUTE)
            time = start + minutes[-1] * _MINUTE
            yield from taken(_nursing(script, hour, body.severity(time)), time, _MINUTE)
        since_labs = hour - arrived - script.first_labs
        if hour in script.workups:
            yield from taken(_WORKUP, start + 10 * _MINUTE, _LAB_TURNAROUND)
        elif since_labs >= 0 and since_labs % (36 if script.workups else 24) == 0:
            yield from taken(_DAILY_LABS, start + 10 * _MINUTE, _LAB_TURNAROUND)


def _nursing(script: _Script, hour: int, severity: float) -> tuple[str, ...]:
    if script.unit != ICU or hour < script.admitted:
        return ()
    oxygen = ("fio2",) if severity > 0.3 else ()
    return ("urine_output", *(("gcs", *oxygen) if hour % 2 == 0 else ()))
