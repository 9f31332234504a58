"""One demo and one browser serve all of these. Any console error fails a test."""

import re
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from cds_hooks.wording import percent
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.store import patients, schema
from sepsis_engine.orders import ORDERS
from tests.sepsis_cds.dashboard.browsers import running_demo, serious_findings
from tests.sepsis_cds.harness import LONG_AGO
from tests.simulation import ARRIVAL, SEPTIC, SHOCK, TREATED
from tests.support import program

pytestmark = pytest.mark.slow

expect.set_options(timeout=30_000)

NO_STORAGE = """
for (const name of ["sessionStorage", "localStorage"])
  Object.defineProperty(window, name, {get() { throw new DOMException("", "SecurityError"); }});
"""


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def demo(browser):
    with running_demo(partial(synthetic_ward, size=7, future_hours=0)) as running:
        yield running


@pytest.fixture
def errors():
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, demo, errors):
    size, url = {"width": 1366, "height": 768}, demo.service.settings.public_url
    with browser.new_context(viewport=size, base_url=url, reduced_motion="reduce") as context:
        context.on("console", lambda said: said.type == "error" and errors.append(said.text))
        context.on("weberror", lambda error: errors.append(str(error.error)))
        yield context.new_page()


def excuse(errors, expected):
    """Chromium itself reports each request that fails."""
    errors[:] = [error for error in errors if expected not in error]


def chart_of(demo, patient_id):
    return demo.service.settings.app.links["Mock chart"] + patient_id


def latest(demo, patient_id):
    with demo.service.database.reading() as db:
        return patients.find(db, patient_id).scores.latest


def name_of(demo, patient_id):
    return demo.ehr.records[patient_id].patient.name


def width(scope, row):
    return float(scope.locator(f"#{row} .range").get_attribute("width").rstrip("%"))


def test_the_demos_address_opens_on_the_ward_list_which_filters_and_reloads(page):
    page.goto("/")
    rows = page.locator(".ward tbody tr")
    expect(rows).to_have_count(7)
    expect(page).to_have_url("/app/ward")
    assert serious_findings(page) == []
    page.get_by_label("Unit").select_option("Emergency")
    expect(rows).to_have_count(2)
    secret = page.evaluate("history.state.secret")
    page.reload()
    expect(rows).to_have_count(2)
    assert page.evaluate("history.state.secret") == secret
    page.go_back()
    expect(rows).to_have_count(7)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("You have signed out")


def test_ticking_orders_redraws_the_band_and_outlasts_a_refresh(page, demo):
    page.goto(f"/app/patients/{latest(demo, SEPTIC).inputs.patient}")
    expect(page.get_by_role("heading", level=1)).to_have_text(name_of(demo, SEPTIC))
    estimate = demo.service.runner.scorer.recall(latest(demo, SEPTIC)).assessment.estimate
    widths, ticked = [width(page, "range-now")], set()
    for key in ("bmp", "cbc"):
        with page.expect_response(re.compile("what-if")):
            page.get_by_label(ORDERS[key].label).check()
        ticked.update(ORDERS[key].yields)
        left = " to ".join(map(percent, estimate.band_after(ticked)))
        expect(page.locator("#range-left")).to_contain_text(left)
        expect(page.locator("#range-left .left")).not_to_have_attribute("width", f"{widths[-1]}%")
        widths.append(width(page, "range-left"))
    assert widths[0] > widths[1] > widths[2]
    page.wait_for_event("requestfinished", lambda request: "x-refresh" in request.headers)
    assert serious_findings(page) == []
    expect(page.locator("#range-left")).to_contain_text(left)
    expect(page.locator("#order-cbc")).to_be_focused()
    expect(page.locator("[name=order]:checked")).to_have_count(2)
    expect(page.locator("#problems")).to_contain_text("Bowel resection")


def test_in_the_mock_chart_accepted_tests_come_back_and_the_page_shows_both_ranges(page, demo):
    page.goto(chart_of(demo, ""))
    app, card = page.frame_locator("iframe"), page.locator(".cds")
    expect(app.get_by_role("heading", level=1)).to_have_text(name_of(demo, ARRIVAL))
    page.get_by_role("button", name="Blood cultures").click()
    expect(card).to_contain_text("order-select")
    assert serious_findings(page) == []
    offered = card.locator(".suggestions button")
    for suggestion in offered.all():
        suggestion.click()
        expect(suggestion).to_have_text("Drafted")
    accepted, before = offered.count(), latest(demo, ARRIVAL).result
    page.get_by_role("button", name=f"Sign {accepted + 1} orders").click()
    expect(page.locator("#results .tag")).to_have_text(["Resulted"] * accepted)
    expect(card.or_(page.locator("#cards > p"))).to_contain_text("patient-view")
    after = latest(demo, ARRIVAL).result
    assert after != before
    expect(app.locator("#range-now")).to_contain_text(f"to {percent(after.high)}")
    expect(app.locator("#range-earlier")).to_contain_text(f"to {percent(before.high)}")
    expect(app.locator("#cards").get_by_text("Accepted")).to_have_count(accepted)


