"""What the patient's history and earlier answers do to pages, cards and the app."""

import json

import pytest

from sepsis_engine import HOUR, InputError
from tests.sepsis_cds.audit.scenes import verified
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import FEVERISH, START, patient, septic
from tests.sepsis_cds.in_context import condition, order, prescription

WARD = {"units": {"4 West": {"kind": "ward"}}, "paging": True}
COMFORT = order("Comfort measures only", id="cmo", authoredOn=START.isoformat())
SEPSIS = condition("A41.9", recordedDate=(START - HOUR).isoformat())


def on_ward(**labs):
    return patient("p", FEVERISH, labs=labs, unit="4 West", until=60)


def with_history(make, ill, *resources, **settings):
    h = make(ill, **WARD | settings)
    for number, resource in enumerate(resources):
        h.ehr.add_resource(ill.id, resource | {"id": f"history-{number}"})
    return h.run().run()


def paged(h):
    return [json.loads(page.content)["warnings"] for page in h.pages]


def result(h, name, value, minutes=5):
    h.ehr.add("p", name, value, h.clock())
    return h.run(minutes)


def hours_later(h, hours):
    for _ in range(hours):
        h.skip(hours=1).run()
    return h


def test_the_page_the_card_and_the_trail_say_what_was_excused_and_why(site, database):
    h = site(on_ward(), **WARD, database=database)
    h.ehr.add_resource("p", prescription("warfarin <b>5 mg</b>", id="w"))
    h.ehr.add("p", "creatinine", 2.3, START - 40 * 24 * HOUR, START - 40 * 24 * HOUR)
    hours_later(h, 5)
    result(result(h, "inr", 2.6), "creatinine", 2.4)
    assert (h.latest("p").result.excused, paged(h)) == (("creatinine", "clotting"), [])
    nurse = Visitor(h)
    told = nurse.read(nurse.page_of("p"))
    assert "warfarin (warfarin <b>5 mg</b>)" in told
    assert "not clearly worse than the baseline of 2.30 mg/dL on Jan 20, 2026" in told

    result(h, "lactate", 3.1)
    assert paged(h) == [["Positive sepsis screen: raised lactate"]]
    assert r"INR 2.6: warfarin \(warfarin \<b\>" in h.cards("p")[0]["detail"]
    assert (h.audit("assessment")[-1]["excused"], verified(h).problems) == (
        ["creatinine", "clotting"],
        [],
    )


@pytest.mark.parametrize("withheld", ["Condition", "MedicationRequest"])
def test_what_the_ehr_withholds_excuses_nothing(hospital, withheld):
    h = hospital(on_ward(creatinine=2.3, inr=2.6), **WARD)
    h.ehr.add_resource("p", condition("N18.6", id="c"))
    h.ehr.add_resource("p", prescription("warfarin", id="w"))
    h.ehr.faults.withheld = {withheld}
    organ = "raised creatinine" if withheld == "Condition" else "slow clotting"
    assert paged(h.run().run()) == [[f"Positive sepsis screen: {organ}"]]


def test_diagnoses_are_read_on_a_slow_round_which_finds_a_refuted_one(hospital):
    h = with_history(hospital, on_ward(creatinine=8), condition("N18.6"))
    h.ehr.records["p"].verbatim[0] |= condition("N18.6", verification="refuted")
    reads = [request for request in h.run(120).requests if "Condition" in request.url.path]
    assert (len(reads), paged(h)) == (1, [])
    assert paged(hours_later(h, 3)) == [["Positive sepsis screen: raised creatinine"]]


def test_a_unit_has_its_own_rules_and_its_assessments_replay(hospital, tmp_path, cli):
    own = tmp_path / "screen.toml"
    own.write_text("organs.platelets.enabled = false")
    units = {"4 West": {"kind": "ward"}, "oncology": {"kind": "ward", "screen_file": own}}
    ward = (
        patient(u[-4:], FEVERISH, labs={"platelets": 40}, unit=u) for u in ("4 West", "Oncology")
    )
    h = hospital(*ward, units=units, paging=True).run().run()
    assert [json.loads(page.content)["unit"] for page in h.pages] == ["4 West"]
    own.write_text(
        'organs.lactate.any = [{variable="lactate", above=2, within_hours=6, unless=["x"]}]'
    )
    where = ("--database", h.table["database"], "--key-file", h.folder / "audit.key")
    assert cli("audit", "replay", *where).code == 0
    with pytest.raises(InputError, match="names the circumstance 'x'"):
        h.restart()


def test_a_dismissed_organ_pages_again_only_if_it_worsens_or_another_fails(site):
    h = site(on_ward(creatinine=2.4), **WARD).run()
    h.answer_page(h.pages[0], "not_sepsis")
    result(hours_later(h, 30), "creatinine", 2.6)
    (card,) = h.cards("p")
    assert (len(h.pages), h.state("p").episode, card["indicator"]) == (1, None, "info")
    assert "Screen positive" in (row := Visitor(h).ward()["p"])
    assert "Not paged these findings were dismissed" in row

    result(h, "creatinine", 2.9)
    assert (len(h.pages), h.cards("p")[0]["indicator"]) == (2, "warning")
    h.answer_page(h.pages[-1], "not_sepsis")
    assert len(result(h, "creatinine", 3.1).pages) == 2
    assert "low platelets" in paged(result(h, "platelets", 80))[2][0]
    assert verified(h).problems == []


