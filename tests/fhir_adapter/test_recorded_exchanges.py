"""The client against bodies recorded from Epic's and Oracle Health's sandboxes."""

import gzip
import json

import httpx
import pytest

from fhir_adapter.ehr import EhrError
from tests.simulation import answered_by, bundle, readings_in
from tests.support import shared

CAMILA = "erXuFYUfucBZaryVksYEcMg3"
ORACLE_BASE = "https://fhir-open.cerner.com/r4/ec2458f2-1e24-41c8-b71b-0e701af7583d"


def recorded(name):
    content = shared(f"data/vendor-fhir/{name}").read_bytes()
    return json.loads(gzip.decompress(content) if name.endswith(".gz") else content)


def test_epics_vitals_and_labs_are_complete_despite_its_notices():
    bodies = {
        "vital-signs": recorded(f"epic/observation-vital-signs-{CAMILA}.json.gz"),
        "laboratory": recorded(f"epic/observation-lab-{CAMILA}.json"),
        None: recorded("epic/observation-lab.json"),
    }
    ehr = answered_by(
        lambda r: bodies.get(r.url.params.get("category"), bodies[None]), vendor="epic"
    )
    found = ehr.observations(CAMILA, None)
    assert found.complete
    assert len(found.resources) == 245 + bodies["laboratory"]["total"]
    assert found.notices == tuple(
        f"The EHR withholds Observation - Outside Record {api}, which is optional."
        for api in ("Vital Signs", "Results")
    )
    latest = max(
        (r for r in readings_in(found.resources) if r.variable == "sys_bp"), key=lambda r: r.time
    )
    assert latest.value == 118


def test_epics_answer_for_one_patient_gives_nothing_for_another():
    body = recorded(f"epic/observation-vital-signs-{CAMILA}.json.gz")
    assert answered_by(lambda _: body).observations("someone-else", None).resources == []


@pytest.mark.parametrize(
    "patient", [CAMILA, "eD.LxhDyX35TntF77l7etUA3", "eq081-VQEgP8drUUqCWzHfw3"]
)
def test_epics_open_outpatient_encounters_are_no_admission(patient):
    def answer(request):
        return recorded(f"epic/{request.url.path.split('/')[2].lower()}-{patient}.json")

    ehr = answered_by(
        answer, vendor="epic", mrn_system="urn:oid:1.2.840.114350.1.13.0.1.7.5.737384.14"
    )
    assert ehr.admission(patient) is None
    assert ehr.patient(patient).mrn.isdigit()


def test_oracles_next_link_is_followed_exactly_as_it_was_written():
    first, asked = recorded("oracle/observation-lab-12724066.json"), []

    def answer(request):
        asked.append(str(request.url))
        return first if len(asked) == 1 else bundle()

    found = answered_by(answer, base_url=ORACLE_BASE, vendor="oracle").observations(
        "12724066", None
    )
    assert asked[1:] == [first["link"][1]["url"]]
    assert (found.complete, len(found.resources)) == (True, len(first["entry"]))


@pytest.mark.parametrize("vendor", ["epic", "oracle"])
@pytest.mark.parametrize(
    ("name", "status", "kind"),
    [
        ("404-on-nonexistent-patient-id", 404, "not_found"),
        ("search-with-unsupported-param", 400, "rejected"),
    ],
)
def test_the_vendors_errors_are_named(vendor, name, status, kind):
    body = recorded(f"{vendor}/error-{name}.json")
    with pytest.raises(EhrError) as raised:
        answered_by(lambda _: httpx.Response(status, json=body)).patient("p")
    assert raised.value.kind == kind
