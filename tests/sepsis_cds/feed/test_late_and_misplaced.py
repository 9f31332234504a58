"""Messages that come late, or that name the wrong patient, place or time."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from sepsis_cds.ingest.feed_faults import feed_faults
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_engine import HOUR
from tests.hl7v2 import adt, labs, message, obx, pid, segment
from tests.sepsis_cds.audit.scenes import shocked, verified
from tests.sepsis_cds.feed.test_movements import CSN, UNITS, place_of, tell
from tests.sepsis_cds.harness import START, well

MINUTE = timedelta(minutes=1)
OFF = {"4 West": {"mode": "off"}}


def lactates(h, name="well"):
    return [(r.value, r.time) for r in h.held(name) if r.variable == "lactate" and r.value > 1]


def confirmed(h):
    h.ehr.give("well", "cefepime 2 g IV")
    h.respond(h.cards("well")[0], reason="suspected_sepsis")
    episode = h.run().state("well").episode
    assert any(element.done for element in episode.bundle)
    return episode


@pytest.mark.parametrize("event", ["A08", "A02"])
def test_an_old_message_that_is_replayed_moves_nobody_and_erases_nothing(fed, event):
    h = fed(shocked("well"), feed=UNITS, units=OFF)
    episode = confirmed(tell(h, "A02", "MICU^12^A"))
    h.send(adt(event, "MRN-well", h.clock() - 40 * MINUTE, "4W", CSN))
    assert (place_of(h)[0], h.state("well").episode) == ("ICU", episode)


@pytest.mark.parametrize("event", ["A01", "A02"])
def test_a_late_message_does_not_revive_a_discharged_patient(fed, event):
    h = fed(well(), feed=UNITS)
    h.ehr.discharge("well")
    tell(h, "A03", "MICU").run(10).send(adt(event, "MRN-well", START - HOUR, "MICU", CSN))
    h.send(labs("MRN-well", h.clock(), {"lactate": 6}, at=START)).run(10)
    assert (place_of(h), h.pages) == (None, [])


def test_a_cancelled_discharge_keeps_the_confirmation_and_the_bundle(fed, database):
    h = fed(shocked("well"), feed=UNITS, database=database)
    episode = confirmed(h)
    assert place_of(tell(h, "A03", "MICU")) is None
    assert tell(h, "A13", "MICU").state("well").episode == episode
    assert (len(h.pages), verified(h).problems) == (1, [])


@pytest.mark.parametrize("codes", [{}, {"ICU^EAST": "East ICU", "ICU^WEST": "ICU"}])
def test_a_unit_is_not_taken_for_another_hospitals_silent_one_of_that_code(fed, codes):
    h = fed(well(unit="East ICU"), feed={"units": codes}, units={"ICU": {"mode": "silent"}})
    tell(h, "A02", "ICU^3^A^EAST").send(labs("MRN-well", h.clock(), {"lactate": 6}))
    assert [json.loads(page.content)["unit"] for page in h.pages] == ["East ICU"]


def test_a_swap_moves_both_patients(fed):
    h = fed(well(), well("other", unit="4 West"), feed=UNITS).skip(minutes=1)
    first = [pid("MRN-well"), segment("PV1", f2="I", f3="4W^1", f19=CSN)]
    number = h.state("other").encounter.numbers[0]
    second = [pid("MRN-other"), segment("PV1", f2="I", f3="MICU^2", f19=number)]
    h.send(message("ADT^A17", h.clock(), *first, *second))
    assert (place_of(h), place_of(h, "other")) == (("4 West", "1"), ("ICU", "2"))


@pytest.mark.parametrize("event", ["A44", "A45"])
@pytest.mark.parametrize("fhir_first", [False, True])
def test_a_moved_visit_takes_its_values_and_its_warning_along(fed, event, fhir_first):
    h = fed(well(), well("right"), feed=UNITS)
    h.ehr.records["right"].admissions.clear()
    h.run(5).send(labs("MRN-well", h.clock(), {"lactate": 6}))
    h.ehr.move_stay(h.ehr.records["well"].admissions[-1], "well", "right")
    h.run(15 * fhir_first)
    tell(h, event, name="right", more=[segment("MRG", f1="MRN-well^^^HOSP^MR", f5=CSN)])
    assert (lactates(h), place_of(h), len(lactates(h, "right"))) == ([], None, 1)
    assert [json.loads(page.content)["patient"] for page in h.pages] == ["well", "right"]
    assert verified(h).problems == []


def test_undoing_a_merge_gives_each_patient_their_own_values_again(fed):
    h = fed(well(), well("other"), feed=UNITS)
    h.send(labs("MRN-well", h.clock(), {"lactate": 6}))
    tell(h, "A40", name="other", more=[segment("MRG", f1="MRN-well^^^HOSP^MR")])
    assert (place_of(h), len(lactates(h, "other"))) == (None, 1)
    h.send(message("ADT^A37", h.skip(minutes=1).clock(), pid("MRN-well"), pid("MRN-other")))
    assert (len(lactates(h)), lactates(h, "other")) == (1, [])
    assert (h.latest("well").result.status, h.latest("other").result.status) == ("red_flag", "low")
    assert (h.state("other").episode, verified(h).problems) == (None, [])


def test_a_result_sent_for_the_survivor_stays_theirs_when_the_merge_is_undone(fed):
    h = fed(well(), well("other"))
    tell(h, "A40", name="other", more=[segment("MRG", f1="MRN-well^^^HOSP^MR")])
    h.send(labs("MRN-other", h.clock(), {"lactate": 7}))
    h.send(message("ADT^A37", h.skip(minutes=1).clock(), pid("MRN-well"), pid("MRN-other")))
    assert (h.latest("well").result.status, h.latest("other").result.status) == ("low", "red_flag")


def test_a_visit_that_was_moved_by_mistake_can_be_moved_back(fed):
    h = fed(well(), well("other"))
    h.send(labs("MRN-well", START, {"lactate": 6}))
    for source, target in (("well", "other"), ("other", "well")):
        tell(h, "A44", name=target, more=[segment("MRG", f1=f"MRN-{source}^^^HOSP^MR", f5=CSN)])
    assert (h.latest("well").result.status, h.latest("other").result.status) == ("red_flag", "low")
    assert (bool(h.state("well").episode), h.state("other").episode) == (True, None)
    assert (place_of(h), place_of(h, "other")) == (("ICU", "Bed 1"),) * 2


def test_a_merge_that_fhir_shows_first_keeps_the_confirmation(fed):
    h = fed(shocked("well"), well("other"))
    h.ehr.records["other"].admissions.clear()
    h.ehr.records["well"].admissions[-1].number = "V1"
    episode = confirmed(h.run(5))
    h.ehr.move_stay(h.ehr.records["well"].admissions[-1], "well", "other")
    tell(h.run(10), "A40", name="other", more=[segment("MRG", f1="MRN-well^^^HOSP^MR")])
    assert h.state("other").episode.confirmed == episode.confirmed


def test_the_survivors_old_dismissal_does_not_stop_the_merged_records_bundle(fed):
    h = fed(shocked("well"), shocked("other"))
    h.respond(h.cards("other")[0], reason="not_sepsis")
    episode = confirmed(h)
    h.ehr.add("other", "lactate", 6, h.clock())
    tell(h.run(5), "A40", name="other", more=[segment("MRG", f1="MRN-well^^^HOSP^MR")])
    merged = h.state("other").episode
    assert (merged.confirmed, merged.acknowledged) == (episode.confirmed, None)


def test_a_mistaken_discharge_is_undone_even_after_a_day_of_downtime(fed):
    h = fed(shocked("well", until=40))
    assert place_of(tell(h, "A03", "ICU").skip(hours=25).run(10)) == ("ICU", "Bed 1")


def test_a_merge_that_arrives_after_its_undoing_merges_nobody(fed):
    h = fed(well(), well("other")).skip(minutes=5)
    h.send(message("ADT^A37", h.clock(), pid("MRN-well"), pid("MRN-other")))
    h.send(adt("A40", "MRN-other", START, more=[segment("MRG", f1="MRN-well^^^HOSP^MR")]))
    assert (h.state("well").merged_into, h.inbox()[-1]) == (None, "ignored")


def test_a_visit_that_is_renumbered_ends_under_its_new_number(fed):
    h = fed(well(), feed=UNITS)
    tell(h, "A50", visit="77", more=[segment("MRG", f5=CSN)])
    assert place_of(tell(h, "A03", "MICU", "77")) is None


@pytest.mark.parametrize(
    ("who", "outcome"),
    [
        ({"f8": "F"}, "person_differs"),
        ({"f5": "Stranger^Ann"}, "person_differs"),
        ({"f5": "WELL^Name", "f8": "M"}, "used"),
    ],
)
def test_without_a_birth_date_the_sex_and_name_must_not_differ(fed, who, outcome):
    h = fed(well())
    person = segment("PID", f3="MRN-well^^^HOSP^MR", **who)
    order = segment("OBR", f3="X1", f4="PANEL", f7=START)
    h.send(message("ORU^R01", START, person, "PV1|1|I", order, obx("lactate", 6)))
    assert (h.inbox(), len(h.pages)) == ([outcome], outcome == "used")


def test_for_an_unlisted_class_the_ehr_is_asked_and_the_class_is_named(fed):
    h = fed(shocked("well"), ehr={"census": {"kind": "hooks"}})
    assert len(tell(h, "A01", "ICU", kind="SURG").pages) == 1
    with h.service.database.reading() as db:
        health = FeedHealth.read(db, h.service.settings.feed, h.clock())
    assert any("SURG" in str(fault) for fault in feed_faults(health, []))


def test_a_bare_time_takes_the_headers_offset_where_the_sites_zone_differs(fed):
    h = fed(well(), ehr={"zone": "America/Chicago"})
    h.send(labs("MRN-well", START, {"lactate": 6}, at=f"{START:%Y%m%d%H%M%S}"))
    assert lactates(h) == [(6, START)]


def test_a_backlog_across_the_autumn_change_never_dates_an_old_value_an_hour_late(fed):
    second_quarter_to_two = datetime(2026, 11, 1, 7, 45, tzinfo=UTC)
    admitted = well(hours=3)
    h = fed(admitted, ehr={"zone": "America/Chicago"}, now=second_quarter_to_two)
    h.send(labs("MRN-well", "20261101014500-0600", {"lactate": 6}, at="20261101011000-0600"))
    h.send(labs("MRN-well", "20261101014500-0600", {"lactate": 1.2}, "20261101013000", order="L0"))
    assert (h.latest("well").result.status, len(lactates(h))) == ("red_flag", 1)


def test_an_order_that_is_cancelled_without_its_results_retracts_them(fed):
    h = fed(well())
    h.send(labs("MRN-well", START, {"lactate": 6}), labs("MRN-well", START, {"wbc": 9}, order="L2"))
    cancelled = segment("OBR", f3="L1", f4="PANEL", f25="X")
    h.send(message("ORU^R01", h.skip(minutes=1).clock(), pid("MRN-well"), cancelled))
    assert (lactates(h), h.latest("well").result.status) == ([], "low")
    assert 9 in [each.value for each in h.held("well") if each.variable == "wbc"]
