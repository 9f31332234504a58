"""Fills a folder with all that a site could store. The first release's own code runs this.

python first_release_site.py FOLDER DATABASE_URL...
"""

import json
import re
import sys
from pathlib import Path

import stamina
from engine.model import Model
from sepsis_cds.secret_files import write_secret

import sepsis_cds
from sepsis_cds.audit import access, checkpoints, retention
from sepsis_cds.onboarding.starter import Site, write_site
from tests.sepsis_cds.audit.scenes import SETTINGS, eventful_morning, other_model, shocked, ward
from tests.sepsis_cds.dashboard.visitors import ROLES, Visitor
from tests.sepsis_cds.harness import EHR_URL, START, URL, Harness, patient


def write_settings(folder):
    """What `init` writes for each vendor, and a copy with every optional setting switched on."""
    for vendor in ("epic", "oracle", "generic"):
        config = folder / vendor / "sepsis-cds.toml"
        write_site(config, Site(vendor, "America/Chicago"), "ES384")
        optional = re.compile(r"^# (\[[^ ]+( ICU\")?\]$|\w+ = [^ ])", re.MULTILINE)
        config.with_name("full.toml").write_text(optional.sub(r"\1", config.read_text()))


def write_trail(folder, database, model):
    """A trail with every kind of record, which ends with a snooze running and a page unsent."""
    folder.mkdir()
    long_stay = patient("long", hours=44, labs={"bun": 40})
    mortality = {"mortality": {"units": ["ICU"]}, "polling": {"history_hours": 2}}
    h = Harness(folder, [*ward(), long_stay, shocked("snoozed")], database=database, **SETTINGS)
    h.restart(**mortality)
    card = eventful_morning(h.run().skip(minutes=1))

    write_secret(folder / "new.key")
    keys = {"key_file": folder / "new.key", "old_key_files": [folder / "audit.key"]}
    app = h.ehr.register_app(EHR_URL, URL) | {"roles": ROLES}
    h.pager_status = 500
    h.restart(mode="live", model=model, audit=keys, app=app)
    h.ehr.add("long", "lactate", 6, h.clock())
    h.run(35)
    h.respond(h.cards("snoozed")[0], reason="comfort_care")
    nurse = Visitor(h, "ward")
    nurse.read("/app/ward")
    nurse.read(nurse.page_of("long"))
    Visitor(h, "audit").read(f"/app/audit/patients/{h.state('shocked').key}/export.csv")

    service, both = h.service, access.read_keys([folder / "audit.key", folder / "new.key"])
    retention.prune(service.database, service.chain, both, START.replace(minute=3), h.clock())
    access.record_view(database, both, h.clock(), {"page": "audit", "command": "card"}, None)
    with service.database.reading() as db:
        checkpoints.append(folder / "checkpoints.txt", checkpoints.take(db, h.clock()))
    h.close()
    (folder / "end.json").write_text(json.dumps({"at": h.clock().isoformat(), "card": card}))


if __name__ == "__main__":
    assert Path(sepsis_cds.__file__).is_relative_to(Path.cwd())
    site, *databases = sys.argv[1:]
    write_settings(Path(site))
    model = other_model(Model.load(), Path(site) / "model")
    with stamina.set_testing(True, attempts=10, cap=True):
        for url in databases:
            write_trail(Path(site) / url.partition(":")[0], url, model)
