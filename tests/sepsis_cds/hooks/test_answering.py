import sqlite3

import pytest

from sepsis_engine import HOUR
from tests.sepsis_cds.harness import SEPTIC, START, same_values, septic, well
from tests.sepsis_cds.statements import before_each_statement


def labels(card):
    return [suggestion["label"] for suggestion in card["suggestions"]]


def test_a_known_patient_is_answered_from_the_store_and_the_exact_card_is_on_record(hospital):
    h = hospital(septic()).run()
    stored, asked = h.latest("septic"), len(h.requests)
    (card,) = h.skip(minutes=3).cards("septic")
    (record,) = h.audit("hook")
    assert f"{stored.result.risk:.0%}"[:1] in card["summary"]
    assert (record["card"], record["uuid"], record["user"]) == (
        card,
        card["uuid"],
        "Practitioner/a",
    )
    assert (record["assessment"], record["rule"], len(h.requests)) == (
        stored.id,
        "high_risk",
        asked,
    )


def test_a_call_without_a_card_is_on_record_with_its_rule(hospital):
    h = hospital(well()).run()
    assert h.cards("well") == []
    assert h.audit("hook")[0]["rule"] == "below_high"


def test_newer_results_in_prefetch_refresh_the_assessment(hospital):
    h = hospital(well(hours=1)).run()
    for variable, value in SEPTIC.items():
        h.ehr.add("well", variable, value, START)
    before = h.latest("well").result.risk
    h.skip(seconds=30).cards("well", prefetch=h.prefetch("well"))
    assert h.latest("well").result.risk > 2 * before


def test_prefetch_never_retracts_and_never_brings_in_another_patient(hospital):
    h = hospital(well(), septic()).run()
    h.cards("well", prefetch={"vitals": h.prefetch("septic")["vitals"], "labs": None})
    assert same_values(h.held("well")) == same_values(h.ehr.truth("well"))


@pytest.mark.parametrize("epic", [False, True])
def test_an_unknown_patient_is_scored_from_prefetch_alone_and_then_monitored(hospital, epic):
    polled, h = hospital(septic(), epic=epic).run(), hospital(septic(), epic=epic)
    (card,) = h.cards("septic", "order-select", prefetch=h.prefetch("septic"))
    assert (card["indicator"], h.requests) == ("warning", [])
    assert h.latest("septic").result == polled.latest("septic").result
    assert h.state("septic").is_watched


FAILED = {"resourceType": "OperationOutcome"}
FIRST_PAGE = {"resourceType": "Bundle", "link": [{"relation": "next", "url": "https://x.example"}]}


@pytest.mark.parametrize("prefetch", [None, {}, {"patient": FAILED, "vitals": FIRST_PAGE}])
def test_what_prefetch_lacks_is_fetched_and_only_if_that_fails_is_it_a_412(hospital, prefetch):
    h = hospital(septic("a"), septic("b"))
    assert h.cards("a", prefetch=prefetch)[0]["indicator"] == "warning"
    assert {request.url.host for request in h.requests} == {"ehr.example"}
    h.ehr.faults.outage = True
    assert h.call("b", prefetch=prefetch).status_code == 412
    assert h.audit("hook")[-1]["rule"] == "no_data"


def test_a_partial_prefetch_that_cannot_be_completed_does_not_reassure(hospital):
    h = hospital(well())
    prefetch = h.prefetch("well") | {"labs": FAILED}
    h.ehr.faults.outage = True
    assert "only part" in h.cards("well", prefetch=prefetch)[0]["summary"]


def test_a_fhir_server_that_is_not_ours_is_never_called(hospital):
    h = hospital(septic())
    assert h.call("septic", fhirServer="https://other.example/fhir").status_code == 412
    assert h.requests == []


def test_another_servers_patient_with_the_same_id_is_not_given_ours(hospital):
    h = hospital(septic()).run()
    namesake = {"patient": {"resourceType": "Patient", "id": "septic", "birthDate": "1990-01-01"}}
    assert h.call("septic", fhirServer="https://x.example", prefetch=namesake).status_code == 412


def test_a_patient_who_is_not_admitted_gets_no_card_and_is_not_monitored(hospital):
    h = hospital(septic())
    h.ehr.discharge("septic")
    assert h.skip(minutes=1).cards("septic", prefetch=h.prefetch("septic")) == []
    assert (h.audit("hook")[0]["rule"], h.state("septic").is_watched) == ("not_admitted", False)


@pytest.mark.parametrize("ever_polled", [False, True])
def test_a_chart_that_we_may_not_read_gets_a_card_that_says_so(hospital, ever_polled):
    h = hospital(well(), epic=True)
    if ever_polled:
        h.run()
    h.ehr.faults.forbidden.add("well")
    (card,) = h.run(5).cards("well")
    assert "could not be read from the EHR" in card["summary"]


def test_with_the_monitor_stopped_a_hook_fetches_or_says_that_the_data_is_old(hospital):
    h = hospital(well()).run().skip(hours=1)
    assert (h.cards("well"), h.state("well").reads.polled) == ([], h.clock())
    h.skip(hours=1).ehr.faults.outage = True
    assert "not been read from the EHR lately" in h.cards("well")[0]["summary"]


