"""The SOFA score of each hour: for each organ, the worst of that hour and the 23 before.

Where a definition looks for a rise, a value also stands until the next one is measured. Its points
would otherwise lapse between two draws, and seem to rise when they came back.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sepsis_engine.arrays import Doubles, Flags, Indices
from sepsis_engine.chart import in_seconds
from sepsis_engine.clock import HOUR
from sepsis_engine.labels.definitions import Sepsis3Rule
from sepsis_engine.labels.history import History
from sepsis_engine.labels.infection import end_of
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.tables import shipped
from sepsis_engine.treatments import MEDICATIONS, Treatment, TreatmentKind, of_kind

ORGANS = ("respiration", "coagulation", "liver", "cardiovascular", "nervous system", "renal")
DAY_HOURS = 24

_LIMITS = shipped(__package__, "sofa.toml")
_HOUR = 3600
_LABS = ("platelets", "bilirubin_total", "creatinine")
_NORMAL_COMA_PARTS = {"gcs_eye": 4, "gcs_verbal": 5, "gcs_motor": 6}
_COMA_PART_LASTS, _FIO2_LASTS = 6 * _HOUR, 4 * _HOUR
_SETTING_LASTS = 6 * HOUR
"""Where ventilation is charted as settings, and not as a period."""
_URINE_SPAN = (22 * _HOUR, 30 * _HOUR)

_Series = tuple[Doubles, Doubles]
"""Times in seconds, in order, and a number for each."""


@dataclass(frozen=True, eq=False)
class Sofa:
    ends: Doubles
    """Of each hour, in seconds. An hour includes its end."""
    points: Indices
    """[hour, organ]"""
    if_long_standing: Indices
    """The total if each blood test that was first drawn after the first day had always been so."""

    @property
    def total(self) -> Indices:
        total: Indices = self.points.sum(axis=1)
        return total

    def in_words(self, hour: int) -> str:
        return ", ".join(f"{o} {n}" for o, n in zip(ORGANS, self.points[hour], strict=True) if n)


def rises(total: Indices) -> Indices:
    """In each hour that the total goes up, how far it is above its lowest of the day before."""
    padded = np.concatenate([np.full(DAY_HOURS, total[0]), total])[:-1]
    lowest = sliding_window_view(padded, DAY_HOURS).min(axis=1)
    return np.where(total > padded[DAY_HOURS - 1 :], total - lowest, 0)


def hourly_sofa(history: History, rule: Sepsis3Rule) -> Sofa:
    readings = _readings(history, rule)
    values = _by_variable(readings)
    start, end = _hours_of(history, rule)
    first = ceil(start / _HOUR)
    ends = (
        np.arange(first - DAY_HOURS + 1, max(ceil(end / _HOUR), first) + 1, dtype=np.float64)
        * _HOUR
    )
    ventilated = ventilation(history)
    urine = _urine_a_day(readings, start, rule)
    inputs = (
        [_respiration(values["pao2"], values["fio2"], ventilated)],
        [_points("platelets", values["platelets"])],
        [_points("bilirubin_total", values["bilirubin_total"])],
        [_points("mean_bp", _merged(values["mean_bp"], averaged=True))],
        [_points("gcs", _coma_scores(values, ventilated))],
        [_points("creatinine", values["creatinine"]), _points("urine_a_day", urine)],
    )
    worst = np.zeros((len(ends), len(ORGANS)), np.intp)
    infusions = [(ORGANS.index("cardiovascular"), each) for each in _infusions(history)]
    measured = [(organ, each) for organ, parts in enumerate(inputs) for each in parts]
    for organ, (times, points) in (*measured, *infusions):
        inside = (times > ends[0] - _HOUR) & (times <= ends[-1])
        hours = ends.searchsorted(times[inside])
        np.maximum.at(worst[:, organ], hours, points[inside].astype(np.intp))
    ends, worst = ends[DAY_HOURS - 1 :], sliding_window_view(worst, DAY_HOURS, axis=0).max(axis=2)
    all_along = worst.copy()
    first_day = history.in_hospital.start.timestamp() + DAY_HOURS * _HOUR
    for organ, (times, points) in measured if rule.rise else ():
        if len(times):
            order = times.argsort(kind="stable")
            last = times[order].searchsorted(ends, "right") - 1
            standing = points[order][np.maximum(last, 0)].astype(np.intp)
            worst[:, organ] = np.maximum(worst[:, organ], standing * (last >= 0))
            # A first gas or coma score is itself a sign that something has changed.
            is_late = times.min() > first_day and any(times is values[name][0] for name in _LABS)
            all_along[:, organ] = np.maximum(
                all_along[:, organ], standing * ((last >= 0) | is_late)
            )
    return Sofa(ends, worst, all_along.sum(axis=1))


def ventilation(history: History) -> list[tuple[datetime, datetime]]:
    """Periods, joined where they touch."""
    periods: list[tuple[datetime, datetime]] = []
    charted = of_kind(history.treatments, TreatmentKind.VENTILATION)
    whole = [(t.start, t.end or history.in_hospital.end) for t in charted if t.end or t.active]
    for each in charted:
        if not (each.end or each.active) and any(a <= each.start <= b for a, b in whole):
            continue
        end = each.end or (history.in_hospital.end if each.active else each.start + _SETTING_LASTS)
        if periods and each.start <= periods[-1][1]:
            periods[-1] = (periods[-1][0], max(end, periods[-1][1]))
        else:
            periods.append((each.start, end))
    return periods


def vasopressors(history: History) -> list[Treatment]:
    """From the best record that there is: infusions, single doses, or else orders.

    These drugs are often ordered in case of need, so an order counts only if no dose of any
    medication is on record.
    """
    listed = of_kind(history.treatments, TreatmentKind.VASOPRESSOR)
    listed = [each for each in listed if each.route in (None, "parenteral")]
    if not any(each.done for each in history.treatments if each.kind in MEDICATIONS):
        return listed
    given = [each for each in listed if each.done]
    infused = {each.drug for each in given if each.end}
    return [each for each in given if each.end or each.drug not in infused]


def _readings(history: History, rule: Sepsis3Rule) -> list[Reading]:
    """With the coma score's parts, since a ventilated patient's total means nothing."""
    found = list(chain(*history.readings.values()))
    if not rule.this_stay_only:
        return with_derived(found) + [
            r for r in found if r.variable in ("pao2", *_NORMAL_COMA_PARTS)
        ]
    own = chain(
        *(history.readings.get(name, ()) for name in {history.admission, history.encounter})
    )
    labs = [r for r in own if r.variable in _LABS]
    found = [
        r for r in found if r.variable not in _NORMAL_COMA_PARTS or r.time >= history.period.start
    ]
    return labs + [r for r in found if r.variable not in _LABS] if labs else found


def _hours_of(history: History, rule: Sepsis3Rule) -> tuple[float, float]:
    if not rule.this_stay_only:
        start, end = history.in_hospital
        return (start - DAY_HOURS * HOUR).timestamp(), end.timestamp()
    own = history.readings.get(history.encounter, ())
    monitored = [r.time for r in own if r.variable == "heart_rate"] or history.period
    return min(monitored).timestamp(), max(monitored).timestamp() + _HOUR


def _by_variable(readings: Iterable[Reading]) -> Mapping[str, _Series]:
    grouped = defaultdict(list)
    for reading in readings:
        grouped[reading.variable].append(reading)
    series: defaultdict[str, _Series] = defaultdict(lambda: (np.empty(0), np.empty(0)))
    for name, own in grouped.items():
        times, values = in_seconds(r.time for r in own), np.array([r.value for r in own])
        order = np.lexsort((values, times))
        series[name] = times[order], values[order]
    return series


def _merged(series: _Series, averaged: bool) -> _Series:
    """One number for each time."""
    times, which, counts = np.unique(series[0], return_inverse=True, return_counts=True)
    sums = np.bincount(which, series[1], len(times))
    return times, sums / (counts if averaged else 1.0)


def _points(name: str, series: _Series) -> _Series:
    times, values = series[0], series[1][:, None]
    if name in _LIMITS["below"]:
        return times, (values < _LIMITS["below"][name]).sum(axis=1)
    if name in _LIMITS["above"]:
        return times, (values > _LIMITS["above"][name]).sum(axis=1)
    return times, (values >= _LIMITS["at_least"][name]).sum(axis=1)


def _during(times: Doubles, periods: Sequence[tuple[datetime, datetime]]) -> Flags:
    starts, ends = (in_seconds(period[edge] for period in periods) for edge in (0, 1))
    inside: Flags = starts.searchsorted(times, "right") > ends.searchsorted(times, "left")
    return inside


def _latest(series: _Series, at: Doubles, lasts: float) -> Doubles:
    """NaN where there is no value that recent."""
    times, values = (
        np.concatenate([[first], own]) for first, own in zip((-np.inf, 0), series, strict=True)
    )
    last = times.searchsorted(at, "right") - 1
    return np.where(at - times[last] <= lasts, values[last], np.nan)


def _respiration(
    pao2: _Series, fio2: _Series, ventilated: Sequence[tuple[datetime, datetime]]
) -> _Series:
    ratios = 100 * pao2[1] / _latest(fio2, pao2[0], _FIO2_LASTS)
    times, points = _points("pao2_over_fio2", (pao2[0][ratios > 0], ratios[ratios > 0]))
    return times, np.where(_during(times, ventilated), points, np.minimum(points, 2))


def _infusions(history: History) -> Iterator[_Series]:
    """One counts in the hours at whose end it runs. A single charted dose counts in its own."""
    for each in vasopressors(history):
        if each.drug in _LIMITS["above"]:
            start, end = each.start.timestamp(), end_of(each, history, False).timestamp()
            ends = np.arange(start // _HOUR + 1, end // _HOUR + 1) * _HOUR
            times = ends if end > start else np.array([start])
            yield _points(each.drug, (times, np.full(len(times), each.rate or 0.0)))


def _coma_scores(
    values: Mapping[str, _Series], ventilated: Sequence[tuple[datetime, datetime]]
) -> _Series:
    """A ventilated patient who cannot speak counts as normal, and so does a part not charted."""
    times = np.unique(np.concatenate([values[name][0] for name in _NORMAL_COMA_PARTS]))
    parts = {name: _latest(values[name], times, _COMA_PART_LASTS) for name in _NORMAL_COMA_PARTS}
    sums = sum(np.nan_to_num(parts[name], nan=best) for name, best in _NORMAL_COMA_PARTS.items())
    intubated = (parts["gcs_verbal"] == 1) & _during(times, ventilated)
    total_times, totals = values["gcs"]
    alone = ~np.isin(total_times, times) & ~_during(total_times, ventilated)
    return (
        np.concatenate([times, total_times[alone]]),
        np.concatenate([np.where(intubated, 15, sums), totals[alone]]),
    )


def _urine_a_day(readings: Iterable[Reading], since: float, rule: Sepsis3Rule) -> _Series:
    """From the entries of 23 hours, if they were collected over about a day.

    An entry holds what was passed since the one before. After a long pause, and so at the first
    entry, that is not known. mimic-code takes the first to have been collected from `since`.
    """
    entries = [each for each in readings if each.variable == "urine_output"]
    times, volumes = _merged(_by_variable(entries)["urine_output"], averaged=False)
    before = np.concatenate([[-np.inf if rule.urine_pause_hours else since], times])
    pauses = np.diff(before) / _HOUR
    is_long = pauses > (rule.urine_pause_hours or np.inf)
    # A total for one hour stands for each hour since the entry before.
    is_hourly = np.isin(times, in_seconds(each.time for each in entries if each.derived))
    volumes = volumes * np.where(is_hourly & ~is_long, pauses, 1)
    firsts, lasts = times.searchsorted(times - 23 * _HOUR), np.arange(1, len(times) + 1)
    passed, broken = (np.concatenate([[0], each.cumsum()]) for each in (volumes, is_long))
    span = times - before[firsts]
    whole = (span >= _URINE_SPAN[0]) & (span <= _URINE_SPAN[1]) & (broken[lasts] == broken[firsts])
    whole &= lasts - firsts >= rule.urine_entries
    return times[whole], (passed[lasts] - passed[firsts])[whole] * DAY_HOURS * _HOUR / span[whole]
