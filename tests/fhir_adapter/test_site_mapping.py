import pytest

from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.starter import Starter
from sepsis_engine import InputError
from tests.fhir_adapter.samples import READER, observation, outcome

HEADER = "system,code,variable,unit,factor\n"


@pytest.fixture
def site(tmp_path):
    def load(content, encoding="utf-8"):
        (tmp_path / "site.csv").write_bytes(content.encode(encoding))
        return ObservationReader(CodeMap.load(tmp_path / "site.csv"))

    return load


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (
            "Codes, ICU;\r\n\r\nSYSTEM;Code;Variable;Unit\r\n;;;\r\nURN:LAB;CR;Creatinine;µM",
            "utf-8-sig",
        ),
        (
            'sep=,\nnote,Default unit,variable,code,system\n"a, b", umol/l ,CREATININE,CR,urn:lab',
            "utf-8",
        ),
        (
            "system\tcode\tvariable\tunit\tnote\rurn:lab\tCR\tcreatinine\tumol/L\tKréatinine",
            "utf-8",
        ),
    ],
)
def test_a_file_as_excel_saves_it_is_the_same_mapping(site, content, encoding):
    clean = site(HEADER + "urn:lab,CR,creatinine,umol/L,")
    assert site(content, encoding).codes.version == clean.codes.version != READER.codes.version
    assert outcome(observation("urn:lab|CR", 176.8), clean) == pytest.approx(2, rel=1e-4)


def test_a_default_unit_never_overrides_the_unit_sent(site):
    reader = site(HEADER + "LOINC,1988-5,crp,mg/dL,")
    sent = [outcome(observation("crp", 9, unit), reader) for unit in (None, "mg/L", "odd")]
    assert sent == [90, 9, "unknown_unit"]


def test_a_factor_applies_only_to_its_own_unit(site):
    reader = site("system;code;variable;unit;factor\nloinc;76485-2;crp;nmol/L;0,105")
    assert outcome(observation("76485-2", 100, "NMOL/L"), reader) == 10.5
    assert outcome(observation("76485-2", 100, "mg/L"), reader) == 100


def test_a_local_code_cannot_overrule_the_loinc_code_beside_it(site):
    reader = site(HEADER + "urn:lab,U,bun,,")
    for loinc in ("3095-7", "2160-0", "3091-6"):
        assert (
            outcome(observation(f"urn:lab|U {loinc}", 20, "mg/dL"), reader) == "conflicting_codes"
        )


def test_a_local_code_matches_only_in_its_own_system_and_case(site):
    reader = site(HEADER + "1.2.3,PT,pt,s,")
    codes = ("urn:oid:1.2.3|PT", "urn:oid:1.2.4|PT", "urn:oid:1.2.3|Pt")
    assert [outcome(observation(c, 14), reader) for c in codes] == [14, *["unmapped_code"] * 2]


def test_a_site_can_opt_in_to_a_near_relative_and_out_of_any_code(site):
    reader = site(HEADER + "loinc,2746-6,pH,,\nurn:lab,GOAL,ignore,,")
    assert outcome(observation("2746-6", 7.3, specimen={"display": "Venous"}), reader) == 7.3
    assert outcome(observation("urn:lab|GOAL mean_bp", 65, "mmHg"), reader) == "ignored_by_site"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("urn:lab,X,lactat,,", "did you mean lactate"),
        ("urn:lab,X,,mg/dL,", "no variable"),
        (",X,lactate,,", "system is empty"),
        ("urn:lab,,lactate,,", "code is empty"),
        ("urn:lab,X,lactate,mmHg,", "not read in 'mmHg'"),
        ("urn:lab,X,lactate,mg/dL,2", "already converted"),
        ("urn:lab,X,lactate,,2", "needs the unit"),
        ("urn:lab,X,crp,nmol/L,-1", "above zero"),
        ('urn:lab,X,crp,nmol/L,"1,050"', "thousands or decimals"),
        ("urn:lab,X,crp,nmol/L,0,105", "more cells than headings"),
        ("urn:lab,X,temperature,R,1.25", "cannot convert a temperature"),
        ("urn:lab,3.04E+11,lactate,,", "Excel has rounded"),
        ("loinc,Jul-45,glucose,,", "made a date"),
        ("loinc,2161-8,creatinine,,", "in Urine"),
        ("loinc,3091-6,bun,,", "cannot be read as bun"),
        ("loinc,8716-3,heart_rate,,", "many different results"),
        ("urn:lab,OK,sodium,,", "row 2 maps this code differently"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(site, row, cause):
    with pytest.raises(InputError, match=f"site.csv, row 4: .*{cause}"):
        site(f"{HEADER}urn:lab,OK,lactate,,\n\n{row}\n")


def test_a_file_that_is_not_utf_8_says_how_to_save_it(site):
    with pytest.raises(InputError, match=r"site\.csv is not UTF-8 text; save it as CSV UTF-8"):
        site(f"{HEADER}urn:lab,X,creatinine,µmol/L,", "cp1252")


def test_a_file_without_the_columns_says_which_it_needs(site):
    with pytest.raises(InputError, match="system, code and variable"):
        site("code,name\n5,BP\n")


def test_a_starter_file_changes_nothing_until_it_is_filled_in(site, tmp_path):
    odd = observation("urn:Lab|=A1", 90, "bpm")
    worded = observation("heart_rate", 80, "bpm") | {"code": {"text": "Pulse"}}
    path = tmp_path / "starter.csv"
    starter = Starter()
    for each in (worded, odd, odd):
        starter.add(*READER.read(each).refusals)
    starter.write(path, None, {})
    content = path.read_text("utf-8-sig")
    assert content.splitlines()[1:] == [
        "(text),Pulse,,heart_rate,,,Pulse,bpm,,80,80,unmapped_code,1",
        "urn:Lab,'=A1,,,,,,bpm,,90,90,unmapped_code,2",
    ]
    assert CodeMap.load(path).version == READER.codes.version

    filled = site(
        content.replace("A1,,", "A1,heart_rate,").replace(",Pulse,,", ",Pulse,Heart rate,", 1)
    )
    assert [outcome(o, filled) for o in (odd, worded)] == [90, 80]
    with pytest.raises(InputError, match="exists"):
        starter.write(path, None, {})


def test_a_local_code_sent_as_a_number_still_matches(site):
    pulse = observation("heart_rate", 80) | {"code": {"coding": [{"system": "urn:x", "code": 8}]}}
    assert outcome(pulse, site(HEADER + "urn:x,8,heart_rate,,")) == 80
