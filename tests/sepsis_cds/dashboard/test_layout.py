"""Every page, filled with real stays, at the widths of a phone, a tablet and two monitors."""

import tarfile
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import sync_playwright

from cds_hooks.config import Answer
from sepsis_cds.dashboard.audit_pages import _token
from sepsis_cds.demo.ehr.sign_in import USER
from sepsis_cds.demo.replay import replayed_ward
from sepsis_cds.demo.ward import EMERGENCY, ICU, WARD
from sepsis_cds.files import load_stays
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.state.events import AnswerGiven
from sepsis_cds.store import cards, patients
from sepsis_engine import utc_now
from tests.sepsis_cds.dashboard.browsers import running_demo
from tests.support import program, shared

pytestmark = pytest.mark.slow

WIDTHS, STAYS = (390, 768, 1024, 1280), 50
FAULTS = Path(__file__).with_name("layout.js").read_text()
ANSWERS = (*[Answer.SUSPECTED_SEPSIS] * 3, Answer.NOT_SEPSIS, Answer.ACKNOWLEDGED)
NAMES = ("Wolfeschlegelstein, Maximiliane", "Li Na", "Venkatanarasimharaju Krishnamurthy")


def real_stays(folder):
    """The longest stays fill the 30-day chart, and the septic ones bring the warnings."""
    with tarfile.open(shared("data/physionet2019/valid.tar.xz")) as archive:
        files = (member for member in archive if member.isfile())
        archive.extractall(folder, islice(files, 600), filter="data")
    stays = sorted(load_stays([folder]), key=lambda stay: -stay.hours)
    septic = [stay for stay in stays[2:] if stay.sepsis.onset_hour][-24:]
    others = [stay for stay in stays[2:] if stay.sepsis.onset_hour is None][::20]
    return [*stays[:2], *septic, *others][:STAYS]


def real_ward(stays, now):
    places = zip(replayed_ward(stays, now), cycle((ICU, WARD, ICU, EMERGENCY)), cycle(NAMES))
    return [replace(patient, unit=unit, name=name) for patient, unit, name in places]


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Gives the demo, and a function that opens a page and lists its faults at every width."""
    chromium = program("chromium")
    ward = partial(real_ward, real_stays(tmp_path_factory.mktemp("stays")))
    with running_demo(ward) as demo, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            base_url=demo.service.settings.app_url + "/", reduced_motion="reduce"
        )
        page.goto("ward")
        page.wait_for_selector(".ward")

        def faults(path, markup=""):
            page.evaluate(
                "(path) => { history.pushState(history.state, '', path);"
                " dispatchEvent(new PopStateEvent('popstate')); }",
                f"/app/{path}",
            )
            page.wait_for_selector("main[data-title]:not([data-retry]) h1")
            assert page.locator(".message").count() == 0, path
            page.evaluate("(html) => main.insertAdjacentHTML('beforeend', html)", markup)
            found = []
            for width in WIDTHS:
                page.set_viewport_size({"width": width, "height": 800})
                found += (f"{path} at {width}: {fault}" for fault in page.evaluate(FAULTS))
            return found

        yield demo, faults


def test_no_page_of_fifty_real_stays_has_overflow_or_overlapping_text(walk):
    demo, faults = walk
    with demo.service.database.reading() as db:
        everyone = patients.tracked(db)
    chart, warned = (
        demo.service.settings.app.links["Mock chart"],
        [p for p in everyone if p.episode],
    )
    assert (len(everyone), len(warned) > 8) == (STAYS, True)
    with httpx.Client(base_url=chart, trust_env=False, timeout=60) as http:
        for patient, answer in zip(warned, ANSWERS, strict=False):
            http.get(patient.id).raise_for_status()
            given = AnswerGiven(
                answer,
                USER,
                "app",
                utc_now(),
                patient.scores.latest.id,
                patient.snapshot,
                utc_now(),
            )
            demo.service.runner.commit(patient.key, given)
    run_once(demo.service.jobs)
    with demo.service.database.reading() as db:
        paths = [f"audit/cards/{card.uuid}" for card in cards.latest(db)]
    paths += ["ward", "operations", "audit", f"audit/people/{_token(USER)}"]
    for patient in everyone:
        paths.append(f"patients/{patient.key}?hours=720&order=bmp&order=lactate")
        paths.append(f"audit/patients/{patient.key}")
    assert [fault for path in paths for fault in faults(path)] == []


@pytest.mark.parametrize(
    ("markup", "fault"),
    [
        ('<p class="card">8 h ago<b>About</b></p>', "runs into"),
        ('<p class="card"><b class="tight">' + "wide " * 90 + "</b></p>", "scrolls sideways"),
        ('<svg><text y="20">Jan 1</text><text x="9" y="20">Jan 2</text></svg>', "overlaps"),
    ],
)
def test_the_walk_would_notice(walk, markup, fault):
    _, faults = walk
    assert any(fault in each for each in faults("audit", markup))
