from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.stats import fisher_exact

from sepsis_cds.review import trend
from sepsis_cds.store import cases, patients
from sepsis_cds.store.cases import StoredCase
from tests.sepsis_cds.harness import START

STARTS = trend.months_until(START, UTC)
_BLANK = StoredCase(*[None] * len(StoredCase._fields))._replace(
    live=True, labelled=True, reviewed=False, hours=48, alerts=1, observed=1, expected=1
)


def year(*months, unit="ICU", patient=1):
    """Each month, ending with the last whole one, gives how many it caught and how many it had."""
    return [
        _BLANK._replace(
            patient=patient,
            encounter_id=f"{unit} {start} {number}",
            at=start + timedelta(hours=number),
            onset=start,
            unit=unit,
            outcome="caught" if number < caught else "missed",
        )
        for start, (caught, septic) in zip(STARTS[-2 - len(months) :], months, strict=False)
        for number in range(septic)
    ]


def test_the_chance_of_a_fall_is_fishers():
    random = np.random.default_rng(0)
    for _ in range(50):
        before, after = (sorted(random.integers(0, 60, 2).tolist()) for _ in range(2))
        table = [[caught, septic - caught] for caught, septic in (after, before)]
        expected = fisher_exact(table, alternative="less").pvalue
        assert trend.chance_of_fall([before, after]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("months", "has_fallen"),
    [
        ([(42, 60)] * 6 + [(21, 60)], True),
        ([(42, 60)] * 6 + [(30, 60)] * 3, True),
        ([(42, 60)] * 6 + [(38, 60)], False),
        ([(3, 4)] * 6 + [(0, 2)], False),
        ([(21, 60)] * 6 + [(42, 60)], False),
        ([], False),
    ],
)
def test_a_real_fall_is_found_and_small_numbers_are_not(months, has_fallen):
    assert trend.falls(year(*months), STARTS)[None] is has_fallen


def test_one_units_fall_raises_its_metric_though_the_hospital_hides_it(hospital):
    h = hospital()
    with h.service.database.writing() as db:
        key = patients.ensure(db, "someone")
        small = year(*[(9, 10)] * 6, (1, 10), unit="4 West", patient=key)
        cases.replace(db, [key], small + year(*[(140, 200)] * 7, patient=key))
    fallen = [h.gauge(f'caught_has_fallen{{unit="{unit}"}}') for unit in ("4 West", "ICU", "all")]
    assert fallen == [1, 0, 0]


def test_limits_are_three_sigmas_and_wider_where_there_are_fewer():
    drawn = trend.chart(trend.CAUGHT, trend.by_month(year((90, 100), (2, 4), (8, 96)), STARTS))
    assert drawn.centre == 0.5
    assert (drawn.points[0].low, drawn.points[0].high) == pytest.approx((0.35, 0.65))
    assert [point.is_unusual for point in drawn.points] == [True, False, True]
    assert drawn.points[-1].month == datetime(2026, 2, 1, tzinfo=UTC).date()
