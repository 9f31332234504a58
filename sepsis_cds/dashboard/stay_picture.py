"""One stay on one time axis: the risk, what was said and done, and the values."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from sqlalchemy import Connection

from sepsis_cds.dashboard.charts import Curve, RiskAxis, TimeAxis, curve
from sepsis_cds.dashboard.series import Series, all_series
from sepsis_cds.review.cases import ReviewCase
from sepsis_cds.store import overview, visits
from sepsis_engine import HOUR
from sepsis_engine.manifest import Manifest
from sepsis_engine.treatments import CULTURES, TreatmentKind, of_kind

_SHOWN = ("heart_rate", "resp_rate", "temperature", "mean_bp", "spo2", "gcs")
_SHOWN_LABS = ("lactate", "wbc", "creatinine", "platelets", "bilirubin_total")
_AROUND = 48 * HOUR
"""A long stay is shown for this long on each side of its onset or first warning."""


class Mark(NamedTuple):
    at: datetime
    text: str


@dataclass(frozen=True)
class StayPicture:
    x: TimeAxis
    y: RiskAxis
    risk: Curve
    high: float
    """Where the present model's high tier begins."""
    lanes: dict[str, list[Mark]]
    series: list[Series]

    @classmethod
    def of(
        cls, db: Connection, keys: Collection[int], case: ReviewCase, manifest: Manifest
    ) -> Self:
        stay = case.stay
        start = max(min(stay.admitted, case.at), case.at - _AROUND)
        end = min(max(stay.admitted + (stay.hours + 1) * HOUR, case.at + HOUR), case.at + _AROUND)
        x, by_key = TimeAxis(start, end), overview.risks(db, keys, start, end, hourly=False)
        points = sorted((each for own in by_key.values() for each in own), key=lambda p: p.at)
        high = manifest.tiers.high
        y = RiskAxis.around([*(e for p in points for e in (p.low, p.high)), high / 8, high * 2])
        given = list(dict.fromkeys(t for v in visits.of_patient(db, keys) for t in v.treatments))
        lanes = {
            "Warnings": [Mark(at, "A warning reached a clinician") for at in case.told],
            "Answers": [Mark(at, answer.display) for at, answer in case.answers],
            "Cultures": [
                Mark(t.start, t.kind.replace("_", " ").capitalize() + " ordered" * (not t.done))
                for t in of_kind(given, *CULTURES)
            ],
            "Antimicrobials": [
                Mark(t.start, f"{t.drug.capitalize()} {'given' if t.done else 'ordered'}")
                for t in of_kind(given, TreatmentKind.ANTIMICROBIAL)
            ],
        }
        values = (each for each in stay.chart.readings() if start <= each.time <= end)
        drawn = {each.variable.name: each for each in all_series(values, (), x, adult=True)}
        return cls(
            *(x, y, curve(points, x, y), high),
            lanes={name: [m for m in own if start <= m.at <= end] for name, own in lanes.items()},
            series=[drawn[name] for name in (*_SHOWN, *_SHOWN_LABS)],
        )
