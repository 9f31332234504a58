"""What the headings of a warehouse extract stand for."""

import re
from collections.abc import Collection
from pathlib import Path

from fhir_adapter.codes import is_loinc_code
from fhir_adapter.spreadsheet import Layout, NoHeaderError, open_table
from fhir_adapter.values import words
from sepsis_engine import READABLE, InputError

_FACTS = {
    "encounter": "encounter, encounter id, enc id, stay, stay id, visit, visit id, hadm id",
    "csn": "csn, csn id, pat enc csn id, encounter number, visit number, fin",
    "patient": "patient, patient id, pat id, subject id",
    "mrn": "mrn, pat mrn id, medical record number",
    "born": "birth date, birthdate, date of birth, dob, born",
    "age": "age, age at admission",
    "sex": "sex, gender, legal sex",
    "race": "race",
    "ethnicity": "ethnicity, ethnic group",
    "admitted": "admitted, admission, admission time, admission date, admit time, admit date, "
    "admittime, hosp admsn time",
    "discharged": "discharged, discharge, discharge time, discharge date, dischtime, "
    "hosp disch time",
    "disposition": "disposition, discharge disposition",
    "class": "class, patient class, encounter class, adt pat class",
    "place": "department, ward, nursing unit, hospital unit, care unit, location",
    "date": "date",
    "time": "time, date time, datetime, timestamp, charttime, chart time, recorded time, "
    "collected, collection time, specimen taken time, taken time",
    "start": "start, start time, started",
    "issued": "resulted, issued, result time, entry time, storetime",
    "end": "end, end time, stop time, stopped, end date, resolved date",
    "loinc": "loinc, loinc code, loinc num",
    "code": "code, local code, item id, itemid, component id, flowsheet id",
    "system": "system, code system",
    "test": "test, test name, component, component name, result name, variable, measure",
    "value": "value, result, result value, ord value, meas value",
    "unit": "unit, units, uom, unit of measure, result unit, valueuom",
    "status": "status, result status, action, problem status",
    "specimen": "specimen, specimen type, specimen source",
    "category": "category",
    "medication": "medication, medication name, drug, drug name",
    "route": "route",
    "rate": "rate",
    "procedure": "procedure, procedure name",
    "diagnosis": "diagnosis, diagnosis code, problem, icd, icd code, icd 10, icd 10 code",
}
_SHORT = {
    "heart_rate": "hr, pulse",
    "resp_rate": "rr, resp, respirations",
    "temperature": "temp",
    "spo2": "o2sat, o2 sat",
    "sys_bp": "sbp, systolic",
    "dias_bp": "dbp, diastolic",
    "mean_bp": "map",
    "platelets": "plt",
    "neutrophils": "anc, absolute neutrophil count",
    "hemoglobin": "hb, hgb",
    "hematocrit": "hct",
    "bicarbonate": "hco3",
    "bilirubin_total": "bilirubin",
    "aptt": "ptt",
    "blood_pressure": "bp, blood pressure",
}
IN_UTC = " in UTC"
_WIDE_BRACKETS = {0xFF08: "(", 0xFF09: ")"}
_WITH_UNIT = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?\s*", re.DOTALL)


def _plain(heading: str) -> str:
    return "".join(words(heading))


_FACT_OF = {_plain(h): name for name, listed in _FACTS.items() for h in listed.split(", ")}
_VARIABLE_OF = {
    **{_plain(h): name for name, listed in _SHORT.items() for h in listed.split(", ")},
    **{_plain(h): name for name, variable in READABLE.items() for h in (name, variable.label)},
}


def variable_named(name: str) -> str | None:
    """Or `blood_pressure`, for values such as 120/80."""
    return _VARIABLE_OF.get(_plain(name))


def _column(heading: str) -> str:
    """Any other column may be a variable's, and keeps its unit, as in `temperature|F`."""
    found = _WITH_UNIT.fullmatch(heading.strip().translate(_WIDE_BRACKETS))
    assert found
    name, unit = found[1], found[2] or ""
    if _plain(name).endswith("utc"):
        name, unit = re.sub(r"(?i)(\W+in)?[\W_]*utc\W*$", "", name), "utc"
    if (fact := _FACT_OF.get(_plain(name))) and _plain(unit) == "utc":
        return fact + IN_UTC
    return fact or (name and f"{variable_named(name) or name}|{unit}")


def is_long(columns: Collection[str]) -> bool:
    return "value" in columns and not {"loinc", "code", "test"}.isdisjoint(columns)


def is_wide(columns: Collection[str]) -> bool:
    names = (column.rpartition("|")[0] for column in columns)
    return not is_long(columns) and any(variable_named(n) or is_loinc_code(n) for n in names)


def is_list_of_diagnoses(columns: Collection[str]) -> bool:
    has_more = is_long(columns) or is_wide(columns) or {"medication", "procedure"} & {*columns}
    return "diagnosis" in columns and not has_more


def _is_header(columns: Collection[str]) -> bool:
    has = {column.removesuffix(IN_UTC) for column in columns}.intersection
    treatments = has({"medication", "procedure"})
    results = is_long(columns) or is_wide(columns) or treatments
    timed = has({"time", "date"}) or (treatments and has({"start"}))
    if is_list_of_diagnoses(columns):
        return bool(has({"encounter", "csn", "patient", "mrn"}))
    return bool(has({"encounter", "csn"}) and (timed if results else has({"admitted"})))


LAYOUT = Layout(
    "warehouse extract",
    "Encounter ID, Time, and either LOINC and Value or one for each variable",
    _column,
    _is_header,
    largest_mb=None,
)


def is_extract(path: Path) -> bool:
    """A folder may also hold a mapping, a list of onsets or scores."""
    try:
        with open_table(path, LAYOUT):
            return True
    except InputError as error:
        # Another .csv that cannot be read may be an extract, and must not pass unnoticed.
        if isinstance(error, NoHeaderError) or ".txt" in path.suffixes:
            return False
        raise
