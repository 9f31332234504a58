"""A value on a screen comes with its age and its limit, and an old warning does not fade away."""

import re
from dataclasses import replace

from sepsis_engine import HOUR, Reading
from tests.sepsis_cds.audit.scenes import shocked
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import FEVERISH, SEPTIC, START, WELL, patient, well


def with_values(someone, *values):
    """Each value is a variable, a number, and how many hours before the start it was taken."""
    times = ((name, value, START - hours * HOUR) for name, value, hours in values)
    return replace(someone, readings=[*someone.readings, *(Reading(*t, t[2]) for t in times)])


def shown(site, someone, **settings):
    h = site(someone, **settings)
    nurse = Visitor(h)
    return nurse.ward()[someone.id], nurse.read(nurse.page_of(someone.id))


def test_a_reason_has_its_age_and_any_newer_value(site):
    row, page = shown(site, with_values(patient("p", SEPTIC, hours=8), ("resp_rate", 20, 0.2)))
    assert "Respiratory rate 31/min 32 min ago, now 20/min" in row
    assert "31/min 32 min ago (now 20/min)" in page


def test_fresh_vital_signs_do_not_hide_an_old_blood_pressure(site):
    others = {name: value for name, value in WELL.items() if not name.endswith("_bp")}
    someone = with_values(patient("p", others, hours=30), ("sys_bp", 120, 26), ("dias_bp", 70, 26))
    for text in shown(site, someone):
        assert "32 min ago Blood pressure 26 h ago" in text


def test_a_high_row_shows_a_positive_screen(site):
    row, _ = shown(site, patient("p", SEPTIC, labs={"creatinine": 2.4}))
    assert row.startswith("High")
    assert "Screen positive: Raised creatinine" in row


def test_a_patient_last_charted_in_shock_is_named_so_until_new_values_clear_it(site):
    h = site(shocked(until=0), well(until=24))
    for hours in (5, 9):
        nurse = Visitor(h.skip(hours=hours).run())
        rows = nurse.ward()
        assert next(iter(rows)) == "shocked"
        page, card = nurse.read(nurse.page_of("shocked")), h.cards("shocked")[0]["detail"]
        for text in (rows["shocked"], page, card):
            assert re.search("A red flag at (Mar 1 )?12:0", text)
            assert "Sustained mean pressure under 50" in text
    assert rows["shocked"].startswith("Not monitored")
    for name, value in WELL.items():
        h.ehr.add("shocked", name, value, h.clock())
    assert "A red flag at" not in Visitor(h.run(5)).ward()["shocked"]


def test_the_screens_banner_gives_each_criterion_its_limit_and_a_value_that_meets_it(site):
    urine = [
        ("urine_output", ml, hours) for ml, hours in ((50, 3.5), (0, 2.5), (0, 1.5), (45, 0.5))
    ]
    vitals = {name: v for name, v in FEVERISH.items() if not name.endswith("_bp")}
    _, page = shown(site, with_values(patient("p", vitals | {"mean_bp": 64.6}, hours=4), *urine))
    for criterion in (
        "Hypotension: Mean pressure 64.6 mmHg at 11:30 (under 65).",
        "Low urine output: Urine output 22 mL an hour, averaged over the 2 h or more to 11:32",
        "Fast pulse: Heart rate 98/min at 11:30 (over 90).",
    ):
        assert criterion in page


def test_the_banner_lists_the_criteria_that_a_red_flag_has_named_too(site):
    _, page = shown(site, shocked())
    assert "Very low pressure: Mean pressure 41 mmHg at 11:30 (under 55)" in page


def test_an_imputed_range_that_says_nothing_is_left_off(site):
    page = shown(site, well(hours=30))[1]
    assert ("Bands imputed" in page, "Imputed" in page.partition("Creatinine")[2]) == (False, True)


def test_unanswered_shock_stands_until_the_pressure_is_taken_again(site):
    shock = {"heart_rate": 125, "resp_rate": 28, "temperature": 39, "sys_bp": 80, "dias_bp": 48}
    h = site(patient("p", shock | {"spo2": 96}, until=0), paging=True)

    def chart(**values):
        h.skip(hours=7)
        for name, value in values.items():
            h.ehr.add("p", name, value, h.clock())
        h.run(5)

    for _ in range(3):
        chart(heart_rate=85, resp_rate=18, temperature=37.2, spo2=97)
    assert "Probable septic shock" in (row := Visitor(h).ward()["p"])
    assert "Unanswered" in row
    chart(**{name: WELL[name] for name in (*shock, "spo2")})
    assert h.state("p").episode is None
