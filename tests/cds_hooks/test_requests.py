import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_hooks.config import AlertConfig, Answer
from cds_hooks.feedback import read_feedback
from cds_hooks.prefetch import read_prefetch
from cds_hooks.requests import BadRequestError, Call, Hook, read_call
from fhir_adapter.config import EhrConfig

EHR = EhrConfig(base_url="https://ehr.example/fhir", zone="UTC", auth={"kind": "none"})
LONG_ID = "e" + "Xy.z-" * 38
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "Bundle", "Patient", "p"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["resourceType", "entry", "resource", "id", "link", "code", "total"]),
            inner,
        )
    ),
    max_leaves=12,
)


def body(context=(), **fields):
    context = {"userId": "Practitioner/1", "patientId": "p", **dict(context)}
    return json.dumps(
        {"hook": "order-sign", "hookInstance": "i", "context": context, **fields}
    ).encode()


def bundle(*resources, **fields):
    return {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources], **fields}


def draft(code, **fields):
    coding = [{"system": "http://loinc.org", "code": code}]
    return {"resourceType": "ServiceRequest", "code": {"coding": coding}, **fields}


def test_epics_absolute_references_long_ids_and_extensions_are_read():
    context = {
        "patientId": f"https://ehr.example/fhir/Patient/{LONG_ID}",
        "encounterId": "",
        "draftOrders": bundle(draft("2524-7"), draft("600-7", status="revoked")),
    }
    extension = {"com.epic.cdshooks.request.criteria-id": 2852}
    call = read_call(body(context, extension=extension, prefetch=None, new=1), Hook.ORDER_SIGN)
    assert (call.patient_id, call.encounter_id) == (LONG_ID, None)
    assert (call.drafted, call.epic) == (("http://loinc.org|2524-7",), {"criteria-id": "2852"})


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        (b"", "not JSON"),
        (b"\xff", "not JSON"),
        (b"[" * 100_000, "200 levels"),
        (b"[]", "dictionary"),
        (body(hook="patient-view"), "answers order-sign"),
        (body({"patientId": None}), "context.patientId"),
        (body({"patientId": "a,b"}), "context.patientId"),
        (body({"patientId": ".."}), "context.patientId"),
        (body({"patientId": "Group/1"}), "context.patientId"),
        (body({"userId": "a\0"}), "context.userId"),
    ],
    ids=range(10),
)
def test_a_bad_request_is_refused_by_name(sent, named):
    with pytest.raises(BadRequestError, match=named):
        read_call(sent, Hook.ORDER_SIGN)


@given(ANY_JSON, ANY_JSON)
def test_no_shape_of_prefetch_or_draft_order_crashes_the_reader(prefetched, drafted):
    context = {"draftOrders": bundle(drafted)}
    call = read_call(body(context, prefetch={"vitals": prefetched}), Hook.ORDER_SIGN)
    assert not read_prefetch(call, EHR).complete


@pytest.mark.parametrize(
    ("labs", "complete"),
    [
        (bundle(), True),
        (None, True),
        ({"resourceType": "OperationOutcome"}, False),
        (bundle(link=[{"relation": "next", "url": "x"}]), False),
        (bundle(total=3), False),
        (bundle({"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}), False),
    ],
)
def test_prefetch_is_complete_only_if_each_search_is_whole(labs, complete):
    call = Call(Hook.PATIENT_VIEW, "u", "p", prefetch={"vitals": bundle(), "labs": labs})
    assert read_prefetch(call, EHR).complete is complete


def test_another_patients_record_in_prefetch_is_not_used():
    other = {"resourceType": "Patient", "id": "q"}
    assert (
        read_prefetch(Call(Hook.PATIENT_VIEW, "u", "p", prefetch={"a": other}), EHR).patient is None
    )


EPIC_CATEGORY = "com.epic.cdshooks.feedback.overrideReason.reasonCategory"


@pytest.mark.parametrize(
    ("shape", "meant"),
    [
        ({"overrideReason": {"reason": {"code": "not_sepsis"}}}, Answer.NOT_SEPSIS),
        ({"overrideReasons": {"reason": {"code": "comfort_care"}}}, Answer.COMFORT_CARE),
        ({"overrideReasons": {"extension": {EPIC_CATEGORY: "45"}}}, Answer.WILL_REASSESS),
        ({"overrideReasons": {"extension": {EPIC_CATEGORY: "46"}}}, None),
        ({}, None),
    ],
)
def test_feedback_is_read_in_the_protocols_shape_and_both_of_epics(shape, meant):
    item = {"card": "C", "outcome": "overridden", "outcomeTimestamp": "2026-03-01T10:00:00Z"}
    (feedback,), _ = read_feedback(json.dumps({"feedback": [item | shape]}).encode())
    assert feedback.override(AlertConfig(override_codes={"45": "will_reassess"})) is meant
