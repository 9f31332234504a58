import gzip
import json
from dataclasses import replace

import pytest

from fhir_adapter.datatypes import resources
from sepsis_cds.demo.ehr import Fault
from sepsis_engine import HOUR, utc_now
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import START, patient, septic, well
from tests.sepsis_cds.processes import site_file, started
from tests.simulation import served
from tests.support import shared


@pytest.fixture
def ehr():
    return ScriptedEhr([septic(until=0), well(until=0), patient("empty", {})], utc_now)


@pytest.fixture
def try_(cli, ehr, tmp_path):
    with served(ehr) as base:
        config = site_file(tmp_path, base)
        yield lambda *arguments: cli("try", "--config", config, "--patient", *arguments)


def test_old_data_gives_no_risk_now_and_a_card_marked_historical_as_of_then(try_, tmp_path):
    now = try_("septic")
    assert ("not being monitored" in now.out, "--as-of latest" in now.err) == (True, True)
    (card,) = json.loads(try_("septic", "--as-of", "latest", "--json").out)["cards"]
    assert card["summary"].startswith("High sepsis risk")
    assert "**Historical, as of 2026-03-01 11:30 UTC" in card["detail"]
    assert not list(tmp_path.glob("*.db"))


def test_without_a_card_it_gives_the_risk_and_the_reason(try_):
    ran = try_("well", "--as-of", (START - HOUR).isoformat())
    assert ("Sepsis risk is low" in ran.out, "No card: the risk was below" in ran.out) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    "recording",
    ["erXuFYUfucBZaryVksYEcMg3", "eq081-VQEgP8drUUqCWzHfw3", "eAB3mDIBBcyUKviyzrxsnAw3"],
)
def test_the_recorded_epic_vitals_give_a_result(try_, ehr, recording):
    path = shared(f"data/vendor-fhir/epic/observation-vital-signs-{recording}.json.gz")
    ehr.admit(replace(patient("recorded", {}), admitted=START.replace(year=2000)))
    for resource in resources(json.loads(gzip.decompress(path.read_bytes()))):
        if resource["resourceType"] == "Observation":
            ehr.add_resource("recorded", resource)
    ran = try_("recorded", "--as-of", "latest")
    assert (ran.code, "Historical" in ran.out, "within 4 hours" in ran.out) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["nobody"], "It is the FHIR id"),
        (["empty", "--as-of", "latest"], "no readable vital signs"),
        (["well", "--as-of", "01/02/2024"], "--as-of must be"),
    ],
)
def test_a_failure_is_one_line_with_its_remedy(try_, arguments, named):
    ran = try_(*arguments)
    assert (ran.code, ran.err.count("\n"), named in ran.err) == (1, 1, True)


def test_a_patient_can_be_named_by_record_number_and_retries_print_no_log_line(cli, ehr, tmp_path):
    with served(ehr) as base:
        config = site_file(tmp_path, base)
        ehr.faults.queue(Fault.SERVER_ERROR)
        arguments = ["try", "--config", config, "--mrn", "MRN-septic", "--as-of", "latest"]
        with started(*arguments) as process:
            printed = "".join(filter(None, process.communicate()))
        assert ("High sepsis risk" in printed, "retry" in printed) == (True, False)
        assert (
            "has that record number" in cli("try", "--config", config, "--mrn", "MRN-septic,x").err
        )