def test_an_override_in_the_chart_is_undone_in_the_app(page, demo):
    page.goto(chart_of(demo, SHOCK))
    page.get_by_role("button", name="Will reassess").click()
    snooze = page.frame_locator("iframe").locator("#snooze")
    expect(snooze).to_contain_text("By Dr Rowan")
    assert serious_findings(page.frame("app")) == []
    snooze.get_by_role("button").click()
    expect(snooze).to_have_count(0)


@pytest.mark.parametrize("storage", ["", NO_STORAGE], ids=["with storage", "storage denied"])
def test_two_frames_side_by_side_each_keep_their_own_patient(page, demo, storage):
    page.add_init_script(storage)
    page.goto(chart_of(demo, SHOCK))
    page.evaluate(
        "(src) => document.body.append(Object.assign(document.createElement('iframe'), {src}))",
        f"{TREATED}/launch",
    )
    names = [name_of(demo, patient_id) for patient_id in (SHOCK, TREATED)]
    headings = [page.locator("iframe").nth(n).content_frame.locator("h1") for n in (0, 1)]
    for heading, name in zip(headings, names, strict=True):
        expect(heading).to_have_text(name)
    # The first frame must still know its own launch after the second has had one.
    with page.frames[1].expect_navigation():
        page.frames[1].evaluate("location.reload()")
    expect(headings[0]).to_have_text(names[0])
    assert page.frames[1].evaluate("name") == "app"
    assert page.context.cookies() == []


def test_a_launch_is_refused_another_patients_page(page, demo, errors):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(chart_of(demo, f"{TREATED}/launch"))
    expect(page.get_by_role("heading", level=1)).to_have_text(name_of(demo, TREATED))
    other = f"/app/patients/{latest(demo, SHOCK).inputs.patient}"
    page.evaluate("(url) => history.replaceState(history.state, '', url)", other)
    page.reload()
    expect(page.locator("main")).to_contain_text("shows that patient only")
    assert name_of(demo, SHOCK) not in page.content()
    assert page.evaluate("history.state.secret") not in "".join(asked)
    excuse(errors, "status of 403")


def test_each_page_is_refused_without_its_role(page, demo, errors, monkeypatch):
    monkeypatch.setattr(demo.ehr.sign_in, "claims", {"fhirUser": "Practitioner/new"})
    for path, role in [("patients/1", "ward"), *((r, r) for r in ("ward", "operations", "audit"))]:
        page.goto(f"/app/{path}")
        expect(page.locator("main")).to_contain_text(f"It needs the {role} role")
    assert serious_findings(page) == []
    excuse(errors, "status of 403")


def test_the_list_says_when_it_has_lost_the_server_and_clears_when_its_session_ends(page, errors):
    page.clock.install()
    page.goto("/app/ward")
    expect(page.locator(".ward")).to_be_visible()
    for offline in (True, False, True):
        page.context.set_offline(offline)
        page.clock.fast_forward(3000)
        expect(page.locator("#lost")).to_be_visible(visible=offline)
    page.clock.fast_forward("13:00:00")
    expect(page.locator("#page")).to_contain_text("Your session has ended")
    assert "synthetic" not in page.content()
    excuse(errors, "ERR_INTERNET_DISCONNECTED")


def test_operations_and_audit_lead_down_to_one_recommendation_and_its_export(page, demo):
    page.request.get(chart_of(demo, SHOCK))
    page.goto("/app/operations")
    expect(page.locator("#coverage")).to_be_visible()
    findings = serious_findings(page)
    page.get_by_role("link", name="Audit").click()
    page.get_by_label("MRN").fill("SYN00001")
    findings += serious_findings(page)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/audit/patients/\d+$"))
    page.get_by_label("Show").select_option("decisions")
    expect(page.locator(".timeline")).not_to_contain_text("Values taken")
    findings += serious_findings(page)
    page.get_by_role("link", name="Open the recommendation").first.click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").last.click()
    assert "SYN00001" in Path(download.value.path()).read_text("utf-8")
    expect(page.locator(".exact")).to_contain_text("Synthetic patient")
    assert findings + serious_findings(page) == []


def test_the_status_filter_outlasts_a_change_of_unit(page):
    page.goto("/app/ward?level=unmonitored")
    page.get_by_label("Unit").select_option("Emergency")
    expect(page).to_have_url(re.compile("level=unmonitored&unit=Emergency"))
    expect(page.locator(".ward tbody tr")).to_have_count(1)


