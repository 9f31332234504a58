"""What a site stored with the first release opens, verifies and replays today."""

import json
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from sepsis_cds.config.settings import load_settings
from sepsis_cds.store import Database
from sepsis_cds.store.audit_records import STUB
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail import records
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel
from tests.sepsis_cds.audit.scenes import SETTINGS, shocked, ward
from tests.sepsis_cds.harness import patient
from tests.support import missing, program

RELEASE = "5269ebb"
HERE = Path(__file__).parent


class Released:
    def __init__(self, folder, databases):
        self.code, self.site, self.databases = folder / "code", folder / "site", databases
        self.code.mkdir()
        archive = [program("git"), "archive", RELEASE]
        packed = subprocess.run(archive, cwd=HERE.parents[2], capture_output=True)
        if packed.returncode:
            missing(f"needs commit {RELEASE}: fetch the whole history")
        subprocess.run(["tar", "x"], input=packed.stdout, cwd=self.code, check=True)
        script = [sys.executable, HERE / "first_release_site.py", self.site, *databases.values()]
        environment = os.environ | {"PYTHONPATH": str(self.code)}
        subprocess.run(script, cwd=self.code, env=environment, check=True)


@pytest.fixture(scope="module")
def released(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("released")
    sqlite = f"sqlite:///{folder / 'site.db'}"
    return Released(folder, {"sqlite": sqlite, "postgresql": postgres.new_database()})


@pytest.mark.parametrize("vendor", ["epic", "oracle", "generic"])
def test_its_settings_load_with_their_values(released, vendor):
    assert load_settings(released.site / vendor / "sepsis-cds.toml").ehr.vendor == vendor
    full = load_settings(released.site / vendor / "full.toml")
    assert (full.mode, full.mode_of("medical icu")) == ("silent", "live")
    assert full.app.roles_of("Practitioner/9", ["Rapid response"]) == {"ward"}
    assert full.model == released.site / vendor / "model"


def test_its_model_folders_load_and_score(released, cli, tmp_path):
    folder = released.site / "model"
    stored = json.loads((folder / "manifest.json").read_text())
    assert Model.load(folder).manifest.content_hash == stored["content_hash"]
    assert MortalityModel.load(released.code / "engine/shipped/mortality").manifest.format == 1

    (tmp_path / "p.psv").write_text("HR|Resp|Temp|Age\n120|28|39|60\n")
    assert cli("score", tmp_path / "p.psv", "--model", folder, "-o", tmp_path / "s.csv").code == 0
    assert float((tmp_path / "s.csv").read_text().splitlines()[1].split(",")[2]) > 0


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_its_trail_verifies_and_replays_before_and_after_the_service_goes_on(
    released, kind, cli, hospital
):
    folder, url = released.site / kind, released.databases[kind]
    end = json.loads((folder / "end.json").read_text())
    keys = ("--key-file", folder / "audit.key", "--key-file", folder / "new.key")

    def audit(*arguments):
        ran = cli("audit", *arguments, "--database", url, *keys)
        assert ran.code == 0, ran
        return ran.out

    def check():
        assert "matched: 1," in audit("verify", "--checkpoints", folder / "checkpoints.txt")
        assert " 0 different" in audit("replay")

    check()
    Database.open(url).close()
    check()
    with examining(url) as db:
        kept = [record for record in records.read(db) if record.kind != STUB]
    assert [record.event.body() for record in kept] == [record.body for record in kept]
    assert end["card"]["summary"] in audit("card", end["card"]["uuid"])
    assert "death in hospital" in audit("timeline", "MRN-long")
    assert end["card"]["uuid"] in audit("export", "--format", "ndjson")
    audit("report", "--output", folder / "report.html")

    h = hospital(
        *(*ward(), patient("long", hours=44, labs={"bun": 40}), shocked("snoozed")),
        now=datetime.fromisoformat(end["at"]),
        database=url,
        audit={"key_file": folder / "new.key", "old_key_files": [folder / "audit.key"]},
        **SETTINGS,
    ).run(5)
    assert "long" in [json.loads(page.content)["patient"] for page in h.pages]
    assert h.cards("snoozed") == []
    assert h.audit("hook")[-1]["rule"] == "snoozed"
    check()
