from datetime import UTC

import pytest

from sepsis_cds.audit.report.figures import figures
from sepsis_cds.store.read_only import examining
from tests.sepsis_cds.audit.scenes import shocked, verified
from tests.sepsis_cds.harness import START, septic
from tests.sepsis_cds.state.test_episodes import CULTURES, story, suggested

ANTIBIOTIC, BOLUS = "cefepime 2 g IV", "sodium chloride 0.9% bolus"


def confirmed(h, name="septic"):
    h.respond(h.run().cards(name)[0], reason="suspected_sepsis")
    return h.run()


def states(h, name="septic"):
    return {each.part: each.state for each in h.state(name).episode.bundle}


def report(h):
    with examining(h.table["database"]) as db:
        return figures(db, None, None, UTC).episodes


def test_the_bundle_goes_from_due_to_done_and_into_the_report(hospital, database):
    h = hospital(shocked("septic"), database=database, epic=True).run().run(10)
    confirmed(h)
    assert states(h) == dict.fromkeys(("lactate", "blood_cultures", "antibiotics", "fluids"), "due")
    assert suggested(h.cards("septic")[0]) == ["Lactate", "Blood cultures"]

    h.sign("septic", CULTURES)
    h.ehr.add("septic", "lactate", 3.1, h.clock())
    for drug in (ANTIBIOTIC, BOLUS):
        h.ehr.start_medication("septic", drug)
    assert list(states(h.run(5)).values()) == ["done", "ordered", "ordered", "ordered", "due"]
    (card,) = h.cards("septic")
    assert suggested(card) == []
    assert "Antibiotics: ordered, due at once, and by 13:12" in card["detail"]

    h.ehr.draw_cultures("septic")
    h.run(25)
    for drug in (ANTIBIOTIC, BOLUS):
        h.ehr.give("septic", drug, by_line=True)
    assert suggested(h.skip(minutes=100).run().cards("septic")[0]) == ["Lactate"]
    h.ehr.add("septic", "lactate", 1.8, h.clock())
    assert set(states(h.run(5)).values()) == {"done"}

    (((unit, _), week),) = report(h).by_unit_and_week.items()
    assert (unit, week.to_answer, week.to_antibiotics) == ("ICU", [10], [40])
    assert (week.counts["complete"], verified(h).problems) == (1, [])


@pytest.mark.parametrize(
    ("withheld", "expected", "result"),
    [
        ({"MedicationAdministration"}, "ordered", "unknown"),
        ({"MedicationAdministration", "MedicationRequest"}, "unknown", "unknown"),
        (set(), "ordered", "missed"),
    ],
)
def test_what_the_ehr_withholds_is_neither_done_nor_missed(hospital, withheld, expected, result):
    h = hospital(septic(labs={"lactate": 1}))
    h.ehr.faults.withheld |= withheld
    h.ehr.draw_cultures("septic")
    h.ehr.start_medication("septic", ANTIBIOTIC)
    h.ehr.give("septic", "paracetamol")
    confirmed(h).skip(hours=4).run()
    assert (states(h)["antibiotics"], report(h).overall.counts[result]) == (expected, 1)


def test_an_outage_keeps_what_was_done_and_makes_the_rest_unknown(hospital):
    h = hospital(septic())
    h.ehr.give("septic", ANTIBIOTIC)
    confirmed(h).ehr.faults.outage = True
    assert states(h.run(5)) == {
        "lactate": "unknown",
        "blood_cultures": "unknown",
        "antibiotics": "done",
    }


def test_the_bundle_outlasts_its_warning_and_a_dismissal_stops_it(hospital):
    h = confirmed(hospital(septic(until=0)))
    h.skip(hours=14).run()
    (card,) = h.cards("septic")
    assert card["summary"].startswith("Sepsis bundle, still to order: lactate, blood cultures")
    h.respond(card, reason="not_sepsis")
    assert (h.run(5).state("septic").episode.bundle, story(h)[-1]) == ((), "dismissed")


def test_already_treating_starts_no_bundle_and_stops_none(hospital):
    h = confirmed(hospital(septic(), septic("other")))
    for name in ("septic", "other"):
        h.respond(h.cards(name)[0], reason="already_treating", at=START)
    assert [bool(states(h.run(5), name)) for name in ("septic", "other")] == [True, False]