def test_a_launch_that_has_expired_offers_no_way_to_other_patients(page, demo):
    page.clock.install()
    page.goto(chart_of(demo, TREATED))
    app = page.frame_locator("iframe")
    expect(app.locator("h1")).to_have_text(name_of(demo, TREATED))
    page.clock.fast_forward("13:00:00")
    expect(app.locator("main")).to_contain_text("Open this page again from the patient's chart")
    expect(app.get_by_role("link", name="Sign in")).to_have_count(0)


def test_an_older_card_in_another_tab_is_still_answered(page, demo):
    page.goto(chart_of(demo, TREATED))
    page.route(
        "**/chart/synthetic-*",
        lambda r: r.fallback() if "check" not in r.request.post_data else None,
    )
    page.request.get(chart_of(demo, TREATED))
    page.get_by_role("button", name="Already treating").dblclick()
    history = page.frame_locator("iframe").locator("#history")
    expect(history.get_by_text("snoozed cards and pages")).to_have_count(1)


@pytest.fixture
def own_demo():
    """One patient in shock, whose warning escalates at once."""
    with running_demo(
        partial(synthetic_ward, size=1, future_hours=0), escalate_minutes=0.001
    ) as running:
        yield running


def catch_up(demo):
    """Has the chart and the bundle read now, and not when they next fall due."""
    with demo.service.database.writing() as db:
        db.execute(schema.work.update().values(due=LONG_AGO))
    run_once(demo.service.jobs)


def test_a_nurse_and_a_doctor_take_an_episode_from_its_page_to_a_complete_bundle(own_demo, page):
    page.goto(chart_of(own_demo, f"{SHOCK}?user=nurse"))
    app = page.frame_locator("iframe")
    expect(app.locator("#episode")).to_contain_text("Nobody has answered")
    page.locator("#pager").get_by_role("button").last.click()
    expect(page.locator(".cds")).to_contain_text("Acknowledged by Nurse Linden")

    page.get_by_label("Signed in as").select_option("doctor")
    expect(app.locator("#top")).to_contain_text("Dr Rowan")
    with page.expect_response(re.compile("/answer")):
        app.get_by_role("button", name="Suspected sepsis").click()
    catch_up(own_demo)
    for order in ("Lactate", "Blood cultures", "Cefepime", "Lactated Ringer's"):
        page.locator(".choices").get_by_role("button", name=order, exact=order == "Lactate").click()
    expect(app.locator("#bundle-antibiotics")).to_contain_text("Due at once")
    page.get_by_role("button", name="Sign 4 orders").click()
    expect(page.locator("#results .tag")).to_have_text("Resulted")

    page.get_by_label("Signed in as").select_option("nurse")
    for task in ("Blood cultures", "Cefepime", "Lactated"):
        page.get_by_role("button", name=f"Done: {task}").click()
    expect(page.locator("#tasks")).to_contain_text("Nothing is waiting")
    catch_up(own_demo)
    expect(app.locator("#bundle li span")).to_have_text(
        [re.compile(r"^Done (\w+ \d+ )?\d\d:\d\d(, \d.*)?$")] * 5
    )
    assert serious_findings(page) + serious_findings(page.frame("app")) == []
    page.goto(f"{own_demo.service.settings.app_url}/ward")
    expect(page.locator(".next")).to_have_text("Bundle complete")


def test_an_emergency_arrival_goes_from_triage_to_a_confirmed_bundle(page):
    def at_triage(now):
        return [p for p in synthetic_ward(now, future_hours=0) if "old and feverish" in p.story]

    with running_demo(at_triage) as demo:
        page.goto(chart_of(demo, demo.ward[0].id))
        app = page.frame_locator("iframe")
        expect(page.locator(".cds")).to_contain_text("that this visit is for sepsis")
        expect(app.locator("#risk-heading")).to_have_text("Risk that this visit is for sepsis")
        with page.expect_response(re.compile("/answer")):
            app.get_by_role("button", name="Suspected sepsis").click()
        catch_up(demo)
        for order in ("Lactate", "Blood cultures", "Cefepime"):
            choice = {"name": order, "exact": order == "Lactate"}
            page.locator(".choices").get_by_role("button", **choice).click()
        page.get_by_role("button", name="Sign 3 orders").click()
        expect(page.locator("#results .tag")).to_have_text("Resulted")
        page.get_by_label("Signed in as").select_option("nurse")
        for task in ("Blood cultures", "Cefepime"):
            page.get_by_role("button", name=f"Done: {task}").click()
        expect(page.locator("#tasks")).to_contain_text("Nothing is waiting")
        catch_up(demo)
        for part in ("lactate", "blood_cultures", "antibiotics"):
            expect(app.locator(f"#bundle-{part}")).to_contain_text("Done")
        page.goto("about:blank")


