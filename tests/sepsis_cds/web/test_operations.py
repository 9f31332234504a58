from prometheus_client.parser import text_string_to_metric_families

from tests.sepsis_cds.harness import WELL, patient, septic, well


def scrape(h):
    text = h.skip(seconds=11).client.get("/metrics").text
    return {
        (sample.name.removeprefix("sepsis_cds_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_tell_of_hooks_cards_and_the_ward(hospital, database):
    h = hospital(septic(), well(), database=database).run()
    h.cards("septic")
    h.client.post("/cds-services/order-sign")
    seen = scrape(h)
    assert seen["hook_seconds_count", "200", "patient-view"] == 1
    assert seen["hook_seconds_count", "401", "order-sign"] == 1
    assert (
        seen["cards_total", "live", "sepsisHighRisk"]
        == seen["patients", "ICU", "high", "live"]
        == 1
    )
    assert seen["oldest_assessment_age_seconds",] == 2 * 60 + 11
    assert ("last_hook_timestamp_seconds", "ICU") in seen


def test_drift_shows_values_that_differ_from_the_training_data(hospital):
    ward = [patient(name, WELL | {"heart_rate": 140}, hours=40) for name in "abc"]
    seen = scrape(hospital(*ward, polling={"history_hours": 0}).run())
    assert (seen["input_drift", "heart_rate"] > 2, abs(seen["input_drift", "sys_bp"]) < 0.5) == (
        True,
        True,
    )


def test_an_ehr_outage_shows_in_the_metrics_and_leaves_the_replica_ready(hospital):
    h = hospital(well()).run()
    h.ehr.faults.outage = True
    seen = scrape(h.run(20))
    assert (seen["patients_failing",], seen["census_age_seconds",] > 1200) == (1, True)
    assert seen["polls_total", "ok"] == seen["duty_failing", "census"] == seen["role", "api"] == 1
    assert h.client.get("/readyz").status_code == 200


def test_without_its_database_a_replica_is_alive_but_not_ready_and_it_recovers(hospital, postgres):
    h = hospital(septic(), database=postgres.new_migrated_database()).run()
    postgres.stop()
    try:
        replies = [h.client.get("/healthz"), h.client.get("/readyz"), h.call("septic")]
        assert scrape(h)["database_up",] == 0
    finally:
        postgres.start()
    assert [reply.status_code for reply in replies] == [200, 503, 503]
    assert (h.client.get("/readyz").status_code, len(h.cards("septic"))) == (200, 1)
