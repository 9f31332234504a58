import hmac
import json

from sepsis_cds.demo.ehr import Fault
from tests.sepsis_cds.harness import START, septic, well


def outcomes(h, kind):
    return [record["outcome"] for record in h.audit(kind)]


def test_a_high_risk_pages_once_for_the_episode_with_a_valid_signature(hospital):
    h = hospital(septic(), well(), paging=True).run(35)
    h.restart()
    (page,) = h.run(30).pages
    secret = (h.folder / "paging.key").read_bytes().strip()
    signed = page.headers["Sepsis-CDS-Timestamp"].encode() + b"." + page.content
    assert (
        page.headers["Sepsis-CDS-Signature"]
        == "sha256=" + hmac.digest(secret, signed, "sha256").hex()
    )
    assert json.loads(page.content)["mrn"] == "MRN-septic"
    assert outcomes(h, "page") == ["queued", "delivered"]


def test_a_new_red_flag_pages_again_unless_the_patient_is_on_comfort_care(hospital):
    h = hospital(septic("a"), septic("b"), paging=True).run()
    h.respond(h.cards("a")[0], reason="already_treating")
    h.respond(h.cards("b")[0], reason="comfort_care")
    for name in "ab":
        h.ehr.add(name, "spo2", 80, START.replace(hour=11, minute=40))
        h.ehr.add(name, "spo2", 78, START)
    (page,) = [json.loads(page.content) for page in h.run(5).pages[2:]]
    assert (page["patient"], page["warnings"][0]) == (
        "a",
        "Red-flag rule: Sustained SpO2 under 85%",
    )


def test_a_page_is_retried_across_a_restart_under_one_id(hospital, database):
    h = hospital(septic(), database=database, paging=True)
    h.pager_status = 503
    h.run(10).restart()
    h.pager_status = 200
    assert len({page.headers["Idempotency-Key"] for page in h.run(10).pages}) == 1
    assert outcomes(h, "page") == ["queued", "retrying", "delivered"]


def test_silent_mode_sends_nothing_but_records_it_and_going_live_pages(hospital):
    h = hospital(septic(), paging=True, mode="silent", ehr={"write_back": True}).run(35)
    assert (h.cards("septic"), h.pages, h.ehr.written) == ([], [], [])
    assert outcomes(h, "page") == outcomes(h, "write_back") == ["silent"]
    (call,) = h.audit("hook")
    assert (call["shown"], call["card"]["indicator"]) == (False, "warning")
    h.restart(mode="live")
    assert len(h.run(5).pages) == 1


def test_nothing_is_written_back_unless_configured(hospital):
    assert hospital(septic()).run(5).ehr.written == []


def test_a_write_back_whose_reply_is_lost_is_not_doubled_or_read_back(hospital):
    h = hospital(well(), epic=True, ehr={"write_back": True})
    h.ehr.faults.queue(Fault.LOST_REPLY)
    h.run().restart()
    assert (len(h.run(10).ehr.written), h.state("well").revision) == (1, 1)


def test_when_scoring_lapses_the_chart_says_not_assessed(hospital):
    h = hospital(well(), epic=True, ehr={"write_back": True}).run()
    h.ehr.faults.withheld.add("laboratory")
    first, second = (json.dumps(filed).lower() for filed in h.run(5).ehr.written)
    assert ("not assessed" in first, "not assessed" in second) == (False, True)


def test_a_low_risk_is_not_filed_beside_a_red_flag(hospital):
    h = hospital(well(), epic=True, ehr={"write_back": True}).run()
    h.ehr.add("well", "spo2", 80, START.replace(hour=11, minute=40))
    h.ehr.add("well", "spo2", 79, START)
    filed = h.run(5).ehr.written[-1]
    assert (filed["valueString"], "valueQuantity" in filed) == ("Red flag", False)


def test_moving_to_a_unit_that_is_not_live_closes_the_score_once(hospital):
    h = hospital(well(), epic=True, ehr={"write_back": True}, units={"Ward": {"mode": "silent"}})
    h.run().ehr.transfer("well", "Ward")
    assert [filed.get("valueString") for filed in h.run(65).ehr.written] == [None, "Not assessed"]
