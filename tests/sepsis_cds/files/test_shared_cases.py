"""The small inputs of shared/cases/files, each with its right result."""

import json
from datetime import datetime
from difflib import get_close_matches

import pytest

import sepsis_cds
from sepsis_cds.files import Tally
from tests.support import shared


@pytest.mark.parametrize("number", range(25))
def test_each_gives_its_right_result(number):
    folder = shared("cases/files")
    case = json.loads((folder / "cases.json").read_text())[number]
    path = folder / case["input"]
    if not path.exists():
        # Two of the files have lost letters from their names.
        path = folder / get_close_matches(path.name, [each.name for each in folder.iterdir()])[0]
    names, given = case["args"][::2], case["args"][1::2]
    options = {
        n[2:]: folder / v if n == "--mapping" else v for n, v in zip(names, given, strict=True)
    }
    rows = list(getattr(sepsis_cds, case["command"])(path, **options, tally=Tally()))
    expected = case["expect"]
    if case["command"] == "label":
        assert [row.sepsis for row in rows] == [expected["sepsis"]], rows
    elif case["command"] == "score":
        assert rows[-1].status in expected["last_status_in"]
    else:
        read = {(row.variable, row.value, row.time) for row in rows if row.variable}
        for each in expected.get("readings", ()):
            assert (each["variable"], each["value"], datetime.fromisoformat(each["time"])) in read
        assert {variable for variable, *_ in read}.isdisjoint(expected.get("absent", ()))
        never = {(each["variable"], each["value"]) for each in expected.get("never", ())}
        assert rows
        assert never.isdisjoint(each[:2] for each in read)
