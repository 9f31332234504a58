import re
from dataclasses import replace

from cds_hooks.wording import percent
from sepsis_engine.clock import HOUR
from sepsis_engine.orders import ORDERS
from tests.sepsis_cds.dashboard.visitors import Visitor, attribute, text_of
from tests.sepsis_cds.harness import FEVERISH, START, WELL, patient, septic, well


def part(id_, markup, tag="li"):
    return text_of(re.search(rf'<{tag} id="{id_}".*?</{tag}>', markup, re.S)[0])


def test_the_page_gives_the_engines_risk_forecast_and_reasons(site):
    made = site(replace(septic(labs={"wbc": 19}), problems=("Pneumonia",)))
    nurse = Visitor(made, "nobody", "septic")
    markup = nurse.get(nurse.home).text
    estimate = made.service.runner.scorer.recall(made.latest("septic")).assessment.estimate
    low, high = map(percent, estimate.band)
    page = text_of(markup)
    assert f"{percent(estimate.risk)} 95% range {low} to {high}" in page
    assert f"{percent(estimate.forecast[-1].risk)} 24 h" in page
    for words in (
        "MRN-septic",
        "1955-06-01",
        "Pneumonia",
        "Raises",
        "not been validated",
    ):
        assert words in page
    assert "Imputed" not in part("value-heart_rate", markup)
    assert re.search(r"19.0 K/µL High 19.0 Ref. 4–11 Imputed \d", part("value-wbc", markup))
    assert "value-lactate" not in markup


def test_the_what_if_is_the_engines_band_for_the_assessment_on_screen(site):
    made = site(septic())
    nurse = Visitor(made, "nobody", "septic")
    address = attribute("data-what-if", nurse.get(nurse.home).text)
    shown = made.latest("septic")
    for variable, value in {"wbc": 30, "creatinine": 4, "lactate": 3}.items():
        made.ehr.add("septic", variable, value, made.clock())
    assert made.run(5).latest("septic").id != shown.id
    estimate = made.service.runner.scorer.recall(shown).assessment.estimate
    for keys in (["bmp"], ["bmp", "cbc", "manual_differential"], []):
        band = estimate.band_after({name for key in keys for name in ORDERS[key].yields})
        markup = nurse.get(address + "".join(f"&order={key}" for key in [*keys, "x"])).text
        assert f"{percent(band.low)} to {percent(band.high)}" in part("range-left", markup, "div")


def test_an_order_on_its_way_is_marked_and_not_suggested(site):
    made = site(patient("septic", FEVERISH))
    nurse = Visitor(made, "nobody", "septic")
    nurse.get(nurse.home)
    first = made.audit("view")[-1]["orders"][0]
    made.ehr.order_lab("septic", ORDERS[first].loinc, "A test")
    made.run(5)
    assert "Ordered" in part(f"offer-{first}", nurse.get(nurse.home).text)
    assert first not in made.audit("view")[-1]["orders"]


def test_a_lapsed_feed_leaves_no_score_and_no_what_if(site):
    made = site(well()).skip(minutes=16)
    nurse = Visitor(made, "nobody", "well")
    page = nurse.read(nurse.home)
    assert "Sepsis risk is not being monitored: results have not been read" in page
    assert ("No score" in page, "What if" in page) == (True, False)


def test_a_red_flag_is_never_green_and_shows_its_evidence(site):
    made = site(patient("p", WELL | {"sys_bp": 60, "dias_bp": 30}))
    nurse = Visitor(made, "nobody", "p")
    markup = nurse.get(nurse.home).text
    assert "Assess now. Mean pressure 40 mmHg at 11:30 (under 50)" in text_of(markup)
    assert not re.search(r'class="[^"]*\blow\b', markup)


def test_a_launch_for_someone_unmonitored_names_them_and_gives_no_risk(site):
    made = site()
    made.ehr.admit(well())
    nurse = Visitor(made, "nobody", "well")
    page = nurse.read(nurse.home)
    assert "Name of well" in page
    assert "No current admission is known. This does not rule out sepsis." in page


