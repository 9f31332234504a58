from pathlib import Path

import pytest
from pydantic import ValidationError

from fhir_adapter.config import EhrConfig

LEAST = {
    "base_url": "https://ehr.invalid/fhir/",
    "zone": "America/Chicago",
    "auth": {"kind": "none"},
}
PLAIN_TOKEN = {
    "kind": "smart",
    "client_id": "c",
    "key_file": "k",
    "token_url": "http://ehr.invalid",
}


def test_the_defaults_watch_inpatients_and_emergencies_and_write_nothing():
    config = EhrConfig.model_validate(LEAST)
    assert {"IMP", "EMER"} <= set(config.encounter_classes)
    assert (config.base_url, config.write_back) == ("https://ehr.invalid/fhir", None)


def test_paths_are_taken_from_the_folder_of_the_settings_and_codes_may_be_numbers():
    table = LEAST | {"ca_file": "ca.pem", "mapping_csv": "/etc/m.csv", "encounter_classes": [3]}
    config = EhrConfig.model_validate(table, context={"folder": Path("/site")})
    assert (config.ca_file, config.mapping_csv) == (Path("/site/ca.pem"), Path("/etc/m.csv"))
    assert config.encounter_classes == ("3",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base_url": "http://ehr.invalid/fhir"}, "unencrypted"),
        ({"auth": PLAIN_TOKEN}, "unencrypted"),
        ({"base_url": "ehr.invalid/fhir"}, "starts with https"),
        ({"base_url": "https://ehr.invalid:port/fhir"}, "(?i)port"),
        ({"base_url": "https://ehr .invalid/fhir"}, "space"),
        ({"base_url": "https://me:secret@ehr.invalid"}, "no password"),
        ({"zone": "Central"}, "timezone"),
        ({"vendor": "epic", "write_back": {"kind": "risk-assessment"}}, "no RiskAssessment"),
        ({"encounter_classes": []}, "at least 1"),
        ({"timeout_seconds": float("inf")}, "timeout_seconds"),
        ({"verify": False}, "Extra inputs"),
    ],
)
def test_an_unsafe_or_mistaken_setting_is_refused(change, message):
    with pytest.raises(ValidationError, match=message):
        EhrConfig.model_validate(LEAST | change)


@pytest.mark.parametrize(
    "change",
    [{"base_url": "http://localhost:80"}, {"base_url": "http://a.invalid", "allow_http": True}],
)
def test_plain_http_is_for_this_host_or_by_choice(change):
    assert EhrConfig.model_validate(LEAST | change).base_url.startswith("http:")