def test_orders_drafted_or_active_in_the_ehr_are_not_suggested_and_treatment_is_shown(hospital):
    h = hospital(septic())
    h.ehr.order_lab("septic", "2524-7", "Lactate", turnaround=HOUR)
    h.ehr.start_medication("septic", "vancomycin 1 g IV")
    (first,) = h.run().cards("septic", "order-select", user="Practitioner/b")
    assert not any("Lactate" in label for label in labels(first))
    assert "vancomycin 1 g IV since 12:02" in first["detail"]

    top = first["suggestions"][0]
    drafts = {"resourceType": "Bundle", "entry": [{"resource": top["actions"][0]["resource"]}]}
    (second,) = h.cards("septic", "order-sign", context={"draftOrders": drafts})
    assert top["label"] not in [each["label"] for each in second.get("suggestions", ())]


def test_entering_several_orders_shows_the_card_once(hospital):
    h = hospital(septic()).run()
    hooks = ("order-select", "order-select", "order-sign")
    assert [len(h.cards("septic", hook)) for hook in hooks] == [1, 0, 0]
    assert [r["rule"] for r in h.audit("hook")] == ["high_risk", "already_seen", "already_seen"]


def test_no_card_leaves_if_its_record_cannot_be_committed(hospital):
    h = hospital(septic()).run()

    def disk_full(statement):
        if statement.startswith("INSERT INTO audit_records"):
            raise sqlite3.OperationalError("database or disk is full")

    with before_each_statement(h.service.database, disk_full):
        reply = h.call("septic")
    assert (reply.status_code // 100, "cards" in reply.json(), h.audit("hook")) == (5, False, [])


@pytest.mark.parametrize(
    ("who", "broken"), [("septic", "hooks.answering.decide"), ("well", "state.scores.is_quiet")]
)
def test_an_internal_failure_is_never_an_empty_200(hospital, monkeypatch, who, broken):
    h = hospital(septic(), well()).run()
    monkeypatch.setattr(f"sepsis_cds.{broken}", None)
    assert h.call(who).status_code == 500


@pytest.mark.parametrize("change", ["correct", "retract"])
def test_an_older_prefetch_does_not_undo_a_correction_or_a_retraction(hospital, change):
    h = hospital(well(), epic=True)
    result = h.ehr.add("well", "lactate", 1.2, START)
    older = h.run().prefetch("well")
    h.skip(minutes=1).ehr.correct(result, 7.2) if change == "correct" else h.ehr.retract(result)
    h.run(5).cards("well", prefetch=older)
    assert same_values(h.held("well")) == same_values(h.ehr.truth("well"))


def test_null_prefetch_does_not_turn_an_outage_into_a_low_risk(hospital):
    h = hospital(well()).run()
    h.ehr.faults.outage = True
    (card,) = h.run(5).cards("well", prefetch={"vitals": None, "labs": None})
    assert "not being monitored" in card["summary"]


def test_without_an_encounter_the_ehrs_word_decides_and_failing_that_the_unit_must_not_matter(
    hospital,
):
    h = hospital(septic("left"), septic("new"))
    h.ehr.discharge("left")
    h.skip(minutes=1)
    assert h.cards("left", prefetch=h.prefetch("left") | {"encounter": None}) == []
    prefetch, h.ehr.faults.outage = h.prefetch("new") | {"encounter": None}, True
    assert h.cards("new", prefetch=prefetch)[0]["indicator"] == "warning"
    h.restart(units={"ICU": {"mode": "off"}})
    assert h.call("new", prefetch=prefetch).status_code == 412


def test_a_transfer_in_prefetch_counts_before_the_next_poll(hospital):
    h = hospital(septic(unit="ED"), units={"ED": {"mode": "silent"}}).run()
    h.ehr.transfer("septic", "ICU")
    assert h.cards("septic", prefetch=h.prefetch("septic"))[0]["indicator"] == "warning"


def test_a_newer_result_that_cannot_be_read_is_named_and_the_older_is_not_fresh(hospital, database):
    h = hospital(septic(labs={"lactate": 1.0}), database=database)
    unreadable = {
        "resourceType": "Observation",
        "id": "x",
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "2524-7"}]},
        "effectiveDateTime": START.isoformat(),
        "valueString": "See comment",
    }
    h.ehr.add_resource("septic", unreadable)
    (card,) = h.run().cards("septic")
    assert "unreadable, so look in the chart:** Lactate (12:02)" in card["detail"]
    assert "Sepsis protocol: Lactate" in labels(card)


def test_orders_just_signed_are_read_from_the_ehr_without_waiting_for_the_next_poll(hospital):
    h = hospital(septic()).run()
    cultures = h.cards("septic")[0]["suggestions"][1]
    drafts = {"resourceType": "Bundle", "entry": cultures["actions"]}
    h.cards("septic", "order-sign", context={"draftOrders": drafts})
    h.ehr.order_lab("septic", "600-7", "Blood cultures")
    assert cultures["label"] not in labels(h.skip(seconds=20).run().cards("septic")[0])


def test_a_quiet_hook_takes_three_statements(hospital, postgres):
    h, statements = hospital(well(), database=postgres.new_migrated_database()).run(), []
    h.cards("well")
    with before_each_statement(h.service.database, statements.append):
        assert (h.cards("well"), len(statements)) == ([], 3)