def test_the_page_says_who_snoozed_and_can_undo_it(site, database):
    made = site(septic(), database=database)
    made.respond(*made.cards("septic", user="Practitioner/a"), reason="not_sepsis")
    nurse = Visitor(made, "b", "septic")
    page = nurse.read(nurse.home)
    assert "snoozed until 20:02: not sepsis. By Practitioner/a at 12:02" in page
    assert "Overridden at 12:02: Not sepsis" in page
    made.skip(minutes=1)
    assert [nurse.answer("septic", "resume").status_code for _ in range(2)] == [204, 204]
    assert "snoozed until" not in nurse.read(nurse.home)
    assert "12:03 Practitioner/b ended the snooze" in nurse.read(nurse.home)
    assert [(s["user"], s["reason"]) for s in made.audit("snooze")[1:]] == [
        ("Practitioner/b", "resume")
    ]
    assert made.cards("septic")[0]["indicator"] == "warning"


def test_a_child_is_not_judged_by_adult_ranges(site):
    baby = patient("baby", WELL | {"heart_rate": 140}, born=START.date().replace(month=1))
    nurse = Visitor(site(baby), "nobody", "baby")
    markup = nurse.get(nurse.home).text
    assert "Under 1 y, male" in markup
    assert part("value-heart_rate", markup) == "Heart rate 32 min ago 140/min 140"


def test_a_newer_result_that_could_not_be_read_is_pointed_out(site):
    made = site(well())
    made.ehr.add("well", "lactate", 999, made.clock())
    nurse = Visitor(made.run(5), "nobody", "well")
    assert "unreadable, so look in the chart: Lactate (12:02)." in nurse.read(nurse.home)


def test_a_refresh_does_not_ask_the_ehr(site):
    made = site(well())
    nurse = Visitor(made, "nobody", "well")
    before = len(made.requests)
    assert nurse.get(nurse.home, refresh=True).is_success
    assert len(made.requests) == before


def test_an_order_whose_blood_was_drawn_just_before_it_is_resulted_on_page_and_card_alike(site):
    made = site(septic())
    made.ehr.order_lab("septic", ORDERS["magnesium"].loinc, "Magnesium", turnaround=None)
    made.ehr.add("septic", "magnesium", 2, START - HOUR / 2)
    nurse = Visitor(made.skip(minutes=30).run(), "nobody", "septic")
    assert "Ordered" not in part("offer-magnesium", nurse.get(nurse.home).text)
    assert "overdue" not in made.skip(hours=2).run().cards("septic")[0]["detail"]


def test_card_and_page_say_the_same_of_an_order(site):
    made = site(patient("p", FEVERISH, unit="West"), units={"West": {"kind": "ward"}})
    nurse = Visitor(made, "nobody", "p")
    markup, (card,) = nurse.get(nurse.home).text, made.cards("p")
    keys = {order.label: key for key, order in ORDERS.items()}
    said = dict(each["label"].split(": ") for each in card["suggestions"])
    assert said["Lactate"] == "could change the status"
    for label, words in said.items():
        assert words in part(f"offer-{keys[label]}", markup).lower()


def test_a_very_high_lactate_is_never_said_to_lower_the_risk(site):
    made = site(septic(labs={"lactate": 11.9}))
    nurse = Visitor(made, "nobody", "septic")
    assert not re.search(r"Lactate 11.9 mmol/L[^A-Z]*Lowers", nurse.read(nurse.home))
    assert "Lactate" not in made.cards("septic")[0]["detail"].partition("Lowering it")[2][:60]


def test_the_top_of_the_page_says_how_old_the_data_is(site):
    nurse = Visitor(site(well()).skip(minutes=3), "b", "well")
    assert "Last vital signs 35 min ago Read from the EHR 3 min ago" in nurse.read(nurse.home)


def test_an_answer_in_the_app_counts_once_and_only_for_what_was_on_screen(site):
    made = site(septic(), well())
    nurse, shown = Visitor(made, name="Ann Lee"), made.latest("septic").id
    assert (
        nurse.answer("septic", "not_sepsis", assessment=made.latest("well").id).status_code == 409
    )
    for answer in ("acknowledged", "acknowledged", "will_reassess", "will_reassess"):
        nurse.answer("septic", answer, comment="<b>seen</b>")
    assert [len(made.audit(kind)) for kind in ("episode", "snooze")] == [3, 1]

    made.ehr.add("septic", "lactate", 6, made.clock())
    made.run(5).sign("septic", "600-7")
    nurse.answer("septic", "not_sepsis", assessment=shown)
    page = nurse.read(nurse.page_of("septic"))
    assert "Ann Lee acknowledged the warning in the app. Comment: “<b>seen</b>”" in page
    assert "Ann Lee answered “Will reassess” in the app. Comment: “<b>seen</b>”" in page
    assert "Ann Lee answered “Not sepsis” in the app, but the patient has worsened" in page
    assert "Signed: Blood cultures" in page
