"""From `init` to `check`, as a site would, against the simulated Epic on loopback."""

import json
import re
from ipaddress import ip_address

import httpx
import pytest
import stamina
from cryptography import x509
from starlette.responses import Response

from fhir_adapter.ehr import Ehr
from fhir_adapter.keys import SigningKey
from sepsis_cds.config.settings import load_settings
from sepsis_cds.demo.ehr.queries import WARD_LIST
from sepsis_cds.demo.ehr.server import SCORE_ROW
from sepsis_cds.demo.ehr.tokens import CLIENT_ID
from sepsis_cds.demo.running import serving
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.feed.receiving import receive
from sepsis_cds.service import open_service
from sepsis_cds.store import inbox
from sepsis_cds.web.server import listen
from sepsis_engine import HOUR, utc_now
from tests.certificates import certificate
from tests.fhir_adapter.samples import observation
from tests.hl7v2 import FEED_TOML, labs, message, obx, pid
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import SHOCK, served

WRITE_BACK = ("# [ehr.write_back]", f'[ehr.write_back]\nkind = "flowsheet"\nrow = "{SCORE_ROW}"')


MISSPELT_UNIT = ("[audit]", '[units."Medicl ICU"]\nmode = "off"\n[audit]')


class Site:
    def __init__(self, cli, folder):
        self.cli, self.config = cli, folder / "sepsis-cds.toml"
        ward = synthetic_ward(utc_now(), size=2, future_hours=1)
        self.epic = ScriptedEhr(ward, utc_now, epic=True)

    def set_up(self, base):
        addresses = ("--base-url", base, "--token-url", f"{base}/oauth2/token")
        self.cli(
            "init", "--ehr", "epic", "--algorithm", "ES384", "--client-id", CLIENT_ID, *addresses
        )
        self.epic.tokens.trust(json.loads(self.config.with_name("jwks.json").read_text()))
        self.edit('lists = ["REPLACE-ME"]', f'lists = ["{WARD_LIST}"]')
        self.edit('classes = ["REPLACE-ME"]', "classes = [9001, 9002]")
        self.edit("# requests_per_second = 20", "requests_per_second = 1000")
        self.edit(
            "/api/epic/2019/Security/Open/PublicKeys/530013/530013", "/api/FHIR/R4/oauth2/keys"
        )

    def edit(self, old, new):
        text = self.config.read_text()
        assert old in text
        self.config.write_text(text.replace(old, new))

    def check(self, *options):
        ran = self.cli("check", *options)
        return ran._replace(out=" ".join(ran.out.split()))

    def chart(self, id, code, value, unit):
        category = [{"coding": [{"code": "laboratory"}]}]
        time = (utc_now() - HOUR).isoformat()
        resource = observation(code, value, unit, id=id, category=category, effectiveDateTime=time)
        resource["code"]["text"] = "[bold]Lactic\x1b[2J acid"
        self.epic.add_resource(SHOCK, resource)


