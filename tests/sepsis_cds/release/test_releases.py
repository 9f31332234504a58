"""What a site stored with each release opens, verifies and replays today, and its work goes on."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sepsis_cds.config.settings import load_settings
from sepsis_cds.store import Database
from sepsis_cds.store.audit_records import STUB
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail import records
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel
from tests.hl7v2 import FEED
from tests.sepsis_cds.audit.scenes import SETTINGS, shocked, ward
from tests.sepsis_cds.harness import patient, well
from tests.support import missing, program

HERE = Path(__file__).parent
ESCALATING = SETTINGS | {"paging": {"escalation": {"url": "https://pager.example/rapid-response"}}}
each_database = pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
each_release = pytest.mark.parametrize("release", ["first", "second"])

ADDED_SINCE = {
    "snapshot": {"organs", "question"},
    "bundle": {"__all__": {"at_once", "given_ml", "target_ml"}},
}
"""The fields of an episode that the second release did not have."""


class Released:
    """A site that the release's own code has filled, on each database."""

    def __init__(self, commit, script, folder, postgres):
        self.code, self.site = folder / "code", folder / "site"
        self.databases = {
            "sqlite": f"sqlite:///{folder / 'site.db'}",
            "postgresql": postgres.new_database(),
        }
        self.code.mkdir()
        archive = [program("git"), "archive", commit]
        packed = subprocess.run(archive, cwd=HERE.parents[2], capture_output=True)
        if packed.returncode:
            missing(f"needs commit {commit}: fetch the whole history")
        subprocess.run(["tar", "x"], input=packed.stdout, cwd=self.code, check=True)
        command = [sys.executable, HERE / script, self.site, *self.databases.values()]
        packages = os.pathsep.join(map(str, (self.code, self.code / "engine")))
        environment = os.environ | {"PYTHONPATH": packages, "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(command, cwd=self.code, env=environment, check=True)


class Trail:
    """One of a release's databases, examined through today's commands."""

    def __init__(self, released, kind, cli):
        self.folder, self.url, self._cli = released.site / kind, released.databases[kind], cli
        self.end = json.loads((self.folder / "end.json").read_text())
        self.now = datetime.fromisoformat(self.end["at"])
        self.keys = [key for name in ("new", "audit") for key in self.folder.glob(f"{name}.key")]

    def audit(self, *arguments):
        keys = (part for key in self.keys for part in ("--key-file", key))
        ran = self._cli("audit", *arguments, "--database", self.url, *keys)
        assert ran.code == 0, ran
        return ran.out

    def check(self):
        checkpoints = self.folder / "checkpoints.txt"
        assert "matched: 1," in self.audit("verify", "--checkpoints", checkpoints)
        assert " 0 different" in self.audit("replay")

    def migrate_and_check(self):
        self.check()
        Database.open(self.url).close()
        self.check()
        with examining(self.url) as db:
            kept = [record for record in records.read(db) if record.kind != STUB]
        assert [record.event.body() for record in kept] == [record.body for record in kept]
        card = self.end["card"]
        assert card["summary"] in self.audit("card", card["uuid"])
        assert card["uuid"] in self.audit("export", "--format", "ndjson")
        self.audit("report", "--output", self.folder / "report.html")

    def go_on(self, hospital, *patients, **settings):
        audit = {"key_file": self.keys[0], "old_key_files": self.keys[1:]}
        where = {"now": self.now, "database": self.url, "audit": audit}
        h = hospital(*ward(), *patients, **where, **ESCALATING, **settings)
        h.ehr.merge("twin", "well")
        h.ehr.discharge("well")
        return h


@pytest.fixture(scope="module")
def first(tmp_path_factory, postgres):
    return Released("5269ebb", "first_release_site.py", tmp_path_factory.mktemp("first"), postgres)


@pytest.fixture(scope="module")
def second(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("second")
    return Released("7fbf18a", "second_release_site.py", folder, postgres)


def paged(h, path):
    sent = (json.loads(page.content) for page in h.pages if page.url.path == path)
    return sorted(page["patient"] for page in sent)


@each_release
@pytest.mark.parametrize("vendor", ["epic", "oracle", "generic"])
def test_its_settings_load_with_their_values(request, release, vendor):
    site = request.getfixturevalue(release).site
    assert load_settings(site / vendor / "sepsis-cds.toml").ehr.vendor == vendor
    full = load_settings(site / vendor / "full.toml")
    assert (full.mode, full.mode_of("medical icu", datetime.now(UTC))) == ("silent", "live")
    assert full.app.roles_of("Practitioner/9", ["Rapid response"]) == {"ward"}
    assert full.model == site / vendor / "model"


@each_release
def test_its_model_folders_load_and_score(request, release, cli, tmp_path):
    released = request.getfixturevalue(release)
    folder = released.site / "model"
    stored = json.loads((folder / "manifest.json").read_text())
    assert Model.load(folder).manifest.content_hash == stored["content_hash"]
    (mortality,) = released.code.glob("engine/**/shipped/mortality")
    format_stored = json.loads((mortality / "manifest.json").read_text())["format"]
    assert MortalityModel.load(mortality).manifest.format == format_stored

    (tmp_path / "p.psv").write_text("HR|Resp|Temp|Age\n120|28|39|60\n")
    assert cli("score", tmp_path / "p.psv", "--model", folder, "-o", tmp_path / "s.csv").code == 0
    assert float((tmp_path / "s.csv").read_text().splitlines()[1].split(",")[2]) > 0


@each_database
def test_the_first_releases_trail_verifies_and_its_pages_and_snoozes_go_on(
    first, kind, cli, hospital
):
    trail = Trail(first, kind, cli)
    trail.migrate_and_check()
    assert "death in hospital" in trail.audit("timeline", "MRN-long")

    h = trail.go_on(hospital, patient("long", hours=44, labs={"bun": 40}), shocked("snoozed"))
    assert "long" in paged(h.run(5), "/in")
    assert h.cards("snoozed") == []
    assert h.audit("hook")[-1]["rule"] == "snoozed"
    escalated = paged(h.run(15), "/rapid-response")
    assert ("long" in escalated, "snoozed" in escalated) == (True, False)
    trail.check()


@each_database
def test_the_second_releases_trail_verifies_and_its_episodes_pages_and_inbox_go_on(
    second, kind, cli, hospital
):
    trail = Trail(second, kind, cli)
    trail.migrate_and_check()

    answered = map(shocked, ("acknowledged", "confirmed", "snoozed", "reassessed"))
    others = map(well, ("escalated", "unanswered", "unsent", "moved", "inboxed"))
    h = trail.go_on(hospital, *answered, *others, feed=FEED | {"units": {"4W": "4 West"}})
    for name, stored in trail.end["episodes"].items():
        episode = h.state(name).episode.model_dump(mode="json", exclude=ADDED_SINCE)
        assert episode == {field: stored[field] for field in episode}
    assert sorted(set(h.inbox())) == ["not_hl7", "unmatched", "used", "waiting"]

    # The release had opened an episode for "shocked" without paging it.
    assert paged(h.run(5), "/in") == ["inboxed", "shocked", "unsent"]
    assert trail.end["unsent"] in [page.headers["Idempotency-Key"] for page in h.pages]
    assert (h.state("moved").unit, h.cards("snoozed"), h.cards("reassessed")) == ("4 West", [], [])
    assert paged(h.run(20), "/rapid-response") == ["inboxed", "shocked", "unanswered", "unsent"]
    done = [each.part for each in h.state("confirmed").episode.bundle if each.done]
    assert done == ["antibiotics"]
    trail.check()
