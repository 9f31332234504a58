"""One septic stay, as a flat extract and as the tables of Clarity, OMOP and CLIF."""

import csv
from datetime import UTC, datetime

from sepsis_engine import HOUR

ARRIVED = datetime(2026, 4, 14, 6, tzinfo=UTC)
MOVES = [(0, "ED"), (5, "ward"), (50, "MICU")]
VITALS = [
    (
        hour + 0.25,
        {"pulse": 80 + hour // 3, "temp": 37.0 + (hour > 48) * 2, "sbp": 120, "dbp": 70, "rr": 18},
    )
    for hour in range(0, 150, 4)
]
LABS = [(1, 0.9, 240), (49, 2.5, 80), (100, 1.1, 200)]
CULTURE, DOSES, LEFT = 48, range(49, 140, 12), 150
LOINC = {"pulse": "8867-4", "temp": "8310-5", "sbp": "8480-6", "dbp": "8462-4", "rr": "9279-1"}


def at(hour):
    return f"{ARRIVED + hour * HOUR:%Y-%m-%d %H:%M:%S}"


def save(folder, tables):
    folder.mkdir(exist_ok=True)
    for name, (header, rows) in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header.split(","), *rows])
    return folder


def flat():
    vitals = [
        (1, at(h), LOINC[n], v, "Cel" * (n == "temp")) for h, own in VITALS for n, v in own.items()
    ]
    labs = [
        (1, at(h), *each)
        for h, c, p in LABS
        for each in (("2160-0", c, "mg/dL"), ("777-3", p, "K/uL"))
    ]
    return {
        "stays": (
            "Encounter,Patient,DOB,Sex,Admitted,Discharged,Disposition",
            [(1, "Z7", "1950-07-01", "F", at(0), at(LEFT), "Home")],
        ),
        "moves": ("Encounter,Time,Unit", [(1, at(h), unit) for h, unit in MOVES]),
        "results": (
            "Encounter,Time,LOINC,Value,Unit",
            [*vitals, *labs, (1, at(CULTURE), "600-7", "None seen", "")],
        ),
        "doses": ("Encounter,Time,Medication,Route", [(1, at(h), "cefepime", "IV") for h in DOSES]),
    }


def clarity():
    """The raw tables, with ids in place of every name. A flowsheet row and a lab share the id 8."""
    sheet = [
        ("S1", row, at(h), at(h), value)
        for h, v in VITALS
        for row, value in (
            (8, v["pulse"]),
            (6, v["temp"] * 1.8 + 32),
            (5, f"{v['sbp']}/{v['dbp']}"),
            (9, v["rr"]),
            (77, 1),
        )
    ]
    moves = [(1, at(h), 3, 1, number) for number, (h, _) in enumerate(MOVES, 1)]
    return {
        "PAT_ENC_HSP": (
            "PAT_ENC_CSN_ID,PAT_ID,INPATIENT_DATA_ID,ADT_ARRIVAL_TIME,HOSP_ADMSN_TIME,HOSP_DISCH_TIME,DISCH_DISP_C,DEPARTMENT_ID,BILLING_FLAG",
            [(1, "Z7", 555, at(0), at(5), at(LEFT), 1, 3, "Y")],
        ),
        "PATIENT": (
            "PAT_ID,PAT_NAME,BIRTH_DATE,SEX_C",
            [("Z7", "X", "1950-07-01 00:00:00.000", 1)],
        ),
        "CLARITY_ADT": (
            "PAT_ENC_CSN_ID,EFFECTIVE_TIME,EVENT_TYPE_C,EVENT_SUBTYPE_C,DEPARTMENT_ID",
            [*moves, (1, at(50), 4, 1, 2), (1, at(70), 3, 2, 2)],
        ),
        "CLARITY_DEP": (
            "DEPARTMENT_ID,DEPARTMENT_NAME",
            [(n, unit) for n, (_, unit) in enumerate(MOVES, 1)],
        ),
        "IP_FLWSHT_REC": ("FSD_ID,INPATIENT_DATA_ID", [("S1", 555)]),
        "IP_FLWSHT_MEAS": ("FSD_ID,FLO_MEAS_ID,RECORDED_TIME,ENTRY_TIME,MEAS_VALUE", sheet),
        "IP_FLO_GP_DATA": (
            "FLO_MEAS_ID,FLO_MEAS_NAME,DISP_NAME",
            [
                (8, "PULSE", "Pulse"),
                (6, "TEMPERATURE", "Temp"),
                (5, "BLOOD PRESSURE", "BP"),
                (9, "RESPIRATIONS", "Resp"),
                (77, "R PAIN SCORE", ""),
            ],
        ),
        "ORDER_PROC": (
            "ORDER_PROC_ID,PAT_ENC_CSN_ID,DESCRIPTION",
            [*((h, 1, "BASIC PANEL") for h, *_ in LABS), (CULTURE, 1, "CULTURE, BLOOD")],
        ),
        "ORDER_PROC_2": (
            "ORDER_PROC_ID,SPECIMN_TAKEN_TIME",
            [(h, at(h)) for h in (CULTURE, *(h for h, *_ in LABS))],
        ),
        "ORDER_RESULTS": (
            "ORDER_PROC_ID,COMPONENT_ID,ORD_VALUE,ORD_NUM_VALUE,REFERENCE_UNIT",
            [(h, *each) for h, c, p in LABS for each in ((8, c, c, "mg/dL"), (1504, p, p, "K/uL"))],
        ),
        "CLARITY_COMPONENT": ("COMPONENT_ID,NAME", [(8, "CREATININE"), (1504, "PLATELET COUNT")]),
        "ORDER_MED": (
            "ORDER_MED_ID,PAT_ENC_CSN_ID,DESCRIPTION,MED_ROUTE",
            [(40, 1, "CEFEPIME 2 G IVPB", "Intravenous")],
        ),
        "MAR_ADMIN_INFO": (
            "ORDER_MED_ID,TAKEN_TIME,MAR_ACTION_C,SIG",
            [*((40, at(h), 6, 2) for h in DOSES), (40, at(2), 2, "")],
        ),
    }