@pytest.fixture
def site(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = Site(cli, tmp_path)
    with served(site.epic) as base, stamina.set_testing(True):
        site.set_up(base)
        yield site


def test_sound_wiring_passes_shows_the_variables_and_names_no_patient(site):
    ran = site.check()
    assert (ran.code, "FAILED" in ran.out, "warning" in ran.out) == (0, False, False)
    assert re.search(r"heart_rate \d+ 2 20", ran.out)
    assert "crp 0 0 none" in ran.out
    assert "Units: Medical ICU" in ran.out
    assert "synthetic" not in ran.out


def test_it_writes_to_no_chart_to_test_write_back(site):
    site.edit(*WRITE_BACK)
    assert "Write-back warning The EHR does not say" in site.check().out
    assert [r for r in site.epic.server.requests if r.startswith("POST") and "token" not in r] == []


@pytest.mark.parametrize(
    ("scope", "verdict"),
    [
        ("system/Observation.read", "FAILED"),
        ("system/Observation.write", "ok"),
        ("system/*.crs", "ok"),
    ],
)
def test_the_right_to_write_is_read_from_the_token(site, scope, verdict):
    site.edit(*WRITE_BACK)
    site.epic.tokens.scope = f"system/Patient.read {scope}"
    assert f"Write-back {verdict}" in site.check("--sample", 1).out


def test_unmapped_codes_and_refused_units_lead_to_a_mapping_that_mends_them(site, tmp_path):
    for number in range(3):
        site.chart(f"local-{number}", "urn:lab|CRP", 50 + number, "mg/L")
    site.chart("odd-unit", "lactate", 2, "furlongs")
    ran = site.check("--starter-csv", "mapping.csv")
    assert "urn:lab|CRP [bold]Lactic?[2J acid 3" in ran.out
    assert "lactate furlongs" in ran.out
    mapping = tmp_path / "mapping.csv"
    mapping.write_text(mapping.read_text("utf-8").replace("CRP,,", "CRP,crp,"), "utf-8")
    site.edit("# mapping_csv", "mapping_csv")
    assert "crp 3 1" in site.check().out


def test_wrong_encounter_classes_are_answered_with_those_in_use(site):
    site.edit("[9001, 9002]", '["IMP"]')
    ran = site.check()
    assert (ran.code, "failed: Admissions" in ran.err) == (1, True)
    assert "9001 (Inpatient)" in ran.out


def test_a_named_patient_is_checked_even_without_a_census(site):
    site.edit(WARD_LIST, "urn:oid:1|2")
    ran = site.check("--patient", SHOCK, "--hours", 0)
    assert "failed: Census;" in ran.err
    assert "Variables ok" in ran.out


@pytest.mark.parametrize(
    ("spoil", "failed", "remedy"),
    [
        (lambda site: site.edit(CLIENT_ID, "another"), "Token", "Check client_id"),
        (lambda site: site.edit('R4"\n\n# The hosp', 'R9"\n\n# The hosp'), "Server", "R4 base"),
        (lambda site: setattr(site.epic.faults, "outage", True), "Server", "read its log"),
        (
            lambda site: site.epic.faults.withheld.add("laboratory"),
            "Observations: laboratory",
            "Observation - Labs. Add that API",
        ),
    ],
)
def test_each_failure_is_named_with_its_remedy(site, spoil, failed, remedy):
    spoil(site)
    ran = site.check("--sample", 1)
    assert (ran.code, ran.err.count("\n")) == (1, 1)
    assert f"failed: {failed};" in ran.err
    assert remedy in ran.out


def test_a_wrong_clock_is_named_beside_the_token_that_it_spoils(site, monkeypatch):
    monkeypatch.setitem(Ehr.__init__.__kwdefaults__, "clock", lambda: utc_now() + HOUR)
    ran = site.check()
    assert "failed: Clock, Token;" in ran.err
    assert "NTP" in ran.out


def test_withheld_context_and_one_restricted_chart_are_only_warnings(site):
    site.epic.faults.withheld.add("MedicationRequest")
    site.epic.faults.forbidden.add(SHOCK)
    ran = site.check()
    assert ran.code == 0
    assert "Medications warning" in ran.out
    assert "For 1 of 2 patients" in ran.out


def test_a_blank_client_id_is_never_sent(site):
    site.edit(CLIENT_ID, "REPLACE-ME")
    ran = site.check()
    assert ran.code == 1
    assert [r for r in site.epic.server.requests if not r.endswith("/keys")] == []
    assert "ehr.auth.client_id" in ran.out


def test_a_misspelt_unit_is_named(site):
    site.edit(*MISSPELT_UNIT)
    assert "No patient seen is on Medicl ICU" in site.check().out


@pytest.mark.parametrize(
    ("old", "new", "code", "said"),
    [
        ("/oauth2/keys", "/metadata", 0, "Trust warning No key could be read"),
        ("[9001, 9002]", '[9001, "REPLACE-ME"]', 0, "Still REPLACE-ME: ehr.encounter_classes"),
        ('"audit.key"', '"lost.key"', 1, "Files FAILED audit.key_file names"),
        ('"audit.key"', '"audit.key"\n[alerts]\norders_file = "jwks.json"', 1, "Files FAILED"),
        ('# database = "sqlite:///', 'database = "sqlite:///lost/', 1, "Database FAILED"),
    ],
)
def test_what_would_stop_serve_or_its_hooks_is_named_too(site, old, new, code, said):
    site.edit(old, new)
    ran = site.check()
    assert (ran.code, said in ran.out) == (code, True), ran.out


def test_the_database_is_tried_without_being_changed_or_its_password_shown(
    site, postgres, monkeypatch
):
    url = postgres.new_database().replace("@", ":hunter2@")
    monkeypatch.setenv("SEPSIS_CDS_DATABASE", url)
    sound = site.check()
    monkeypatch.setenv("SEPSIS_CDS_DATABASE", f"{url}_absent")
    absent = site.check()
    assert ("Database ok" in sound.out, "Database FAILED" in absent.out) == (True, True)
    assert "hunter2" not in sound.out + absent.out
    assert "not a sepsis-cds database" in site.cli("audit", "verify", "--database", url).err


@pytest.mark.parametrize(
    ("days", "host", "own_key", "said"),
    [
        (99, "127.0.0.1", True, "TLS ok"),
        (5, "127.0.0.1", True, "Renew it"),
        (-1, "127.0.0.1", True, "TLS FAILED Valid from"),
        (99, "127.0.0.2", True, "does not name 127.0.0.1"),
        (99, "127.0.0.1", False, "TLS FAILED The key is not this certificate's"),
    ],
)
def test_the_certificate_and_its_key_are_tested(site, days, host, own_key, said):
    key, other = SigningKey.generate("ES384"), SigningKey.generate("ES384")
    name = x509.SubjectAlternativeName([x509.IPAddress(ip_address(host))])
    site.config.with_name("c.pem").write_bytes(certificate("cds", key, other, name, days=days))
    site.config.with_name("k.pem").write_bytes((key if own_key else other).pem())
    site.edit("# [server]", '[server]\ntls_certificate_file = "c.pem"\ntls_key_file = "k.pem"')
    assert said in site.check("--sample", 1).out


@pytest.mark.parametrize(("status", "said"), [(204, "Paging ok"), (401, "failed (http_401)")])
def test_a_test_page_is_sent_only_when_asked_for(site, status, said):
    pages = []

    async def pager(scope, receive, send):
        if scope["type"] == "http":
            pages.append(json.loads((await receive())["body"]))
            await Response(status_code=status)(scope, receive, send)

    with listen("127.0.0.1", 0) as listener, serving(pager, listener):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/in"
        site.edit("[audit]", f'[paging]\nurl = "{url}"\nsecret_file = "audit.key"\n[audit]')
        assert "Paging" not in site.check("--sample", 1).out
        assert said in site.check("--sample", 1, "--test-page").out
    assert [(page["test"], page["patient"]) for page in pages] == [(True, None)]


def test_oracle_health_is_set_up_without_a_census_and_told_why(cli, tmp_path):
    cli("init", "--ehr", "oracle", "--config", tmp_path / "oracle" / "site.toml")
    config = load_settings(tmp_path / "oracle" / "site.toml").ehr
    assert "whose chart nobody opens" in (tmp_path / "oracle" / "site.toml").read_text()
    with Ehr(config, transport=httpx.MockTransport(None)) as ehr:
        assert ehr.census() == {}


def test_the_setup_sheet_asks_for_draft_orders_and_locations(site):
    sheet = site.cli("setup-sheet").out
    assert "CDS Hooks ServiceRequest.Read (Unsigned Order)" in sheet
    assert "Location.Read" in sheet


def test_what_the_feed_has_carried_is_reported_and_its_codes_go_in_the_starter(site, tmp_path):
    site.edit("# [feed]", "[feed]\n" + FEED_TOML.replace("feed.", ""))
    assert "No message has come" in (out := site.check().out)
    assert "cannot reach" not in out
    now, mrn = utc_now(), site.epic.records[SHOCK].patient.mrn
    row = message("ORU^R01", now, pid(mrn), "OBR|1", obx("spo2", 97, now, f3="10^SpO2"))
    sent = [labs(mrn, now, {"lactate": 3}), row, labs(mrn, now, {"wbc": 9}, f10="77", f11="T")]
    with open_service(settings := load_settings(site.config)) as service:
        with service.database.writing() as db:
            for each in sent:
                inbox.add(db, receive(each, True, settings.feed, now).arrivals)
        while service.feed.inbox.use_next() | service.feed.matcher.match_next():
            pass
    out = site.check("--starter-csv", tmp_path / "starter.csv").out
    for said in (
        "EHR ORU^R01 used 2",
        "lactate 1 0",
        "control id 77",
        "vital signs: none have come",
    ):
        assert said in out
    assert "flowsheet,10," in (tmp_path / "starter.csv").read_text()
    assert mrn not in out


def test_a_feed_that_its_senders_cannot_reach_is_pointed_out(site):
    table = '[feed]\nallow = ["192.0.2.10"]\nauthorities.HOSP = "urn:oid:1.2.3"\n'
    site.edit("# [feed]", table)
    assert "It listens on 127.0.0.1" in site.check().out
    site.edit("[feed]\nallow", '[feed]\nhost = "0.0.0.0"\nallow')
    assert "It listens on" not in site.check().out
