"""Builds the demo's terminal output: the ward, and how to get a card."""

import json
import shlex
from urllib.parse import urlencode
from uuid import uuid4

from rich import box
from rich.table import Table

from cds_hooks.config import SANDBOX
from cds_hooks.wording import percent
from sepsis_cds.demo.ehr.sign_in import USER
from sepsis_cds.demo.running import Demo
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_cds.store import patients
from sepsis_cds.store.assessments import AssessmentResult
from sepsis_engine.assessment import Question
from sepsis_engine.status import Status

Row = tuple[SimulatedPatient, AssessmentResult]

_COLOURS = dict(zip(Status, ("bold red", "red", "magenta", "yellow", None, "dim"), strict=True))


def ward_rows(demo: Demo) -> list[Row]:
    """Returns each scored patient with their result, gravest status and highest risk first."""
    simulated = {patient.id: patient for patient in demo.ward}
    with demo.service.database.reading() as db:
        rows = [
            (simulated[patient.id], patient.scores.latest.result)
            for patient in patients.tracked(db)
            if patient.scores.latest and patient.id in simulated
        ]
    return sorted(rows, key=lambda row: (list(Status).index(row[1].status), -(row[1].risk or 0)))


def ward_table(rows: list[Row], title: str) -> Table:
    table = Table(title=title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Patient", "Status", "Risk (95% range)"):
        table.add_column(heading, no_wrap=True)
    table.add_column("Next order")
    table.add_column("Story")
    for patient, result in rows:
        risk = (result.why_unknown or "").replace("_", " ")
        if result.risk and result.low and result.high:
            risk = f"{percent(result.risk)} ({result.low:.1%}-{result.high:.1%})"
            risk += " this visit" if result.question is Question.THIS_VISIT else " in 4 h"
        tier = result.status.replace("_", " ")
        colour = _COLOURS[result.status]
        table.add_row(
            patient.id, tier, risk, " ".join(result.orders[:1]), patient.story, style=colour
        )
    return table


def steps(demo: Demo, rows: list[Row]) -> str:
    settings = demo.service.settings
    high = (p for p, result in rows if result.status is Status.HIGH)
    patient = next(high, rows[0][0] if rows else demo.ward[0])
    call = {
        "hook": "patient-view",
        "hookInstance": str(uuid4()),
        "context": {"userId": USER, "patientId": patient.id},
    }
    sandbox = {
        "serviceDiscoveryURL": f"{settings.public_url}/cds-services",
        "fhirServiceUrl": demo.ehr.open_url(settings.ehr.base_url),
        "patientId": patient.id,
    }
    return (
        "Ask for a card, as the EHR does when a chart is opened:\n\n"
        f"curl -s {settings.public_url}/cds-services/patient-view "
        f"-H 'Content-Type: application/json' -d '{json.dumps(call)}'\n\n"
        "Or open this in a browser, and allow it to reach your local network. It is the public "
        "CDS Hooks sandbox, and the card appears under Patient View:\n\n"
        f"{SANDBOX}/?{urlencode(sandbox)}\n\n"
        f"The simulated EHR can be read without a token at {sandbox['fhirServiceUrl']}\n\n"
        f"Open {settings.public_url} for the ward list. Its Mock chart takes orders and shows the "
        "cards.\n\n"
        f"{_feed_step(demo, rows)}Serving at {settings.public_url} until Ctrl-C."
    )


def _feed_step(demo: Demo, rows: list[Row]) -> str:
    if demo.mllp is None:
        return ""
    calm = (patient for patient, result in rows if result.status is Status.LOW)
    patient, port = next(calm, demo.ward[0]), demo.mllp.getsockname()[1]
    now = f"{demo.service.clock():%Y%m%d%H%M%S%z}"
    segments = (
        f"MSH|^~\\\\&|LAB||||{now}||ORU^R01|1|P|2.5.1",
        f"PID|||{patient.mrn}^^^HOSP^MR",
        f"OBR|1||1|2524-7^Lactate^LN|||{now}",
        "OBX|1|NM|2524-7^Lactate^LN||6.2|mmol/L|||||F",
    )
    frame = "\\v" + "\\r".join(segments) + "\\034\\r"
    return (
        f"HL7 v2 is taken over MLLP on 127.0.0.1:{port}. In bash, this sends {patient.id} a "
        "lactate of 6.2, which raises a red flag:\n\n"
        f"printf {shlex.quote(frame)} >/dev/tcp/127.0.0.1/{port}\n\n"
    )
