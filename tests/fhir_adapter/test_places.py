import json
from datetime import UTC

import pytest

from fhir_adapter.patients import read_encounter
from fhir_adapter.places import Places
from tests.fhir_adapter.samples import HOSPITAL, encounter
from tests.support import shared


def placed(*at, named=()):
    entries = [{"location": {"reference": f"Location/{name}"}} for name in at]
    read = read_encounter(encounter(location=entries), UTC, Places(named).knowing(HOSPITAL))
    return read.unit, read.bed


@pytest.mark.parametrize(
    ("at", "named", "expected"),
    [
        (["bed"], [], ("ICU", "Bed 4A")),
        (["north", "icu", "room"], [], ("ICU", "Room 4")),
        (["bay"], ["icu "], ("ICU", None)),
        (["bed"], ["Location/icu"], ("ICU (Location/icu)", "Bed 4A")),
        (["bed"], ["urn:dept|12", "ICU"], ("ICU (urn:dept|12)", "Bed 4A")),
        (["bed"], ["North"], ("North", "Bed 4A")),
        (["north"], [], (None, None)),
        (["loop"], [], (None, "Bed 9")),
        (["nowhere"], [], (None, None)),
        (["nowhere"], ["Location/nowhere"], ("Location/nowhere", None)),
    ],
)
def test_the_unit_is_the_nearest_place_that_the_site_names_or_else_that_holds_beds(
    at, named, expected
):
    assert placed(*at, named=named) == expected


def test_both_shared_encounters_are_in_the_medical_icu():
    resources = json.loads(shared("cases/inputs/encounter-location.json").read_text())
    read = (read_encounter(each, UTC, Places().knowing(resources)) for each in resources)
    assert [each.unit for each in read if each] == ["Medical ICU"] * 2


def test_epics_undated_organisation_is_not_taken_for_the_unit():
    units = set()
    for file in shared("data/vendor-fhir/epic").glob("encounter-*.json"):
        for entry in json.loads(file.read_text())["entry"]:
            units.add(getattr(read_encounter(entry["resource"], UTC), "unit", None))
    assert "EMH Main Operating Room" in units
    assert "Epic Hospital System" not in units


def test_a_place_with_an_expected_end_is_present_and_a_bed_is_known_by_its_name():
    ward = {"resourceType": "Location", "id": "w", "name": "4 West"}
    bed = ward | {"id": "b", "name": "Bed 3", "partOf": {"reference": "Location/w"}}
    entry = {"location": {"reference": "Location/b"}, "period": {"end": "2999-01-01T00:00:00Z"}}
    assert Places().knowing([ward, bed]).place([entry], UTC)[:2] == ("4 West", "Bed 3")


def test_a_bed_is_never_shown_under_another_unit():
    emergency = {"location": {"display": "ED"}, "period": {"start": "2026-03-01T01:00:00Z"}}
    entries = [emergency, {"location": {"reference": "Location/bed"}}]
    assert Places(["ED", "ICU"]).knowing(HOSPITAL).place(entries, UTC)[:2] == ("ED", None)
