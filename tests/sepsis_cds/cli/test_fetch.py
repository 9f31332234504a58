import io
import json
from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import httpx
import pytest
import stamina

import sepsis_cds
from fhir_adapter.bulk import BulkExport, ExportFile
from fhir_adapter.errors import EhrError
from sepsis_cds.demo.ehr import Fault
from sepsis_cds.fetching import exporting
from sepsis_cds.fetching.folder import Folder
from sepsis_cds.files import Tally
from sepsis_engine import HOUR, Reading
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import NORMAL_LABS, SEPTIC, START, WELL, patient
from tests.sepsis_cds.processes import site_file
from tests.simulation import BASE, answered_by, served
from tests.support import FakeClock

EACH = 10


def ward():
    """Those who become septic do so three hours before the start."""
    onset = START.replace(minute=0) - 3 * HOUR
    for number in range(EACH):
        yield patient(f"well{number}", hours=8, labs=NORMAL_LABS, until=0)
        before = patient(f"ill{number}", WELL, hours=8, labs=NORMAL_LABS, until=-6)
        after = patient("", SEPTIC, hours=6, until=0).readings
        yield replace(
            before,
            readings=[*before.readings, *after, Reading("platelets", 60, onset, onset)],
            cultures=(onset,),
            medications=(("cefepime 2 g IV", onset + HOUR),),
        )


@pytest.fixture
def ehr(monkeypatch):
    monkeypatch.setattr(exporting, "_FIRST_WAIT", 0)
    simulated = ScriptedEhr(ward(), FakeClock(START + timedelta(days=4)))
    for name, record in simulated.records.items():
        simulated.discharge(name)
        if not record.medications:
            record.admissions[-1].end = START
    with served(simulated) as simulated.base, stamina.set_testing(True, attempts=10, cap=True):
        yield simulated


@pytest.fixture
def fetch(cli, ehr, tmp_path):
    config = site_file(tmp_path, ehr.base)
    return lambda *more: cli("fetch", "--config", config, "-o", tmp_path / "cohort", *more)


def septic_in(folder):
    labels = list(sepsis_cds.label(folder, tally=Tally()))
    return len(labels), sum(label.sepsis == "yes" for label in labels)


def test_an_export_with_faults_and_a_stop_leads_to_the_committees_page(
    cli, ehr, fetch, tmp_path, monkeypatch
):
    asked, folder, whole = (
        ("--group", "everyone", "--method", "bulk"),
        tmp_path / "cohort",
        BulkExport.download,
    )

    def stopping(self, file, into):
        whole(self, file, into)
        if file.url.endswith("Observation"):
            raise KeyboardInterrupt

    ehr.faults.queue(Fault.PARTIAL_EXPORT, 2)
    with monkeypatch.context() as patch:
        patch.setattr(BulkExport, "download", stopping)
        assert fetch(*asked).code
    assert "is unfinished" in cli("label", folder, "-o", tmp_path / "onsets.csv").err

    ehr.faults.at_random(0.1, kinds=[Fault.SERVER_ERROR, Fault.CUT_OFF, Fault.THROTTLED])
    assert any(fetch(*asked).code == 0 for _ in range(5))
    assert len(list(folder.glob("patient-*"))) == 2
    assert sum("$export" in request for request in ehr.server.requests) == 1
    assert {file.stat().st_mode & 0o077 for file in (folder, *folder.glob("*.gz"))} == {0}

    assert cli("evaluate", folder, "-o", tmp_path / "report.html").code == 0
    figures = json.loads((tmp_path / "report.json").read_text())
    assert (figures["data"]["stays"], figures["data"]["septic"]) == (2 * EACH, EACH)
    assert figures["before_treatment"]["caught"] == figures["policy"]["units"]["ICU"]["caught"] == 1
    assert "by the sepsis3 rule" in (tmp_path / "report.html").read_text("utf-8")


def test_an_export_that_expired_during_a_stop_is_begun_again(ehr, fetch, tmp_path, monkeypatch):
    asked = ("--group", "everyone", "--method", "bulk")
    with monkeypatch.context() as patch:
        patch.setattr(exporting, "_await", Mock(side_effect=KeyboardInterrupt))
        assert fetch(*asked).code
    ehr.server.exports.jobs.clear()
    assert fetch(*asked).code == 0
    assert (septic_in(tmp_path / "cohort")[1], ehr.server.exports.jobs) == (EACH, {})


def test_a_small_cohort_is_searched_and_a_second_run_asks_only_for_the_rest(
    ehr, fetch, tmp_path, monkeypatch
):
    writing = Folder.writing

    def then_an_outage(self, path):
        ehr.faults.outage = len(list(self.path.glob("patient-*"))) >= 5
        return writing(self, path)

    ehr.faults.forbidden.add("ill3")
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "writing", then_an_outage)
        assert "run this again" in fetch("--group", "everyone").err
    ehr.faults.outage = False
    ehr.server.requests.clear()
    ran = fetch("--group", "everyone")
    assert (ran.code, "patients left out: 1 (ill3" in ran.err) == (0, True)
    assert not any("well0" in request or "$export" in request for request in ehr.server.requests)
    assert septic_in(tmp_path / "cohort") == (2 * EACH - 1, EACH - 1)


def test_a_list_of_record_numbers_is_fetched_and_never_mixed_with_another_cohort(fetch, tmp_path):
    (tmp_path / "list.csv").write_text("MRN\nMRN-ill1\n MRN-well1 \nMRN-ill1\n")
    assert fetch("--patients", tmp_path / "list.csv", "--from", "2026-01-01").code == 0
    assert septic_in(tmp_path / "cohort") == (2, 1)
    assert "holds another fetch" in fetch("--group", "everyone").err


def test_files_come_only_from_configured_hosts_and_the_token_follows_no_redirect(tmp_path):
    asked = []

    def answer(request):
        asked.append((request.url.host, request.headers.get("Authorization")))
        moved = {"Location": "https://files.invalid/1"} if request.url.path == "/moved" else None
        return httpx.Response(307, headers=moved) if moved else {}

    (tmp_path / "token").write_text("secret")
    auth = {"kind": "bearer", "token_file": tmp_path / "token"}
    file = ExportFile(BASE.replace("fhir", "moved"), True, False)
    with pytest.raises(EhrError, match="settings do not name"):
        BulkExport(answered_by(answer, auth=auth)).download(file, io.BytesIO())
    allowed = answered_by(answer, auth=auth, export_urls=["https://files.invalid"])
    BulkExport(allowed).download(file, io.BytesIO())
    assert asked == [("ehr.invalid", "Bearer secret")] * 2 + [("files.invalid", None)]