def test_an_unanswered_warning_reaches_the_second_pager_and_is_then_dismissed(own_demo, page):
    page.goto(chart_of(own_demo, SHOCK))
    app = page.frame_locator("iframe")
    for _ in range(2):
        run_once(own_demo.service.jobs)
    expect(page.locator("#pager").get_by_text("Rapid response")).to_have_count(1)
    expect(app.locator("#episode")).to_contain_text("It was escalated")
    assert serious_findings(page.frame("app")) == []
    app.get_by_label("Reason for dismissing").select_option("comfort_care")
    app.get_by_role("button", name="Dismiss").click()
    expect(app.locator("#episode")).to_contain_text("Dismissed: comfort care, by Dr Rowan")


def test_a_double_click_gives_one_answer_and_a_lost_answer_says_so(own_demo, page, errors):
    key = latest(own_demo, SHOCK).inputs.patient
    page.goto(f"{own_demo.service.settings.app_url}/patients/{key}")
    page.get_by_label("Reason for dismissing").select_option("not_sepsis")
    page.route("**/answer", lambda route: route.abort())
    page.get_by_role("button", name="Dismiss").click()
    page.wait_for_event("requestfinished", lambda request: "x-refresh" in request.headers)
    expect(page.locator("#unsent")).to_contain_text("Your answer may not have been recorded")
    page.unroute("**/answer")
    excuse(errors, "ERR_FAILED")

    page.get_by_role("button", name="Dismiss").click()
    # This clicks in the same task as the redraw, as the quickest double click could.
    page.evaluate(
        """() => new Promise((done) => {
          const click = () => document.getElementById("snooze") && done(confirm.click());
          const confirm = document.getElementById("confirm");
          new MutationObserver(click).observe(document.body, { childList: true, subtree: true });
          click();
        })"""
    )
    expect(page.locator("#episode")).to_be_focused()
    expect(page.locator("#confirm")).to_be_enabled()
    expect(page.locator("#episode")).to_contain_text("Dismissed: not sepsis")
    expect(page.locator("#unsent")).to_be_hidden()


def test_the_ward_list_keeps_its_focus_place_and_filters(page):
    page.set_viewport_size({"width": 390, "height": 400})
    page.goto("/app/ward")
    page.get_by_label("Unit").focus()
    page.get_by_label("Unit").select_option("Medical ICU")
    expect(page.locator(".ward tbody tr")).to_have_count(3)
    expect(page.get_by_label("Unit")).to_be_focused()
    for go_back in (page.go_back, page.get_by_role("link", name="Ward", exact=True).click):
        last = page.locator(".ward th a").last
        last.scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        last.click()
        expect(page.locator("#risk")).to_be_visible()
        go_back()
        expect(last).to_be_focused()
        assert (page.evaluate("scrollY"), page.get_by_label("Unit").input_value()) == (
            place,
            "Medical ICU",
        )
        assert place > 0


def test_an_export_has_the_dates_as_typed_and_signing_in_again_returns_to_the_page(page, demo):
    page.clock.install()
    address = f"/app/audit/patients/{latest(demo, SHOCK).inputs.patient}?show=decisions"
    page.goto(address)
    page.get_by_label("To", exact=True).fill("2020-01-01")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert len(Path(download.value.path()).read_text("utf-8").splitlines()) == 1
    page.clock.fast_forward("13:00:00")
    page.get_by_role("link", name="Sign in").click()
    expect(page.locator(".timeline")).to_be_visible()
    expect(page).to_have_url(address)


def test_the_mock_chart_follows_an_answer_in_the_app_and_lists_medications(own_demo, page):
    page.goto(chart_of(own_demo, SHOCK))
    page.frame_locator("iframe").get_by_role("button", name="Acknowledge").click()
    expect(page.locator(".cds")).to_contain_text("Acknowledged by Dr Rowan")
    expect(page.locator("#pager button").first).to_have_text("Answered")
    page.locator(".choices").get_by_role("button", name="Cefepime").click()
    page.get_by_role("button", name="Sign 1 order").click()
    expect(page.locator("#medications")).to_contain_text("Cefepime 2 g IV For the nurse to give")


def test_going_back_in_the_mock_chart_names_the_patient_whose_orders_are_shown(page, demo):
    page.goto(chart_of(demo, SHOCK))
    with page.expect_navigation():
        page.get_by_label("Chart of").select_option(TREATED)
    page.go_back()
    expect(page.frame_locator("iframe").locator("h1")).to_have_text(name_of(demo, SHOCK))
    expect(page.get_by_label("Chart of")).to_have_value(SHOCK)
