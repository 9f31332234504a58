import json
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.hl7v2 import adt, labs
from tests.sepsis_cds.harness import START, septic, well

UNITS = {"units": {"MICU": "ICU", "4W": "4 West", "5W": "5 West"}}
ORACLE = {"census": {"kind": "hooks"}}
CSN = "90000"


def tell(h, event, place="", visit=CSN, name="well", **more):
    return h.send(adt(event, f"MRN-{name}", h.skip(seconds=30).clock(), place, visit, **more))


def place_of(h, name="well"):
    encounter = h.state(name).encounter
    return encounter and (encounter.unit, encounter.bed)


def test_an_ehr_with_no_census_has_its_patients_watched_from_their_admission(fed, database):
    h = fed(septic(), well(), feed=UNITS, ehr=ORACLE, database=database)
    tell(h, "A04", "CLINIC", "7", kind="O")
    tell(h, "A01", "MICU^12^A", name="septic")
    assert (h.state("well"), h.inbox()) == (None, ["ignored", "used"])
    assert (h.state("septic").encounter.id, len(h.pages)) == ("enc-0-0", 1)
    assert [each["event"] for each in h.audit("monitoring")] == ["admitted"]


def test_a_result_starts_the_watch_of_someone_admitted_before_the_feed_began(fed):
    h = fed(septic(), ehr=ORACLE)
    h.send(labs("MRN-septic", START, {"sodium": 140}, before=["PV1|1|I"]))
    assert len(h.pages) == 1


@pytest.mark.parametrize("epic", [False, True])
def test_a_transfer_changes_the_mode_at_once_and_holds_while_fhir_lags(fed, epic):
    h = fed(well(unit="4 West"), feed=UNITS, units={"4 West": {"mode": "silent"}}, epic=epic)
    tell(h, "A02", "MICU^12^A").send(labs("MRN-well", h.clock(), {"lactate": 6}))
    assert json.loads(h.pages[0].content)["unit"] == "ICU"
    assert place_of(h.run(30)) == ("ICU", "12 A")
    h.ehr.transfer("well", "ICU", "Bed 12")
    assert place_of(h.run(65)) == ("ICU", "Bed 12")
    assert [each["event"] for each in h.audit("monitoring")] == ["admitted", "transferred"]


@pytest.mark.parametrize("epic", [False, True])
@pytest.mark.parametrize(("event", "meanwhile"), [("A02", ("4 West", None)), ("A03", None)])
def test_what_fhir_never_confirms_is_undone_after_an_hour(fed, epic, event, meanwhile):
    h = fed(well(), feed=UNITS, epic=epic)
    assert place_of(tell(h, event, "4W").run(50)) == meanwhile
    assert place_of(h.run(15)) == ("ICU", "Bed 1")


def test_a_code_that_the_site_has_not_explained_never_replaces_a_unit_that_fhir_has_right(fed):
    h = fed(well())
    assert place_of(tell(h, "A08", "X7^1"))[0] == "ICU"
    assert place_of(tell(h, "A02", "X7^2", f6="X7^1"))[0] == "ICU"
    h.ehr.transfer("well", "4 West")
    assert place_of(tell(h, "A02", "X8^1"))[0] == "4 West"
    assert place_of(tell(h.skip(minutes=10), "A02", "X9^1"))[0] == "X9"
    h.ehr.transfer("well", "5 West")
    assert place_of(h.run(5))[0] == "5 West"


def test_cancellations_undo_a_transfer_a_discharge_and_an_admission(fed):
    h = fed(well(), feed=UNITS)
    tell(tell(h, "A02", "4W"), "A12", "MICU")
    assert [unit for unit, _ in h.state("well").encounter.arrivals] == ["ICU"]
    assert place_of(tell(h, "A03")) is None
    assert place_of(tell(h, "A08", "4W")) is place_of(tell(h, "A02", "4W", happened=START)) is None
    assert place_of(tell(h, "A13", "MICU"))[0] == "ICU"
    assert place_of(tell(h, "A11")) is None


