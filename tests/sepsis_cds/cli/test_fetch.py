import io
import json
import sys
from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import httpx
import pytest
import stamina
import structlog

import sepsis_cds
from fhir_adapter.bulk import ESSENTIAL_TYPES, BulkExport, ExportFile
from fhir_adapter.errors import EhrError
from sepsis_cds.demo.ehr import Fault
from sepsis_cds.demo.ehr.faults import issue, outcome
from sepsis_cds.demo.ward import Dose
from sepsis_cds.fetching import exporting
from sepsis_cds.fetching.folder import Folder
from sepsis_cds.files import Tally
from sepsis_cds.files.documents import read_resources
from sepsis_engine import HOUR, Reading
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import NORMAL_LABS, SEPTIC, START, WELL, patient
from tests.sepsis_cds.processes import site_file
from tests.simulation import BASE, answered_by, served
from tests.support import FakeClock

EACH = 10


def ward(each=EACH):
    """Those who become septic do so three hours before the start."""
    onset = START.replace(minute=0) - 3 * HOUR
    for number in range(each):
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


def held(folder, kind, files="[ep]*.gz"):
    resources = (each for path in folder.glob(files) for each in read_resources(path, []))
    return {each.get("id") for each in resources if each["resourceType"] == kind}


class SmallSite:
    """One well and one septic patient, in an EHR that `fetch` reaches without a socket."""

    def __init__(self, cli, tmp_path, monkeypatch):
        self._cli, self._home, self.folder = cli, tmp_path, tmp_path / "cohort"
        monkeypatch.setattr(exporting, "_FIRST_WAIT", 0)
        monkeypatch.setattr(httpx, "HTTPTransport", lambda **_: self.ehr.transport())
        monkeypatch.setattr("fhir_adapter.http.Curl", lambda *_: None)
        self.open()

    def open(self, **mode):
        self.ehr = ScriptedEhr(ward(1), FakeClock(START + timedelta(days=4)), **mode)
        self.exports = self.ehr.server.exports
        self.ehr.discharge("ill0")
        self.ehr.records["well0"].admissions[-1].end = START

    def fetch(self, *options, method="bulk", settings=""):
        (self._home / "audit.key").unlink(missing_ok=True)
        config = site_file(self._home, BASE, more=settings)
        asked = ("--group", "everyone", "--method", method, *options)
        with stamina.set_testing(True, attempts=3, cap=True):
            return self._cli("fetch", "--config", config, "-o", self.folder, *asked)

    def labels(self):
        """Return the admissions' labels. An export also holds each patient's old clinic visit."""
        labels = sepsis_cds.label(self.folder, tally=Tally())
        return sorted(label.sepsis for label in labels if not label.encounter.endswith("visit"))

    def asked(self, part):
        return sum(part in request for request in self.ehr.server.requests)


@pytest.fixture
def site(cli, tmp_path, monkeypatch):
    return SmallSite(cli, tmp_path, monkeypatch)


def test_medications_and_locations_are_read_by_id_even_after_a_stop(site, monkeypatch):
    record = site.ehr.records["ill0"]
    order = site.ehr.dialect.medications(record, site.ehr.clock())[0]
    order["medicationReference"] = {"reference": "Medication/m"}
    name, record.medications = order.pop("medicationCodeableConcept"), []
    places = [{"location": {"reference": f"Location/{place}"}} for place in ("bed", "gone")]
    for resource in (
        order,
        {"resourceType": "Medication", "id": "m", "code": name},
        {"resourceType": "Encounter", "id": "clinic", "status": "cancelled", "location": places},
        {"resourceType": "Location", "id": "bed", "partOf": {"reference": "Location/unit"}},
        {"resourceType": "Location", "id": "unit"},
    ):
        site.ehr.add_resource("ill0", resource)
    site.ehr.faults.queue(Fault.RELATIVE_LINK)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", Mock(side_effect=KeyboardInterrupt))
        assert site.fetch().code
    assert "would not give 1 Locations" in site.fetch().err
    assert (site.asked("$export"), site.asked("Observation?")) == (1, 0)
    assert (site.labels(), held(site.folder, "Location")) == (["no", "yes"], {"bed", "unit"})


