import httpx
import pytest

from fhir_adapter.ehr import EhrError
from sepsis_engine import HOUR
from tests.simulation import NOW, SHOCK, answered_by, bundle, readings_in, small_ward


def remark(severity, code, epic_code=None, diagnostics=""):
    issue = {"severity": severity, "code": code, "diagnostics": diagnostics}
    details = {"details": {"coding": [{"code": epic_code}]}}
    return {"resourceType": "OperationOutcome", "issue": [issue | details]}


def withholding(api):
    return remark("warning", "suppressed", "59204", f"Client not authorized for {api}. Left out.")


def test_every_reading_arrives_wherever_it_is_filed(hospital, connect):
    readings = readings_in(connect(hospital).observations(SHOCK, None).resources)
    assert readings == sorted(hospital.truth(SHOCK))
    assert {"gcs", "urine_output", "lactate", "dias_bp"} <= {r.variable for r in readings}


def test_readings_from_the_emergency_department_before_admission_arrive(hospital, connect):
    readings = readings_in(connect(hospital).observations(SHOCK, NOW - 48 * HOUR).resources)
    assert min(reading.time for reading in readings) < small_ward()[0].admitted


def test_a_window_includes_its_first_moment(hospital, connect):
    since = hospital.truth(SHOCK)[-20].time
    found = connect(hospital).observations(SHOCK, since)
    assert readings_in(found.resources) == sorted(
        r for r in hospital.truth(SHOCK) if r.time >= since
    )


def test_late_corrected_and_retracted_results_show_in_the_next_search(hospital, connect):
    ehr = connect(hospital)
    late = hospital.add(SHOCK, "crp", 90, NOW - 2 * HOUR, issued=NOW + HOUR)
    wrong, mistaken = (hospital.add(SHOCK, "bands", value, NOW) for value in (1, 2))
    hospital.correct(wrong, 11)
    hospital.retract(mistaken)

    def values():
        readings = readings_in(ehr.observations(SHOCK, NOW - 3 * HOUR).resources)
        return {r.source: r.value for r in readings if r.variable in ("crp", "bands")}

    assert values() == {wrong: 11}
    hospital.clock.now += HOUR
    assert values() == {wrong: 11, late: 90}


def test_an_observation_is_gone_only_when_the_ehr_says_so(hospital, connect):
    ehr, id = connect(hospital), hospital.truth(SHOCK)[0].source
    assert ehr.observation(id)["id"] == id
    hospital.vanish(id)
    assert ehr.observation(id) is None
    hospital.faults.outage = True
    with pytest.raises(EhrError):
        ehr.observation(id)


def test_a_gateways_404_page_does_not_mean_gone():
    with pytest.raises(EhrError):
        answered_by(lambda _: httpx.Response(404, html="Not Found")).observation("a")


@pytest.mark.parametrize(
    ("category", "complete"), [("laboratory", False), ("vital-signs", False), ("survey", True)]
)
def test_only_a_withheld_api_that_the_model_needs_makes_a_poll_incomplete(
    epic, connect, category, complete
):
    epic.faults.withheld.add(category)
    found = connect(epic).observations(SHOCK, None)
    assert (found.complete, len(found.notices)) == (complete, 2)


@pytest.mark.parametrize(
    ("outcome", "complete"),
    [
        (withholding("Observation - Outside Record Vital Signs"), True),
        (withholding("Observation - Labor and Delivery"), True),
        (withholding("Observation - Labs"), False),
        (withholding("something of Ada Alder's"), False),
        (remark("warning", "processing", "4119"), True),
        (remark("warning", "invalid", "4122"), True),
        (remark("information", "informational", diagnostics="About Ada Alder"), True),
        (remark("warning", "too-costly"), False),
        (remark("error", "exception", diagnostics="About Ada Alder"), False),
    ],
)
def test_a_remark_in_a_bundle_is_weighed_and_reported_without_its_free_text(outcome, complete):
    found = answered_by(lambda _: bundle(outcome)).observations("p", None)
    assert (found.resources, found.complete, len(found.notices)) == ([], complete, 1)
    assert "Alder" not in found.notices[0]


def test_a_break_the_glass_refusal_inside_a_200_is_an_error():
    with pytest.raises(EhrError, match="denied access"):
        answered_by(lambda _: bundle(remark("fatal", "security", "4130"))).observations("p", None)


@pytest.mark.parametrize(("status", "tolerated"), [(400, True), (403, True), (503, False)])
def test_an_extra_search_may_be_refused_but_may_not_fail(status, tolerated):
    ehr = answered_by(
        lambda request: httpx.Response(status) if "code" in request.url.params else bundle(),
        vendor="epic",
    )
    if tolerated:
        assert "(by code) is refused" in ehr.observations("p", None).notices[0]
    else:
        with pytest.raises(EhrError):
            ehr.observations("p", None)


@pytest.mark.parametrize("vendor", ["generic", "oracle", "epic"])
def test_no_search_relies_on_last_updated_or_a_cache(vendor):
    asked = []
    ehr = answered_by(lambda request: asked.append(request) or bundle(), vendor=vendor)
    ehr.observations("p", NOW)
    for request in asked:
        assert set(request.url.params) <= {"patient", "date", "category", "code", "_count"}
        assert request.url.params["date"] == "ge2026-03-02T14:20:30Z"
        assert request.headers["Cache-Control"] == "no-cache"
    assert len(asked) == (4 if vendor == "epic" else 1)
