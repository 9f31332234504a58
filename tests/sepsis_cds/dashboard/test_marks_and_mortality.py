from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import NORMAL_LABS, SEPTIC, patient, septic, well
from tests.sepsis_cds.monitor.test_mortality_in_service import ON, hour_later, nearly_due


def test_the_card_and_the_page_name_the_vital_signs_to_take_again(site):
    stale = patient("stale", SEPTIC, hours=12, until=-9)
    made = site(stale, septic())
    for name, value in (NORMAL_LABS | {"inr": 1, "pt": 12, "aptt": 30, "crp": 3}).items():
        made.ehr.add("stale", name, value, made.clock())
    nurse = Visitor(made.run(5))
    (line,) = (p for p in made.cards("stale")[0]["detail"].split("\n\n") if "Take again" in p)
    assert "temperature" in line
    assert "Take again:" in nurse.read(nurse.page_of("stale"))
    assert "Take again" not in made.cards("septic")[0]["detail"]


def test_the_risk_of_death_is_on_the_patient_page_alone_and_its_view_is_audited(site):
    made = site(nearly_due(), nearly_due("child", born=well().admitted.date()), **ON)
    nurse = Visitor(made)
    assert "Risk of death" not in nurse.read(nurse.page_of("p"))
    nurse = Visitor(hour_later(made))
    (risk,) = (each["risk"] for each in made.audit("mortality") if each["risk"])
    assert f"{risk:.0%} , with a 95% range" in nurse.read(nurse.page_of("p"))
    assert made.audit("view")[-1]["mortality"]
    assert "No risk was given: the model is for adults" in nurse.read(nurse.page_of("child"))
    assert "death" not in nurse.read("/app/ward")