def test_oracle_names_its_storage_host_and_then_gives_cultures_and_orders(site, tmp_path):
    site.open(oracle=True)
    site.ehr.add_resource("ill0", {"resourceType": "ServiceRequest", "id": "order"})
    oracle = 'ehr.vendor = "oracle"\n'
    stopped = site.fetch(settings=oracle)
    assert "(https://storage.invalid)" in stopped.err
    assert (stopped.code, site.asked("storage.invalid")) == (1, 0)
    assert site.fetch(settings=oracle + 'ehr.export_urls = ["https://storage.invalid"]').code == 0
    assert (site.asked("$export"), site.labels()) == (1, ["no", "yes"])
    assert held(site.folder, "ServiceRequest") == {"order"}


@pytest.mark.parametrize("types", [ESSENTIAL_TYPES, ()])
def test_what_a_server_refuses_to_export_is_searched(site, monkeypatch, types):
    monkeypatch.setattr(sys.modules["sepsis_cds.cli.fetch"], "_FEW_PATIENTS", 0)
    site.exports.types, site.exports.takes_filters = set(types), False
    baseline = site.ehr.add("ill0", "creatinine", 1, START - timedelta(days=60))
    since = (START - timedelta(days=2)).date()
    assert site.fetch("--from", since, method="auto").code == 0
    assert (site.labels(), bool(site.asked("exports/"))) == (["no", "yes"], bool(types))
    assert baseline in held(site.folder, "Observation", "patient-*")


def test_medications_that_are_silently_left_out_never_pass_for_none(site):
    site.ehr.faults.withheld.add("MedicationRequest")
    given = (START + hours * HOUR for hours in range(-2, 72, 12))
    site.ehr.records["ill0"].doses += [Dose("cefepime 2 g IV", time, False) for time in given]
    for _run in range(2):
        assert "would not search MedicationRequest for 2 patients" in site.fetch().err
    assert site.labels() == ["unknown", "yes"]


def test_a_warning_that_the_export_lacks_labs_has_whole_records_searched(site, monkeypatch):
    why = "Client not authorized for Observation - Labs."
    warning, start = outcome([issue("warning", "suppressed", why, "59204")]), site.exports.start

    def start_with_warning(*arguments):
        started = start(*arguments)
        next(iter(site.exports.jobs.values())).files["OperationOutcome"] = [warning]
        return started

    monkeypatch.setattr(site.exports, "start", start_with_warning)
    assert "incomplete for 2 patients" in site.fetch().err


def test_a_retry_prints_no_log_line(site):
    structlog.reset_defaults()
    site.ehr.faults.queue(Fault.SERVER_ERROR)
    ran = site.fetch(method="search")
    assert (ran.code, ran.out, len(ran.err.splitlines())) == (0, "", 1)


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
    assert len(held(folder, "Patient", "patient-*")) == 2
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


def test_a_mistyped_group_can_be_corrected_in_the_same_folder(fetch, tmp_path):
    assert fetch("--group", "evryone").code == 1
    assert fetch("--group", "everyone").code == 0
    assert septic_in(tmp_path / "cohort") == (2 * EACH, EACH)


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


def test_a_job_or_file_on_another_host_is_never_sent_the_token(tmp_path):
    tokens = set()

    def answer(request):
        tokens.add(request.headers.get("Authorization"))
        manifest = {"requiresAccessToken": True, "output": [{"url": "../files/1"}]}
        return httpx.Response(401) if request.url.path == "/files/1" else manifest

    (tmp_path / "token").write_text("secret")
    auth = {"kind": "bearer", "token_file": tmp_path / "token"}
    bulk = BulkExport(answered_by(answer, auth=auth, export_urls=["https://files.invalid"]))
    [file] = bulk.files("https://files.invalid/jobs/1")
    with pytest.raises(EhrError, match=r"denied access \(HTTP 401, https://files.invalid\)"):
        bulk.download(file, io.BytesIO())
    bulk.end("https://files.invalid/jobs/1")
    assert tokens == {None}