def test_the_end_of_another_visit_or_a_change_of_class_discharges_nobody_who_is_in_a_bed(fed):
    h = fed(well(), feed=UNITS)
    assert place_of(tell(h, "A03", "CLINIC", "7", kind="O"))
    assert place_of(tell(h, "A03", "ED", "8", kind="E"))
    assert place_of(tell(h, "A07", "MICU", kind="O"))
    assert len(h.audit("monitoring")) == 1
    h.ehr.discharge("well")
    assert place_of(tell(h, "A03", visit="")) is None


@pytest.mark.parametrize(
    "events",
    [
        [("A13", "4W", "111", "I"), ("A03", "4W", "111", "I")],
        [("A01", "4W", "111", "I"), ("A11", "4W", "111", "I")],
        [("A04", "ED", "111", "E"), ("A03", "ED", "111", "E")],
        [("A04", "ED", CSN, "E"), ("A01", "4W", "222", "I"), ("A03", "ED", CSN, "E")],
        [("A01", "5W", "333", "I")],
    ],
)
def test_no_other_visit_leaves_a_patient_in_a_bed_unpaged(fed, events):
    h = fed(well(), feed=UNITS, units={"5 West": {"mode": "off"}})
    for event, place, visit, kind in events:
        tell(h, event, place, visit, kind=kind)
    assert len(h.send(labs("MRN-well", h.clock(), {"lactate": 7})).pages) == 1


def test_a_mistaken_discharge_is_undone_even_without_a_census(fed):
    h = tell(tell(fed(well(), feed=UNITS, ehr=ORACLE), "A01", "MICU"), "A03")
    assert (place_of(h), place_of(h.run(65))) == (None, ("ICU", "Bed 1"))


@pytest.mark.parametrize(
    ("events", "watched"), [("A01", True), ("A01 A03", False), ("A01 A11", False)]
)
def test_a_backlog_about_a_patient_who_is_new_here_is_followed_to_its_end(fed, events, watched):
    h = fed(well(), feed=UNITS, ehr=ORACLE)
    h.ehr.discharge("well")
    h.skip(minutes=90).send(*(adt(event, "MRN-well", START, "4W", "5") for event in events.split()))
    assert bool(place_of(h.run(10))) == watched


def test_a_move_that_is_entered_or_delivered_late_does_not_undo_a_later_one(fed):
    h = fed(well(), feed=UNITS)
    overtaken = adt("A02", "MRN-well", h.clock(), "5W", CSN)
    tell(h, "A02", "4W").send(overtaken)
    assert place_of(tell(h, "A02", "5W", happened=START - timedelta(minutes=9)))[0] == "4 West"


def test_a_visit_that_fhir_lacks_is_watched_until_it_has_it_and_nothing_is_filed_under_it(fed):
    h = fed(well(), feed=UNITS, ehr={"write_back": True} | ORACLE)
    h.ehr.discharge("well")
    tell(h, "A01", "4W^3", "555").send(labs("MRN-well", h.clock(), {"lactate": 6}))
    assert (place_of(h.run(90)), len(h.pages), h.ehr.written) == (("4 West", "3"), 1, [])
    h.ehr.admit(replace(well(unit="4 West"), admitted=h.clock(), readings=[]))
    assert (h.run(5).state("well").encounter.id, len(h.pages)) == ("enc-0-1", 1)


def test_a_discharge_that_the_feed_lost_is_found_by_reconciliation(fed):
    h = tell(fed(well(), feed=UNITS, ehr=ORACLE), "A01", "MICU")
    h.ehr.discharge("well")
    assert place_of(h.run(130)) is None


@pytest.mark.parametrize("fhir_lags", [False, True])
def test_a_merge_keeps_the_stay_and_the_results_that_only_the_feed_brought(
    fed, database, fhir_lags
):
    h = fed(well("doe"), well("known"), feed=UNITS, database=database)
    h.ehr.discharge("known")
    h.run(10).send(labs("MRN-doe", h.clock(), {"lactate": 6}, START))
    if not fhir_lags:
        h.ehr.merge("doe", "known")
    tell(h, "A40", name="known", more=["MRG|MRN-doe^^^HOSP^MR"]).run(20)
    assert (place_of(h, "doe"), place_of(h, "known")) == (None, ("ICU", "Bed 1"))
    assert (h.latest("known").result.flags, len(h.pages)) == (("high_lactate",), 1)
    h.send(labs("MRN-doe", h.clock(), {"lactate": 1.6}, START, "C"))
    assert h.latest("known").result.flags == ()
