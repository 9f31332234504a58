from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from fhir_adapter.datatypes import instant, reference_id, resources
from fhir_adapter.patients import admitted, read_encounter, read_patient
from tests.fhir_adapter.samples import MOMENT, bundle, concept, encounter, patient


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("Patient/7", "7"),
        ({"reference": "https://ehr.example/R4/Patient/7/_history/2"}, "7"),
        ("urn:uuid:7", "7"),
        ("Group/7", None),
        ("Patient?identifier=http://x/Patient/7", None),
        ({"display": "Patient/7"}, None),
        (7, None),
    ],
)
def test_a_reference_gives_an_id_only_for_the_type_asked(reference, expected):
    assert reference_id(reference, "Patient") == expected


def test_a_leap_second_stays_in_its_minute():
    assert instant("2016-12-31T23:59:60Z", None) == datetime(2016, 12, 31, 23, 59, 59, tzinfo=UTC)


def test_nested_bundles_give_their_resources_in_order():
    nested = bundle(patient("a"), bundle(patient("b"), None), patient("c"))
    assert [resource["id"] for resource in resources(nested)] == ["a", "b", "c"]


def test_a_patient_has_the_current_name_record_number_and_links():
    record_number = concept("http://terminology.hl7.org/CodeSystem/v2-0203|MR")
    resource = patient(
        name=[{"use": "old", "family": "Was"}, {"use": "official", "given": ["A"], "family": "Is"}],
        identifier=[{"system": "urn:ssn", "value": "1"}, {"type": record_number, "value": "2"}],
        link=[{"type": "replaced-by", "other": {"reference": "Patient/q"}}],
        deceasedDateTime="2026",
    )
    read = read_patient(resource)
    assert (read.name, read.mrn, read.replaced_by, read.deceased) == ("A Is", "2", "q", True)
    assert read_patient(resource, "urn:ssn").mrn == "1"


@pytest.mark.parametrize(
    ("written", "expected"),
    [("1960", date(1960, 7, 1)), ("1960-02", date(1960, 2, 15)), ("01/02/1960", None), (7, None)],
)
def test_a_partial_birth_date_stands_for_its_middle(written, expected):
    assert read_patient(patient(birthDate=written)).birth_date == expected


def test_a_period_of_dates_covers_whole_days_in_the_sites_zone():
    read = read_encounter(encounter(start="2026-03-01", end="2026-03-01"), ZoneInfo("Asia/Tokyo"))
    assert read.start == datetime(2026, 2, 28, 15, tzinfo=UTC)
    assert round((read.end - read.start).total_seconds()) == 24 * 3600


def test_an_encounter_is_placed_where_the_patient_is_now():
    locations = [
        {"location": {"display": "ICU"}},
        {"location": {"display": "4"}, "physicalType": concept("urn:x|bd")},
        {"location": {"display": "ED"}, "status": "completed"},
    ]
    read = read_encounter(encounter(location=locations), UTC)
    assert (read.unit, read.bed) == ("ICU", "4")


def test_only_an_open_encounter_of_a_named_class_is_an_admission():
    def current(*resources):
        found = admitted([read_encounter(r, UTC) for r in resources], ["imp", "EMER"], MOMENT)
        return found and found.id

    emergency = encounter("ed", "2026-03-01T08:00:00Z", None) | {"class": {"code": "EMER"}}
    assert current(emergency, encounter("ward", end=None)) == "ward"
    assert current(encounter(end=None) | {"class": {"code": "AMB"}}) is None
    assert current(encounter(end="2026-03-01T10:05:00Z", status="in-progress")) is None
    assert current(encounter(end=None, status="planned")) is None


def test_the_unit_is_the_active_location_begun_last_in_whatever_order_they_come():
    places = [
        {
            "location": {"display": "ICU"},
            "status": "active",
            "period": {"start": "2026-03-02", "end": "2099-01-01"},
        },
        {"location": {"display": "Ward"}, "period": {"start": "2026-03-01"}},
    ]
    assert read_encounter(encounter(location=places), None).unit == "ICU"
    unnamed = [{"location": {"reference": "Location/7"}}]
    assert read_encounter(encounter(location=unnamed), None).unit is None
