"""A replica that cannot see, or cannot store, must not look healthy."""

import sqlite3

import pytest
from sqlalchemy.exc import OperationalError

from sepsis_engine import HOUR
from tests.sepsis_cds.harness import well
from tests.sepsis_cds.statements import before_each_statement


def lows(h):
    return h.gauge('statuses{mode="live",status="low",unit="ICU"}')


def test_with_the_clock_hours_ahead_nobody_is_low_and_the_probe_fails(hospital):
    h = hospital(well()).run()
    h.ehr.add("well", "lactate", 7, h.clock())
    with h.our_clock_off(8 * HOUR):
        assert (lows(h.run()), h.client.get("/readyz").status_code) == (0, 503)
        assert "clock" in str(h.cards("well"))
    assert h.run(5).client.get("/readyz").is_success
    assert h.latest("well").result.status == "red_flag"


def test_with_the_disk_full_nobody_is_low_and_the_probe_fails(hospital):
    h = hospital(well()).run()
    assert lows(h) == 1

    def refuse_readings(statement):
        if statement.startswith("INSERT INTO readings"):
            raise sqlite3.OperationalError("database or disk is full")

    h.ehr.add("well", "lactate", 7, h.clock())
    with before_each_statement(h.service.database, refuse_readings):
        with pytest.raises(OperationalError):
            h.run(5)
        assert (lows(h), h.client.get("/readyz").status_code) == (0, 503)
    assert h.run(10).latest("well").result.status == "red_flag"
    assert h.client.get("/readyz").is_success
    assert "down" in [each["event"] for each in h.run(10).audit("monitoring")]


def test_while_the_ehr_hangs_those_not_yet_polled_stop_counting_as_monitored(hospital):
    h = hospital(well()).run().skip(minutes=15)
    assert lows(h) == 0
    h.service.scoring.score_next()
    assert h.latest("well").inputs.gap == "stale_feed"


def test_one_poll_after_the_ehr_stops_withholding_a_patient_is_monitored_again(hospital):
    h = hospital(well(), epic=True).run()
    h.ehr.faults.withheld = {"laboratory"}
    assert lows(h.run(200)) == 0
    h.ehr.faults.withheld = set()
    assert lows(h.run(5)) == 1