@pytest.mark.parametrize("answer", ["will_reassess", "resume"])
def test_only_a_dismissal_that_stands_is_remembered(hospital, answer):
    h = hospital(on_ward(creatinine=2.4), **WARD).run().run()
    for each in ("not_sepsis", answer) if answer == "resume" else (answer,):
        h.skip(minutes=1).answer_page(h.pages[0], each)
    assert hours_later(h, 3).cards("p")[0]["indicator"] == "warning"


def test_comfort_measures_only_stop_pages_and_tests_until_the_order_ends(site):
    h = site(on_ward(), **WARD)
    h.ehr.add_resource("p", dict(COMFORT))
    result(hours_later(h, 1), "lactate", 6)
    (card,) = h.cards("p")
    assert (h.pages, card["indicator"], "suggestions" in card) == ([], "info", False)
    assert ("shows a red flag" in card["summary"], h.sign("p", "2524-7")) == (True, [])
    nurse = Visitor(h)
    assert nurse.ward()["p"].startswith("Red flag")
    assert "Nobody is paged for this: there is an order for" in nurse.read(nurse.page_of("p"))

    h.ehr.records["p"].verbatim[0]["status"] = "revoked"
    assert "Lactate of 4 or more" in paged(h.run(5))[0][0]


def test_such_an_order_also_stops_an_escalation_that_was_owed(hospital):
    h = hospital(on_ward(lactate=6), paging={"escalation": {"url": "https://pager.example/2"}})
    h.run().run().ehr.add_resource("p", dict(COMFORT))
    assert len(h.run(30).pages) == 1


@pytest.mark.parametrize("name", ["Do not resuscitate", "Consult to palliative care"])
def test_other_orders_about_the_end_of_life_stop_nothing(hospital, name):
    assert len(with_history(hospital, on_ward(lactate=6), order(name)).pages) == 1


def test_the_comfort_care_answer_lasts_for_the_stay_and_no_longer(site):
    h = site(on_ward(lactate=6), **WARD).run()
    h.answer_page(h.pages[0], "comfort_care")
    result(hours_later(h, 30), "lactate", 9)
    assert (len(h.pages), "for the rest of the stay" in Visitor(h).ward()["p"]) == (1, True)
    h.ehr.discharge("p")
    again = patient("p", FEVERISH, hours=-38, unit="4 West", until=60)
    hours_later(h, 8).ehr.admit(again)
    assert "Lactate of 4 or more" in str(paged(result(h.run(10), "lactate", 7))[1:])


@pytest.mark.parametrize(
    ("history", "pages"),
    [
        ([SEPSIS, prescription("cefepime 2 g IV")], 0),
        ([SEPSIS], 1),
        ([prescription("cefepime 2 g IV")], 1),
        (
            [
                SEPSIS | condition("A41.9", verification="provisional"),
                prescription("cefepime 2 g IV"),
            ],
            1,
        ),
    ],
)
def test_the_high_tier_does_not_page_for_sepsis_that_is_being_treated(hospital, history, pages):
    h = with_history(hospital, septic("p"), *history)
    assert (h.latest("p").result.status, len(h.pages)) == ("high", pages)
    assert "Lactate of 4 or more" in str(paged(result(h, "lactate", 5))[pages])


def test_a_confirmation_holds_the_high_tier_back_after_its_episode_has_ended(hospital):
    h = hospital(septic("p", until=100), paging=True).run().run()
    h.answer_page(h.pages[0], "suspected_sepsis")
    h.ehr.start_medication("p", "cefepime 2 g IV")
    h.run(5)
    for _ in range(10):
        h.skip(hours=8).run()
    assert (h.state("p").episode, h.latest("p").result.status, len(h.pages)) == (None, "high", 1)
    h.ehr.records["p"].medications.clear()
    assert paged(h.run(5))[1] == ["High sepsis risk"]


@pytest.mark.parametrize(("between", "pages"), [(3.1, 1), (0.9, 2)])
def test_a_dismissed_organ_that_has_recovered_pages_when_it_relapses(hospital, between, pages):
    h = hospital(on_ward(lactate=3.2), **WARD).run().run()
    h.answer_page(h.pages[0], "not_sepsis")
    result(h.skip(hours=2), "lactate", between).skip(hours=13).run()
    assert len(result(h, "lactate", 3.4).pages) == pages


def test_a_dismissed_value_that_is_corrected_hides_no_real_one(hospital):
    h = hospital(on_ward(), **WARD).run().run()
    wrong = h.ehr.add("p", "creatinine", 9, h.clock())
    h.run(5).answer_page(h.pages[0], "not_sepsis")
    h.ehr.correct(wrong, 0.9)
    assert len(result(h.run(65), "creatinine", 4.5).pages) == 2
