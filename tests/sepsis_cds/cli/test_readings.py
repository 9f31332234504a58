import json

import pytest

from tests.fhir_adapter.samples import AT, bundle, component, observation

PRESSURE = [component("sys_bp", 120, "mmHg"), component("dias_bp", 60, "mmHg")]


@pytest.fixture
def chart(tmp_path):
    path = tmp_path / "chart.json"
    entries = bundle(
        observation("temperature", 100.4, "degF", id="fever"),
        observation("85354-9", component=PRESSURE, id="cuff"),
        observation("creatinine", 9, id="bare"),
        observation("urn:lab|[b]\x1b[2J", 4, "mmol/L", id="local"),
        observation("heart_rate", 90, "/min", id="naive", effectiveDateTime="2026-03-01T04:15:00"),
    )
    path.write_text(json.dumps(entries))
    return path


def parsed(ran):
    return [json.loads(line) for line in ran.out.splitlines()]


def test_json_has_a_line_for_each_value_derived_value_and_refusal(cli, chart):
    ran = cli("readings", chart, "--json")
    keys = ("observation", "variable", "value", "unit", "time", "derived", "rejected")
    assert [tuple(line[key] for key in keys if key in line) for line in parsed(ran)] == [
        ("fever", "temperature", 38, "Cel", AT),
        ("cuff", "dias_bp", 60, "mm[Hg]", AT),
        ("cuff", "sys_bp", 120, "mm[Hg]", AT),
        ("bare", "no_unit"),
        ("local", "unmapped_code"),
        ("naive", "no_zone"),
        ("cuff", "mean_bp", 80, "mm[Hg]", AT, True),
    ]
    assert (ran.code, ran.err) == (0, "")


def test_the_summary_counts_values_and_explains_refusals_as_plain_text(cli, chart):
    out = " ".join(cli("readings", chart).out.split())
    assert "temperature 1 38.0 38.0 38.0 Cel" in out
    assert "no_unit: 1 1 http://loinc.org|2160-0 creatinine: no unit was sent" in out
    assert "urn:lab|[b]?[2J" in out


def test_a_zone_and_a_filled_in_starter_mapping_mend_refusals(cli, chart, tmp_path):
    mapping = tmp_path / "site.csv"
    assert cli("readings", chart, "--starter", mapping).code == 0
    content = mapping.read_text("utf-8-sig").replace("2160-0,,", "2160-0,creatinine,mg/dL")
    mapping.write_text(content.replace("[2J,", "[2J,lactate"))
    lines = parsed(cli("readings", chart, "--json", "--mapping", mapping, "--zone", "US/Central"))
    assert {line.get("time") for line in lines} == {AT}


def test_parts_of_different_patients_are_never_added_up(cli, tmp_path):
    other = observation("dias_bp", 60, "mmHg", id="b", subject={"reference": "Patient/q"})
    (tmp_path / "a.json").write_text(json.dumps([observation("sys_bp", 120, "mmHg"), other]))
    lines = parsed(cli("readings", tmp_path, "--json"))
    assert [line["variable"] for line in lines] == ["sys_bp", "dias_bp"]


def test_a_challenge_file_lists_its_values_under_its_name(cli, tmp_path):
    (tmp_path / "p1.psv").write_text("HR|Age\n80|60\n")
    (line,) = parsed(cli("readings", tmp_path, "--json"))
    assert (line["observation"], line["variable"], line["value"]) == ("p1", "heart_rate", 80)


def test_a_damaged_line_is_an_error_after_the_rest_is_shown(cli, tmp_path):
    (tmp_path / "a.ndjson").write_text('{"resourceT\n' + json.dumps(observation("inr", 1.4)))
    ran = cli("readings", tmp_path, "--json")
    assert (ran.code, [line["value"] for line in parsed(ran)]) == (1, [1.4])
    assert "line 1 is not JSON" in ran.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.json"], "does not exist"),
        (["other.json"], "no FHIR resource"),
        (["stays.tar.xz"], "unpack it"),
        (["chart.json", "--zone", "Chicago"], "not a time zone"),
        (["chart.json", "--mapping", "absent.csv"], "cannot read the site mapping"),
    ],
)
def test_a_mistake_is_one_line_naming_its_cause(cli, chart, monkeypatch, arguments, cause):
    monkeypatch.chdir(chart.parent)
    for name in ("other.json", "stays.tar.xz"):
        chart.with_name(name).write_text("{}")
    ran = cli("readings", *arguments)
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert cause in ran.err
