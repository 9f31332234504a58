import gzip
import logging
import traceback

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_adapter import client, http
from fhir_adapter.ehr import EhrError
from sepsis_cds.demo.ehr import Fault
from tests.simulation import BASE, SEPTIC, SHOCK, answered_by, bundle, readings_in


def observation(id, patient="p"):
    return {"resourceType": "Observation", "id": id, "subject": {"reference": f"Patient/{patient}"}}


def kind_of(action, *arguments, **options):
    with pytest.raises(EhrError) as raised:
        action(*arguments, **options)
    return raised.value.kind


SURVIVABLE = sorted(set(Fault) - {Fault.FOREIGN_LINK, Fault.LOST_REPLY, Fault.PARTIAL_EXPORT})


@pytest.mark.parametrize("fault", SURVIVABLE)
def test_a_passing_fault_loses_and_adds_nothing(epic, connect, fault):
    epic.server.page_size = 25
    epic.faults.queue(fault)
    found = connect(epic).observations(SHOCK, None)
    assert epic.faults.struck[fault] == 1
    assert found.complete
    assert readings_in(found.resources) == sorted(epic.truth(SHOCK))


def test_under_random_faults_a_search_called_complete_is_always_the_truth(hospital, connect):
    hospital.server.page_size = 40
    hospital.faults.at_random(0.08, seed=1)
    ehr, truth, outcomes = connect(hospital), sorted(hospital.truth(SHOCK)), []
    for _ in range(25):
        try:
            found = ehr.observations(SHOCK, None)
        except EhrError:
            continue
        outcomes.append(found.complete)
        readings = readings_in(found.resources)
        assert readings == truth if found.complete else set(readings) <= set(truth)
    assert set(outcomes) == {True, False}


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault.THROTTLED, "rate_limited"),
        (Fault.SERVER_ERROR, "server_error"),
        (Fault.TIMEOUT, "timeout"),
        (Fault.CUT_OFF, "malformed"),
        (Fault.EXPIRED_PAGE, "paging"),
        (Fault.LOOPING_PAGE, "paging"),
    ],
)
def test_a_lasting_fault_is_named_after_a_few_tries(hospital, connect, fault, kind):
    hospital.server.page_size = 25
    hospital.faults.at_random(1, kinds=[fault])
    assert kind_of(connect(hospital).observations, SHOCK, None) == kind
    assert len(hospital.server.requests) <= 10


def test_one_restricted_chart_is_asked_for_once_and_spares_the_others(hospital, connect):
    hospital.faults.forbidden.add(SHOCK)
    ehr = connect(hospital)
    assert kind_of(ehr.observations, SHOCK, None) == "forbidden"
    assert sum(SHOCK in request for request in hospital.server.requests) == 1
    assert ehr.observations(SEPTIC, None).complete


OUTSIDE = [
    "https://elsewhere.invalid/fhir/Observation?page=2",
    "//elsewhere.invalid/fhir/Observation",
    "http://ehr.invalid/fhir/Observation",
    "https://ehr.invalid:8443/fhir/Observation",
    "https://ehr.invalid.elsewhere.invalid/fhir/Observation",
    "https://ehr.invalid@elsewhere.invalid/fhir/Observation",
    "https://user:secret@ehr.invalid/fhir/Observation",
    "https://ehr.invalid/fhir-other/Observation",
    "../other/Observation",
    "/fhir/%2e%2e/other",
    "/fhir/..;/other",
    "https://[broken",
]


@pytest.mark.parametrize("link", OUTSIDE)
def test_a_next_link_outside_the_base_is_not_followed_and_leaves_the_search_incomplete(link):
    asked = []
    ehr = answered_by(lambda r: asked.append(r) or bundle(observation("a"), following=link))
    found = ehr.observations("p", None)
    assert (len(asked), len(found.resources), found.complete) == (1, 1, False)
    assert "base_url" in found.notices[0]


@pytest.mark.parametrize("link", OUTSIDE[:-1])
def test_a_redirect_outside_the_base_is_not_followed(link):
    asked = []
    link = link.replace("../other", "../../other")
    ehr = answered_by(lambda r: asked.append(r) or httpx.Response(302, headers={"Location": link}))
    assert kind_of(ehr.patient, "p") == "redirected"
    assert len(asked) == 1


