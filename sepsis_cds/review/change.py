"""What a proposed model or setting would change, from the same stays replayed under both."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from sepsis_cds.review.cases import CaseRow, Outcome, ReviewCase
from sepsis_engine.evaluation.report import page

_RESAMPLES = 2000

_Parts = Callable[[ReviewCase], tuple[float, float]]
_MEASURES: dict[str, tuple[str, str, _Parts]] = {
    "caught": (
        "Septic stays caught by onset",
        "{:.1%}",
        lambda c: (c.outcome is Outcome.CAUGHT, c.deadline is not None),
    ),
    "false_alarms": (
        "Other stays warned of",
        "{:.1%}",
        lambda c: (c.outcome is Outcome.FALSE_ALARM, c.deadline is None),
    ),
    "ppv": (
        "Stays warned of in time that were septic",
        "{:.1%}",
        lambda c: (c.outcome is Outcome.CAUGHT, c.outcome in (Outcome.CAUGHT, Outcome.FALSE_ALARM)),
    ),
    "per_100_patient_days": (
        "Alerts per 100 scored patient-days",
        "{:.1f}",
        lambda c: (c.alerts, c.scored_hours / 2400),
    ),
    "observed_over_expected": (
        "Observed over expected in whole stays",
        "{:.2f}",
        lambda c: c.observed_and_expected,
    ),
}


@dataclass(frozen=True)
class Difference:
    name: str
    title: str
    present: float
    proposed: float
    difference: float
    low: float
    high: float
    """The upper end of the difference's 95% interval, from resampling stays with both results."""

    def show(self, value: float) -> str:
        return _MEASURES[self.name][1].format(value)

    def change(self) -> str:
        value, low, high = (
            "+" * (v > 0) + self.show(v) for v in (self.difference, self.low, self.high)
        )
        return f"{value} ({low} to {high})".replace("%", " points", 1).replace("%", "")


class ChangedStay(NamedTuple):
    encounter: str
    patient: str | None
    unit: str | None
    present: str
    proposed: str
    present_warning: datetime | None
    proposed_warning: datetime | None
    present_warning_hour: int | None
    proposed_warning_hour: int | None
    present_alerts: int
    proposed_alerts: int

    @staticmethod
    def counted(changed: Iterable["ChangedStay"]) -> list[dict[str, Any]]:
        pairs = Counter((each.present, each.proposed) for each in changed)
        return [{"present": a, "proposed": b, "stays": n} for (a, b), n in sorted(pairs.items())]


def differences(present: Sequence[ReviewCase], proposed: Sequence[ReviewCase]) -> list[Difference]:
    """Returns how each measure differs between the present and the proposed setup.

    A measure is left out if either side has no stays for it.
    """
    random, found = np.random.default_rng(0), []
    for name, (title, _, parts) in _MEASURES.items():
        table = np.array(
            [(*parts(a), *parts(b)) for a, b in zip(present, proposed, strict=True)], float
        )
        # Most stays are alike, so resampling counts of the different rows is much quicker.
        rows, counts = np.unique(table, axis=0, return_counts=True)
        if not (total := counts @ rows)[[1, 3]].all():
            continue
        sums = np.array(
            [random.multinomial(len(table), counts / len(table)) @ rows for _ in range(_RESAMPLES)]
        )
        sums = sums[sums[:, [1, 3]].all(axis=1)]
        low, high = np.quantile(sums[:, 2] / sums[:, 3] - sums[:, 0] / sums[:, 1], (0.025, 0.975))
        before, after = total[0] / total[1], total[2] / total[3]
        found.append(
            Difference(name, title, *map(float, (before, after, after - before, low, high)))
        )
    return found


def changed_stays(
    present: Iterable[ReviewCase], proposed: Iterable[ReviewCase]
) -> Iterator[ChangedStay]:
    """Yields the stays in which a warning would be gained, lost or moved."""
    for before, after in zip(present, proposed, strict=True):
        if list(before.told) != list(after.told):
            a, b = CaseRow.of(before, False), CaseRow.of(after, False)
            yield ChangedStay(
                *(a.encounter, a.patient, a.unit, a.outcome or "quiet", b.outcome or "quiet"),
                *(a.first_warning, b.first_warning, a.first_warning_hour, b.first_warning_hour),
                *(before.alerts, after.alerts),
            )


def as_html(figures: Mapping[str, Any], found: Sequence[Difference], listed_in: str) -> str:
    return page("against.html", dict(figures), found=found, listed_in=listed_in)