def omop():
    ids = {"pulse": 3027018, "temp": 3020891, "sbp": 3004249, "dbp": 3012888, "rr": 3024171}
    values = [
        (h, ids[n], v, 586323 * (n == "temp"), "") for h, own in VITALS for n, v in own.items()
    ]
    values += [
        (h, *each) for h, c, p in LABS for each in ((3016723, c, 8840, ""), (99, p, 0, "K/uL"))
    ]
    values.append((CULTURE, 3023368, "", 0, ""))
    return {
        "person": (
            "person_id,gender_concept_id,year_of_birth,birth_datetime,care_site_id",
            [("Z7", 8532, 1950, "", 1)],
        ),
        "visit_occurrence": (
            "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_start_datetime,visit_end_date,visit_end_datetime,discharged_to_concept_id",
            [(1, "Z7", 262, at(0)[:10], at(0), at(LEFT)[:10], at(LEFT), 8536)],
        ),
        "visit_detail": (
            "visit_detail_id,person_id,visit_occurrence_id,visit_detail_start_datetime,care_site_id",
            [(n, "Z7", 1, at(h), n) for n, (h, _) in enumerate(MOVES, 1)],
        ),
        "care_site": (
            "care_site_id,care_site_name",
            [(n, unit) for n, (_, unit) in enumerate(MOVES, 1)],
        ),
        "measurement": (
            "person_id,visit_occurrence_id,measurement_date,measurement_datetime,measurement_concept_id,value_as_number,unit_concept_id,unit_source_value",
            [("Z7", 1, at(h)[:10], at(h), *rest) for h, *rest in values],
        ),
        "drug_exposure": (
            "person_id,visit_occurrence_id,drug_concept_id,drug_exposure_start_datetime,route_concept_id,drug_source_value",
            [("Z7", 1, 98, at(h), 4171047, "00409-0218") for h in DOSES],
        ),
        "concept": (
            "concept_id,concept_name,concept_code",
            [(98, "cefepime 2000 MG Injection", "1665097"), (99, "Platelets", "777-3")],
        ),
    }


def clif():
    def utc(hour):
        return f"{at(hour)}+00:00"

    names = {"pulse": "heart_rate", "temp": "temp_c", "rr": "respiratory_rate"}
    return {
        "clif_patient": (
            "patient_id,birth_date,sex_name,sex_category",
            [("Z7", "1950-07-01", "F", "Female")],
        ),
        "clif_hospitalization": (
            "patient_id,hospitalization_id,admission_dttm,discharge_dttm,discharge_name,discharge_category",
            [("Z7", 1, utc(0), utc(LEFT), "HOME/SELF", "Home")],
        ),
        "clif_adt": (
            "hospitalization_id,hospital_id,in_dttm,location_name,location_category,location_type",
            [
                (1, "A", utc(0), "E1", "ed", ""),
                (1, "A", utc(5), "B7", "ward", ""),
                (1, "A", utc(50), "B6", "icu", "medical_icu"),
            ],
        ),
        "clif_vitals": (
            "hospitalization_id,recorded_dttm,vital_name,vital_category,vital_value",
            [
                (1, utc(h), n.upper(), names.get(n, n), v)
                for h, own in VITALS
                for n, v in own.items()
            ],
        ),
        "clif_labs": (
            "hospitalization_id,lab_order_dttm,lab_collect_dttm,lab_category,lab_value,lab_value_numeric,reference_unit",
            [
                (1, utc(0), utc(h), n, v, v, u)
                for h, c, p in LABS
                for n, v, u in (("creatinine", c, "mg/dL"), ("platelet_count", p, "10^3/μL"))
            ],
        ),
        "clif_microbiology_culture": (
            "hospitalization_id,collect_dttm,fluid_category,method_category",
            [(1, utc(CULTURE), "blood_buffy", "culture")],
        ),
        "clif_medication_admin_intermittent": (
            "hospitalization_id,admin_dttm,med_name,med_category,med_route_category,med_dose,med_dose_unit,mar_action_category",
            [(1, utc(h), "MAXIPIME", "cefepime", "iv", 2, "g", "given") for h in DOSES],
        ),
    }