@pytest.mark.parametrize(
    "link",
    [
        "?page=2",
        "Observation?page=2",
        "/fhir/Observation?page=2",
        f"{BASE}?_getpages=abc&page=2",
        "https://EHR.invalid:443/fhir/Observation?page=2",
    ],
)
def test_a_next_link_inside_the_base_is_followed_however_it_is_written(link):
    def pages(request):
        if "page" in request.url.params:
            return bundle(observation("b"))
        return bundle(observation("a"), following=link)

    found = answered_by(pages).observations("p", None)
    assert ([r["id"] for r in found.resources], found.complete) == (["a", "b"], True)


def test_one_link_may_serve_every_page_and_a_page_may_be_empty():
    pages = iter(
        [
            bundle(observation("a"), following="?skip"),
            bundle(following="?cursor"),
            bundle(observation("b"), following="?cursor"),
            bundle(observation("c")),
        ]
    )
    assert len(answered_by(lambda _: next(pages)).observations("p", None).resources) == 3


def test_a_search_that_falls_short_of_its_total_is_never_complete():
    ehr = answered_by(lambda _: bundle(observation("a"), total=2))
    assert kind_of(ehr.observations, "p", None) == "paging"


def test_endless_pages_are_given_up(monkeypatch):
    monkeypatch.setattr(client, "MAX_PAGES", 5)
    numbers = iter(range(5))
    ehr = answered_by(lambda _: bundle(following=f"?page={next(numbers)}"))
    assert kind_of(ehr.observations, "p", None) == "too_large"


def test_an_answer_is_measured_after_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(http, "MAX_BYTES", 10_000)
    packed = gzip.compress(b" " * 20_000)
    headers = {"Content-Encoding": "gzip"}
    ehr = answered_by(lambda _: httpx.Response(200, content=iter([packed]), headers=headers))
    assert kind_of(ehr.patient, "p") == "too_large"


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"[]", b"{}", b"\xff", b"[" * 100_000])
def test_a_success_that_is_no_bundle_is_an_error_and_not_an_empty_chart(body):
    ehr = answered_by(lambda _: httpx.Response(200, content=body))
    assert kind_of(ehr.observations, "p", None) == "malformed"


FIELDS = """resourceType entry resource link relation url total id subject reference issue details
    coding code status class period item category dosageInstruction contained"""
VALUES = "Bundle Observation OperationOutcome Encounter next Patient/p active 59204"
KEYS, WORDS = st.sampled_from(FIELDS.split()), st.sampled_from(VALUES.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, JSON, max_size=4), st.dictionaries(KEYS, JSON, max_size=5))
def test_any_json_gives_a_result_or_an_ehr_error(outer, inner):
    def answer(request):
        about = {"subject": {"reference": "Patient/p"}, "status": "active"}
        resource = about | inner | {"resourceType": request.url.path.rpartition("/")[2]}
        return bundle(resource, inner | {"resourceType": "OperationOutcome"}) | outer

    ehr = answered_by(answer)
    ehr.care("p"), ehr.problems("p")
    for action in (ehr.census, lambda: ehr.admission("p"), lambda: ehr.observations("p", None)):
        try:
            action()
        except EhrError as error:
            assert error.remedy  # noqa: PT017


@pytest.mark.parametrize("id", ["a,b", "../Group/all", "..", "a?b=c", "a b", "", "é", "a\n"])
def test_an_id_that_could_change_the_request_is_never_sent(id):
    ehr = answered_by(lambda _: pytest.fail("it was sent"))
    assert kind_of(ehr.patient, id) == kind_of(ehr.observations, id, None) == "bad_id"


def test_errors_and_logs_name_no_patient_address_or_token(caplog, capsys):
    def fail(request):
        if "Patient" in request.url.path:
            raise httpx.ConnectError(f"no route to {request.url}")
        issue = {"severity": "error", "diagnostics": "secret-patient", "details": {"coding": []}}
        issue["details"]["coding"] += [{"code": "secret-patient"}]
        return httpx.Response(500, json={"resourceType": "OperationOutcome", "issue": [issue]})

    caplog.set_level(logging.DEBUG)
    ehr, said, patient = answered_by(fail), "", "secret-patient"
    for action in (ehr.patient, ehr.admission):
        with pytest.raises(EhrError) as raised:
            action(patient)
        said += "".join(traceback.format_exception(raised.value))
    said += caplog.text + "".join(capsys.readouterr())
    assert "HTTP 500" in said
    assert "secret-patient" not in said
    assert "ehr.invalid" not in said
