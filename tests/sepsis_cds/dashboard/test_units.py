"""Every patient on the right unit, and what follows from the unit."""

import json

import httpx
import pytest

from tests.fhir_adapter.samples import HOSPITAL
from tests.sepsis_cds.audit.scenes import other_model
from tests.sepsis_cds.dashboard.visitors import ROLES, Visitor
from tests.sepsis_cds.harness import septic, well


def in_beds(h, bed="bed"):
    """Encounters name only a bed, by a bare reference."""

    def alter(reply):
        for resource in [entry["resource"] for entry in reply.get("entry", ())]:
            if "location" in resource:
                resource["location"] = [{"location": {"reference": f"Location/{bed}"}}]
        return reply

    h.alter = alter
    for resource in HOSPITAL:
        h.ehr.add_resource(next(iter(h.ehr.records)), resource)
    return h


def location_reads(h):
    return sum("/Location/" in request.url.path for request in h.requests)


@pytest.mark.parametrize("epic", [False, True])
@pytest.mark.parametrize("name", ["ICU", "Location/icu", "urn:dept|12"])
@pytest.mark.parametrize(("site_mode", "mode", "told"), [("silent", "live", 1), ("live", "off", 0)])
def test_a_patient_in_a_bed_gets_the_mode_of_its_unit(hospital, epic, name, site_mode, mode, told):
    h = hospital(septic(), epic=epic, paging=True, mode=site_mode, units={name: {"mode": mode}})
    in_beds(h).run(15)
    assert (len(h.cards("septic")), len(h.pages)) == (told, told)
    assert location_reads(h) <= 4


def test_a_location_that_cannot_be_read_for_now_leaves_the_patient_where_they_were(hospital):
    h = in_beds(hospital(septic(), paging=True, units={"ICU": {"mode": "off"}})).run()
    route = h._route
    h._route = lambda r: httpx.Response(503) if "/Location/" in r.url.path else route(r)
    h.restart()
    assert (h.run(65).state("septic").unit, h.pages) == ("ICU", [])


def test_a_name_that_matches_nobody_and_a_patient_without_a_unit_are_shown_and_counted(site):
    made = site(well(), units={"IUC": {"mode": "off"}})
    page = Visitor(in_beds(made, "nowhere").run(5), "operations").read("/app/operations")
    assert "IUC: no patient is on this unit" in page
    assert "1 patient: no unit is known" in page
    metrics = made.client.get("/metrics").text
    assert 'sepsis_cds_named_unit_patients{unit="IUC"} 0' in metrics
    assert "sepsis_cds_patients_unplaced 1" in metrics


def test_a_unit_can_have_its_own_calibration_which_its_cards_and_replays_use(site, cli):
    made = site(septic("a"), septic("b", unit="West"))
    folder = other_model(made.service.runner.scorer.model, made.folder / "model")
    made.restart(units={"West": {"model": folder}})
    usual, own = (made.run().latest(name) for name in "ab")
    assert (usual.inputs.model != own.inputs.model, usual.result != own.result) == (True, True)
    made.cards("b")
    hashes = made.service.runner.scorer.hashes
    assert made.audit("hook")[0]["model"] == hashes[own.inputs.model]
    assert hashes[own.inputs.model][:8] in Visitor(made).read(Visitor(made).page_of("b"))
    assert cli("audit", "replay", "--database", made.table["database"]).code == 0


def test_the_ward_role_can_be_limited_to_units(site):
    app = {"roles": ROLES, "ward_units": {"west": ["Practitioner/w"]}}
    made = site(well("a"), well("b", unit="West"), app=app)
    nurse = Visitor(made, "w")
    assert list(nurse.ward()) == list(nurse.ward(unit="West")) == ["b"]
    assert "ICU" not in nurse.read("/app/ward")
    assert [nurse.get(nurse.page_of(name)).status_code for name in "ab"] == [404, 200]
    assert nurse.answer("a", "resume").status_code == 404
    assert len(Visitor(made).ward()) == 2


@pytest.mark.parametrize("validated", [False, True])
def test_pages_and_write_backs_say_when_the_unit_is_not_validated(hospital, validated):
    units = {"ICU": {"validated": validated}}
    h = hospital(septic(), paging=True, ehr={"write_back": True}, units=units).run()
    for sent in (h.pages[0].content.decode(), json.dumps(h.ehr.written[0])):
        assert ("not been validated" in sent) is not validated


@pytest.mark.parametrize("then", ["silent", "off"])
def test_going_live_files_at_once_and_leaving_it_closes_the_score_once(hospital, then):
    h = hospital(well(), epic=True, ehr={"write_back": True}, mode="silent").run(10)
    for mode in ("live", then, then):
        h.skip(seconds=61).restart(mode=mode)
        h.run()
    assert [filed.get("valueString") for filed in h.run(65).ehr.written] == [None, "Not assessed"]


def test_a_result_that_could_not_be_read_is_told_everywhere_until_a_newer_one_comes(site):
    made = site(well())
    made.ehr.add("well", "lactate", 999, made.clock())
    made.ehr.add("well", "magnesium", 999, made.clock())
    (card,) = made.run(5).cards("well")
    assert card["summary"].startswith("Sepsis monitoring could not read a result: Lactate (12:02)")
    assert "Lactate could not be read" in Visitor(made).ward()["well"]
    operations = Visitor(made, "operations").read("/app/operations")
    assert "Magnesium of 1 patient: the newest result could not be read" in operations
    made.ehr.add("well", "lactate", 1, made.clock())
    assert made.run(5).cards("well") == []
