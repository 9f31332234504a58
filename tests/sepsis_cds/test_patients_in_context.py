"""Each made-up patient gets the expected result, which is model-labelled, by every route."""

import csv
import json
from datetime import date

import pytest

from sepsis_cds import api
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_engine import HOUR
from tests.sepsis_cds import in_context
from tests.sepsis_cds.audit.scenes import verified
from tests.sepsis_cds.harness import START
from tests.support import shared

END = START.replace(minute=0)


@pytest.fixture(scope="module")
def cases():
    for name in in_context.CASES:
        shared(name)
    return in_context.everyone()


def faults_in_files(cases, folder):
    last = {row.stay: row for row in api.score(folder)}
    assert last.keys() == cases.keys()
    found = (
        in_context.faults(case, row.status, row.red_flags, row.screen, row.orders)
        for name, case in cases.items()
        for row in [last[name]]
    )
    return [fault for own in found for fault in own]


def test_from_fhir_files(cases, tmp_path):
    resources = (r for name, c in cases.items() for r in in_context.resources_of(name, c, END))
    (tmp_path / "all.ndjson").write_text("\n".join(map(json.dumps, resources)))
    assert faults_in_files(cases, tmp_path) == []


def test_from_extracts(cases, tmp_path):
    for name, rows in in_context.extracts_of(cases, END).items():
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    assert faults_in_files(cases, tmp_path) == []


@pytest.mark.parametrize("epic", [False, True])
def test_through_the_service_where_only_the_ill_page_and_all_replays(cases, hospital, cli, epic):
    def admitted(name, case):
        unit, born = "Emergency" if "class" in case else "4 West", date(2026 - case["age"], 1, 1)
        began, values = END - case["stay_hours"] * HOUR, in_context.readings_of(case, END)
        return SimulatedPatient(name, name, name, born, case["sex"], unit, "Bed 1", began, values)

    ward = (admitted(*each) for each in cases.items())
    settings = {"units": {"4 West": {"kind": "ward"}}, "polling": {"history_hours": 0}}
    h = hospital(*ward, epic=epic, paging=True, **settings)
    for name, case in cases.items():
        for number, resource in enumerate(in_context.history_of(case)):
            h.ehr.add_resource(name, resource | {"id": f"{name}-{number}"})
    h.run().run()

    said = {name: h.latest(name).result for name in cases}
    found = (
        in_context.faults(cases[name], r.status, r.flags, r.screen, r.orders)
        for name, r in said.items()
    )
    assert [fault for own in found for fault in own] == []
    ill = {name for name, case in cases.items() if case["expect"] in ("warn", "not_low")}
    assert {json.loads(page.content)["patient"] for page in h.pages} == ill
    where = ("--database", h.table["database"], "--key-file", h.folder / "audit.key")
    replayed = cli("audit", "replay", *where)
    assert (replayed.code, verified(h).problems) == (0, [])
