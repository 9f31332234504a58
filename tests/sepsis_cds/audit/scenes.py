"""A hospital's eventful morning, and the means to meddle with its database."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sepsis_cds.audit.upkeep import LIVED
from sepsis_cds.audit.verify import verify
from sepsis_cds.config.secret_files import write_secret
from sepsis_cds.store import leases
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail.chain import read_keys
from sepsis_engine.manifest import GRAPH_FILE, Manifest, sealed
from tests.sepsis_cds.harness import patient, septic, well

SHOCKED = {"heart_rate": 130, "resp_rate": 30, "spo2": 92, "sys_bp": 62, "dias_bp": 30}
COMMENT = '=HYPERLINK("http://x.example"), é;\n\x1b[2J<b>'
SETTINGS = {"paging": True, "ehr": {"write_back": True, "zone": "America/Chicago"}}


def shocked(name="shocked", **rest):
    """Meets a red flag, so it gets a card whatever the model says."""
    return patient(name, SHOCKED, **rest)


def ward():
    return [shocked(), well(unit="<i>Ward</i> $5$"), septic("twin")]


def eventful_morning(h):
    """From 06:02 in Chicago. Returns the first card."""
    h.run()
    card, other = h.cards("shocked")[0], h.cards("shocked", user="Practitioner/b")[0]
    h.cards("well")
    h.call("nobody")
    h.client.post("/cds-services/patient-view", json={})
    h.respond(other, "accepted", acceptedSuggestions=[{"id": other["suggestions"][0]["uuid"]}])
    h.respond(card, overrideReason={"reason": {"code": "not_sepsis"}, "userComment": COMMENT})
    h.respond({"uuid": "no-such-card"})
    h.cards("shocked", hook="order-sign")
    lactate = h.ehr.add("shocked", "lactate", 3, h.skip(minutes=1).clock())
    h.ehr.add("shocked", "temperature", 99, h.clock())
    h.run(5).ehr.correct(lactate, 3.5)
    h.run(5).ehr.retract(h.ehr.truth("well")[0].source)
    h.ehr.faults.forbidden.add("well")
    h.run(5).ehr.faults.clear()
    h.run(5).ehr.merge("twin", "well")
    h.run(5).skip(hours=3).run()
    h.restart(mode="silent", change={"approver": "The committee", "reason": "A pause"})
    h.ehr.transfer("shocked", "Theatre")
    h.run(5).cards("shocked", user="Practitioner/c")
    h.ehr.discharge("well")
    h.run(5)
    return card


def other_model(model, folder):
    """The same graph, with other risks."""
    content = json.loads(model.files["manifest.json"])
    content["calibration"]["slope"] *= 0.8
    folder.mkdir()
    for name, file in sealed(Manifest.model_validate(content), model.files[GRAPH_FILE]).items():
        (folder / name).write_bytes(file)
    return folder


def rotate(h):
    audit, new = h.table["audit"], h.folder / "new.key"
    write_secret(new)
    h.restart(audit=audit | {"key_file": new, "old_key_files": [audit["key_file"]]})


def verified(h, checkpoints=()):
    audit = h.service.settings.audit
    with examining(h.table["database"]) as db:
        return verify(db, read_keys([audit.key_file, *audit.old_key_files]), checkpoints)


@dataclass(frozen=True)
class Copy:
    """A database file that no service has open."""

    file: Path
    key: Path
    card: dict

    @property
    def options(self):
        return ("--database", f"sqlite:///{self.file}", "--key-file", self.key)

    def copied_to(self, folder):
        return Copy(Path(shutil.copy(self.file, folder)), self.key, self.card)

    def run(self, script):
        with closing(sqlite3.connect(self.file)) as db:
            db.executescript(script)

    def one(self, query):
        with closing(sqlite3.connect(self.file)) as db:
            return db.execute(query).fetchone()[0]


def days_later(h, days):
    """As if the service had run all that time, so that retention believes the clock."""
    with h.skip(days=days).service.database.writing() as db:
        leases.claim(db, LIVED, h.clock(), h.clock())
        leases.finish(db, LIVED, h.clock())
    return h
