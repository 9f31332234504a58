"""Fills a folder with all that a site could store. The second release's own code runs this.

python second_release_site.py FOLDER DATABASE_URL...
"""

import json
import re
import sys
from pathlib import Path

import stamina

import sepsis_cds
from sepsis_cds.audit import checkpoints
from sepsis_cds.feed.receiving import receive
from sepsis_cds.onboarding.starter import NewSite, write_site
from sepsis_cds.store import inbox
from sepsis_engine.model import Model
from tests.hl7v2 import FEED, adt, labs
from tests.sepsis_cds.audit.scenes import SETTINGS, eventful_morning, other_model, shocked, ward
from tests.sepsis_cds.harness import Harness, well

ANSWERS = {
    "acknowledged": "acknowledged",
    "confirmed": "suspected_sepsis",
    "snoozed": "comfort_care",
    "reassessed": "will_reassess",
}
LATE = ("escalated", "unanswered", "unsent", "moved", "inboxed")


def write_settings(folder):
    """What `init` writes for each vendor, and a copy with every optional setting switched on."""
    for vendor in ("epic", "oracle", "generic"):
        config = folder / vendor / "sepsis-cds.toml"
        write_site(config, NewSite(vendor, "America/Chicago"), "ES384")
        optional = re.compile(r"^# (\[[^ ]+( ICU\")?\]$|\w+ = [^ ])", re.MULTILINE)
        config.with_name("full.toml").write_text(optional.sub(r"\1", config.read_text()))


def write_trail(folder, database):
    """It ends with an episode in each state, a page unsent, and messages in the inbox."""
    folder.mkdir()
    everyone = [*ward(), *map(shocked, ANSWERS), *map(well, LATE)]
    settings = SETTINGS | {
        "paging": {"escalation": {"url": "https://pager.example/rapid-response"}},
        "feed": FEED | {"units": {"4W": "4 West"}},
    }
    h = Harness(folder, everyone, database=database, **settings)
    card = eventful_morning(h.run().skip(minutes=1))
    h.restart(mode="live")
    h.ehr.give("confirmed", "cefepime 2 g IV")
    h.run(5)
    for name, answer in ANSWERS.items():
        h.respond(h.cards(name)[0], reason=answer)

    def worsen(name):
        h.send(labs(f"MRN-{name}", h.clock(), {"lactate": 6}))

    worsen("escalated")
    h.run(20).send(
        adt("A02", "MRN-moved", h.clock(), "4W^3", h.state("moved").encounter.numbers[0])
    )
    worsen("unanswered")
    h.pager_status = 500
    worsen("unsent")
    h.send(labs("MRN-stranger", h.clock(), {"lactate": 6}), b"not a message")
    with h.service.database.writing() as db:
        waiting = labs("MRN-inboxed", h.clock(), {"lactate": 6})
        inbox.add(db, receive(waiting, True, h.service.settings.feed, h.clock()).arrivals)
        checkpoints.append(folder / "checkpoints.txt", checkpoints.take(db, h.clock()))
    episodes = {name: h.state(name).episode for name in (*ANSWERS, *LATE)}
    end = {
        "at": h.clock().isoformat(),
        "card": card,
        "episodes": {name: e.model_dump(mode="json") for name, e in episodes.items() if e},
        "unsent": h.pages[-1].headers["Idempotency-Key"],
    }
    h.close()
    (folder / "end.json").write_text(json.dumps(end))


if __name__ == "__main__":
    assert Path(sepsis_cds.__file__).is_relative_to(Path.cwd())
    site, *databases = sys.argv[1:]
    write_settings(Path(site))
    other_model(Model.load(), Path(site) / "model")
    with stamina.set_testing(True, attempts=10, cap=True):
        for url in databases:
            write_trail(Path(site) / url.partition(":")[0], url)
