from cds_hooks.wording import risk_percent
from sepsis_cds.dashboard import formats
from sepsis_cds.state.events import ChartRead
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import START, WELL, patient, septic, well


def shocked(**rest):
    return patient("shocked", WELL | {"sys_bp": 60, "dias_bp": 30}, **rest)


def test_the_most_urgent_come_first_each_under_a_word(site):
    child = patient("child", born=START.date().replace(year=2020), unit="ED")
    nurse = Visitor(site(well(), child, septic(), shocked()))
    rows = nurse.ward()
    assert list(rows) == ["shocked", "septic", "child", "well"]
    assert [row.split(" Name of")[0] for row in rows.values()] == [
        *("Red flag", "High", "Not monitored", "Low")
    ]
    assert rows["well"].endswith("32 min ago Does not rule out sepsis")
    assert "Bed 1 ICU" in rows["well"]
    assert "adults only" in rows["child"]
    assert list(nurse.ward(unit="ED")) == list(nurse.ward(level="unmonitored")) == ["child"]
    assert "No patient matches" in nurse.read("/app/ward", unit="Gone")


def test_a_lapsed_feed_withdraws_a_low_score_but_not_a_warning(site):
    made = site(well(), septic(), shocked())
    nurse = Visitor(made.skip(minutes=16))
    rows = nurse.ward()
    assert "1 Red flag 1 High 0 Screen positive 0 Medium 1 Not monitored" in nurse.read("/app/ward")
    assert rows["well"].startswith("Not monitored")
    assert "%" not in rows["well"]
    assert rows["septic"].startswith("High")
    assert rows["shocked"].startswith("Red flag")
    assert all("not been read from the EHR lately" in row for row in rows.values())
    assert "New arrivals may be missing" in nurse.read("/app/ward")


def test_an_overdue_assessment_is_not_monitored_even_while_polls_succeed(site):
    made = site(well(), septic()).skip(minutes=71)
    for name in ("well", "septic"):
        made.service.runner.commit(made.state(name).key, ChartRead(made.clock()))
    rows = Visitor(made).ward()
    assert all(row.startswith("Not monitored") and "%" not in row for row in rows.values())
    assert "A high risk at 12:0" in next(iter(rows.values()))


def test_a_patient_whose_chart_cannot_be_read_is_listed_as_not_monitored(site):
    made = site(epic=True)
    made.ehr.admit(well())
    made.ehr.faults.forbidden.add("well")
    page = Visitor(made.run(5)).read("/app/ward")
    assert "Not monitored Name not known (well)" in page
    assert "could not be read from the EHR" in page


def test_a_withdrawn_vital_sign_does_not_make_the_data_look_fresh(site, database):
    made = site(well(), database=database)
    mistake = made.ehr.add("well", "heart_rate", 80, made.clock())
    nurse = Visitor(made.run(5))
    assert " 5 min ago" in nurse.ward()["well"]
    made.ehr.retract(mistake)
    made.run(5)
    assert " 42 min ago" in nurse.ward()["well"]


def test_a_long_list_is_paged_and_only_those_shown_are_audited(site, monkeypatch):
    monkeypatch.setattr(formats, "PAGE_SIZE", 2)
    made = site(well("a"), well("b"), septic())
    nurse = Visitor(made)
    assert [list(nurse.ward(page=n)) for n in (1, 2, 9)] == [["septic", "a"], ["b"], ["b"]]
    assert made.audit("view")[1]["patients"] == [made.state("b").key]


def test_an_empty_ward_says_so(site):
    assert "No patients are being monitored" in Visitor(site()).read("/app/ward")


def test_a_red_flag_is_not_forgotten_as_an_outage_goes_on(site):
    made = site(well(), septic(), shocked())
    made.ehr.faults.outage = True
    made.skip(hours=5).run()
    assert "A red flag at 12:0" in made.cards("shocked")[0]["detail"]
    made.ehr.faults.clear()
    rows = Visitor(made).ward()
    assert next(iter(rows)) == "shocked"
    assert "A red flag at 12:0" in rows["shocked"]


def test_each_warning_has_its_reason_once_and_what_comes_next(site):
    made = site(septic(), septic("snoozed"), septic("confirmed"), shocked(labs={"lactate": 5}))
    nurse = Visitor(made.run(5), name="Ann Lee")
    nurse.answer("snoozed", "not_sepsis")
    nurse.answer("confirmed", "suspected_sepsis")
    nurse.answer("shocked", "acknowledged")
    rows = Visitor(made.run(), name="Ann Lee").ward()
    assert "Temperature 39.6" in rows["septic"]
    assert rows["septic"].endswith("Unanswered for 5 min Assess at the bedside")
    assert rows["snoozed"].endswith("Snoozed until 20:07: not sepsis")
    assert rows["confirmed"].endswith("Lactate due by 15:07")
    assert rows["shocked"].endswith("under 65 with lactate of 4 or more Acknowledged by Ann Lee")
    assert "Lactate of 4 or more" not in rows["shocked"]


def test_a_risk_just_short_of_a_tier_does_not_read_as_its_start(site):
    tiers = site().service.site.manifest.tiers.model_copy(update={"medium": 0.0182})
    assert [risk_percent(risk, tiers) for risk in (0.0181, 0.0182, 0.017)] == [
        "under 1.8%",
        "1.8%",
        "1.7%",
    ]
