from dataclasses import replace

from sqlalchemy.exc import OperationalError

from tests.sepsis_cds.dashboard.visitors import Visitor, attribute
from tests.sepsis_cds.harness import START, WELL, patient, septic, well

CHILD = {"born": START.date().replace(year=2020)}


def pages_by_role(made):
    key, (card,) = made.state("child").key, made.cards("child")
    audit = ["", f"/patients/{key}", f"/patients/{key}/export.csv", f"/cards/{card['uuid']}"]
    return {
        "ward": ["/app/ward", f"/app/patients/{key}"],
        "operations": ["/app/operations"],
        "audit": [f"/app/audit{path}" for path in audit],
    }


def test_each_page_needs_its_own_role_and_each_refusal_is_audited(site):
    made = site(patient("child", **CHILD))
    pages, expected = pages_by_role(made), []
    for user in ("nobody", *pages):
        visitor = Visitor(made, user)
        for role, paths in pages.items():
            for path in paths:
                reply = visitor.get(path)
                assert reply.status_code == (200 if role == user else 403), (user, path)
                assert role == user or "child" not in reply.text
                expected.append((f"Practitioner/{user}", "shown" if role == user else "refused"))
    assert [(view["user"], view["outcome"]) for view in made.audit("view")] == expected


def test_without_a_session_a_page_is_an_empty_shell_under_a_strict_policy(site):
    made = site(patient("child", **CHILD), app={"frame_ancestors": ["https://frame.example"]})
    for path in (path for paths in pages_by_role(made).values() for path in paths):
        shell = made.client.get(path)
        assert "child" not in shell.text
        assert made.client.get(path, headers={"Authorization": "Bearer x"}).status_code == 401
    policy = shell.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert policy.endswith(" https://frame.example")
    assert "unsafe" not in policy
    assert shell.headers["Cache-Control"] == "no-store"
    assert shell.headers["Referrer-Policy"] == "no-referrer"
    assert made.client.post("/app/patients/1/answer").status_code == 401


def test_roles_come_by_group_or_to_all_staff_and_go_when_the_settings_change(site):
    made = site(app={"roles": {"ward": ["group:ICU"], "operations": ["*"]}})
    member, other = Visitor(made, "a", groups=["ICU"]), Visitor(made, "b", groups="ICU nurses")
    assert (member.home, other.home) == ("/app/ward", "/app/operations")
    made.restart(app=made.table["app"] | {"roles": {}})
    assert member.get("/app/ward").status_code == 403


def test_a_launch_is_confined_to_its_patient_whatever_roles_the_user_has(site):
    made = site(well(), septic())
    launched, other = Visitor(made, "ward", "well"), made.latest("septic").id
    theirs = launched.page_of("septic")
    for path in ("/app/ward", theirs, f"{theirs}/what-if?assessment={other}", "/app/patients/99"):
        assert launched.get(path).status_code == 403
    assert launched.answer("septic", "resume").status_code == 403
    assert launched.get(f"{launched.home}/what-if", assessment=other).status_code == 409


def test_a_launch_follows_its_patient_through_a_merge(site):
    made = site(well("old"), well("kept"))
    launched = Visitor(made, "nobody", "old")
    made.ehr.merge("old", "kept")
    made.run(10)
    assert "MRN-kept" in launched.read(launched.home)


def test_the_ward_role_does_not_reach_a_patient_who_has_left(site):
    made = site(well())
    made.ehr.discharge("well")
    nurse = Visitor(made.run(10))
    assert nurse.get(nurse.page_of("well")).status_code == 404


def test_a_silent_unit_shows_its_scores_only_for_validation(site):
    shocked = patient("b", WELL | {"sys_bp": 60, "dias_bp": 30})
    made = site(well("a"), shocked, mode="silent")
    made.cards("b")
    nurse, validator = Visitor(made), Visitor(made, "validation")
    rows = nurse.ward()
    assert list(rows) == ["a", "b"]
    assert all(row.startswith("Not shown") and "%" not in row for row in rows.values())
    assert nurse.ward(level="flag") == {}
    assert "trend" not in nurse.get("/app/ward").text
    path = nurse.page_of("b")
    for visitor in (nurse, Visitor(made, "nobody", "b")):
        page = visitor.read(path)
        assert ("Not shown" in page, "%" in page, "Sustained" in page) == (True, False, False)
        assert visitor.get(f"{path}/what-if", assessment=made.latest("b").id).status_code == 409
    assert validator.ward()["b"].startswith("Red flag")
    assert "Nobody (silent mode)" in validator.read(path)
    made.restart(mode="live")
    assert "No card has been shown" in nurse.read(path)


def test_a_refresh_is_audited_only_when_it_shows_something_new(site):
    made = site(well())
    nurse = Visitor(made)
    path = nurse.page_of("well")

    def refreshed():
        before = len(made.audit("view"))
        for _ in range(2):
            nurse.get("/app/ward", refresh=True)
            nurse.get(attribute("data-what-if", nurse.get(path, refresh=True).text))
        return [view.get("patients") or view["assessment"] for view in made.audit("view")[before:]]

    assert refreshed() == [[made.state("well").key], made.latest("well").id]
    assert refreshed() == []
    made.ehr.admit(well("new"))
    made.ehr.add("well", "lactate", 3, made.clock())
    made.run(5)
    keys, assessment = refreshed()
    assert (len(keys), assessment) == (2, made.latest("well").id)


def test_an_audit_page_is_recorded_even_if_the_request_claims_to_be_a_refresh(site):
    made = site(well())
    auditor = Visitor(made, "audit")
    for _ in range(2):
        auditor.get("/app/audit", refresh=True)
    assert [view["page"] for view in made.audit("view")].count("audit") >= 2


def test_nothing_is_shown_if_its_view_cannot_be_recorded(site, monkeypatch):
    made = site(well())
    nurse = Visitor(made)

    def fail(*_):
        raise OperationalError("", None, Exception())

    with monkeypatch.context() as patch:
        patch.setattr(made.service.chain, "append", fail)
        for path in ("/app/ward", nurse.page_of("well")):
            reply = nurse.get(path)
            assert (reply.status_code, "Name of well" in reply.text) == (503, False)


def test_the_ehrs_text_stays_text_on_every_page(site):
    text = '"><img src=x>[a](https://b.example)'
    odd = replace(patient("child", **CHILD), name=text, unit=text, bed=text, problems=(text,))
    made = site(odd, app={"roles": {role: ["*"] for role in ("ward", "operations", "audit")}})
    visitor = Visitor(made, name=text)
    for path in (path for paths in pages_by_role(made).values() for path in paths):
        if "export" not in path:
            page = visitor.get(path).text
            assert "&lt;img src=x&gt;" in page
            assert "<img src=x" not in page
