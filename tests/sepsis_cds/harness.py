"""The real service beside a simulated EHR, on a clock that the test moves."""

import json
import re
import tempfile
from contextlib import ExitStack, contextmanager
from copy import copy
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path
from uuid import uuid4

import httpx
from fastapi.testclient import TestClient
from prometheus_client import generate_latest
from sqlalchemy import event, func, select

from cds_hooks.prefetch import PREFETCH
from sepsis_cds.config.secret_files import write_secret
from sepsis_cds.config.settings import Settings
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_cds.feed.receiving import receive
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.service import open_service
from sepsis_cds.state.events import Doubted
from sepsis_cds.store import Database, assessments, inbox, patients, readings, schema
from sepsis_cds.store.schema import audit_records
from sepsis_cds.web.app import create_app
from sepsis_cds.web.operations import WardMetrics
from sepsis_engine import HOUR, Reading
from tests.issuer import ISS, Signer
from tests.scripted_ehr import ScriptedEhr
from tests.support import FakeClock

START = datetime(2026, 3, 1, 12, 2, tzinfo=UTC)
URL, EHR_URL, PAGER_URL = "https://cds.example", ISS, "https://pager.example/in"
LONG_AGO = START - timedelta(days=999)

WELL = {"heart_rate": 72, "resp_rate": 15, "temperature": 36.8, "spo2": 98}
WELL |= {"sys_bp": 124, "dias_bp": 72}
SEPTIC = {"heart_rate": 132, "resp_rate": 31, "temperature": 39.6, "spo2": 91, "fio2": 60}
SEPTIC |= {"sys_bp": 98, "dias_bp": 52}
FEVERISH = WELL | {"heart_rate": 98, "temperature": 38.4}
"""Two signs of infection, and no more."""
NORMAL_LABS = {"wbc": 7, "creatinine": 0.8, "bun": 12, "lactate": 1, "platelets": 250}


def patient(name, vitals=WELL, *, hours=3, labs=None, unit="ICU", born=date(1955, 6, 1), until=12):
    """Admitted on the hour, `hours` before the start, with the same vital signs every hour."""
    admitted = START.replace(minute=0) - hours * HOUR
    times = [admitted + (hour + 0.5) * HOUR for hour in range(hours + until)]
    charted = [Reading(k, v, time, time) for time in times for k, v in vitals.items()]
    charted += [Reading(k, v, times[0], times[0]) for k, v in (labs or {}).items()]
    return SimulatedPatient(
        name, f"Name of {name}", f"MRN-{name}", born, "male", unit, "Bed 1", admitted, charted
    )


def well(name="well", **rest):
    return patient(name, WELL, labs=NORMAL_LABS, **rest)


def septic(name="septic", **rest):
    return patient(name, SEPTIC, **rest)


@cache
def _migrated_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        Database.open(f"sqlite:///{folder}/empty.db").close()
        return Path(folder, "empty.db").read_bytes()


def new_migrated_sqlite(file):
    """Copies a database that has its tables, since migrating one is a third of most tests."""
    if not file.exists():
        file.touch(0o600)
        file.write_bytes(_migrated_sqlite())
    return f"sqlite:///{file}"


class Harness:
    def __init__(self, folder, ward, *, epic=False, ehr=(), paging=False, now=START, **settings):
        self.folder, self.clock, self.signer = folder, FakeClock(now), Signer()
        self.ehr = ScriptedEhr(ward, self.clock, epic)
        self.requests, self.pages, self.pager_status = [], [], 200
        self.alter = None
        """Changes each of the EHR's answers, for behaviour that the simulation lacks."""
        for secret in ("audit.key", "paging.key"):
            write_secret(folder / secret)
        keys = self.signer.write_keys(folder / "issuer.json")
        self.table = {
            "mode": "live",
            "public_url": URL,
            "database": settings.get("database") or new_migrated_sqlite(folder / "test.db"),
            "ehr": self.ehr.config(EHR_URL, folder, **dict(ehr)),
            "audit": {"key_file": folder / "audit.key"},
            "trust": {"issuers": [{"iss": ISS, "jwks_file": keys}], "origins": [URL]},
            "paging": {"url": PAGER_URL, "secret_file": folder / "paging.key"} if paging else None,
        }
        if isinstance(paging, dict):
            self.table["paging"] |= paging
        self._stack = ExitStack()
        self.restart(**settings)

    def restart(self, **settings):
        self.close()
        self.table |= settings
        transport = httpx.MockTransport(self._route)
        opened = open_service(Settings.model_validate(self.table), self.clock, transport)
        self.service = self._stack.enter_context(opened)
        if (engine := self.service.database.engine).dialect.name == "sqlite":
            # No test here cuts the power, and waiting for the disk would take a tenth of each.
            event.listen(engine, "checkout", lambda db, *_: db.execute("PRAGMA synchronous = OFF"))
        self.client = self._stack.enter_context(TestClient(create_app(self.service), base_url=URL))

    def close(self):
        self._stack.close()

    def _route(self, request):
        self.requests.append(request)
        if request.url.host == httpx.URL(PAGER_URL).host:
            self.pages.append(request)
            return httpx.Response(self.pager_status)
        reply = self.ehr.transport().handle_request(request)
        return (
            httpx.Response(200, content=json.dumps(self.alter(reply.json())))
            if self.alter and reply.is_success
            else reply
        )

    def run(self, minutes=0):
        """Lets that much time pass, polling as the scheduler would."""
        for _ in range(minutes // 5):
            self.clock.now += timedelta(minutes=5)
            run_once(self.service.jobs)
        run_once(self.service.jobs)
        return self

    def poll(self):
        """Polls and scores whoever is due, and does no other work."""
        while self.service.poller.poll_next():
            pass
        self.service.poller.store()
        return self

    def receive(self, *messages):
        """As the listener would take them."""
        for message in messages:
            received = receive(message, True, self.service.settings.feed, self.clock())
            with self.service.database.writing() as db:
                inbox.add(db, received.arrivals)
        return self

    def send(self, *messages):
        """All that is due once they have been received is done."""
        return self.receive(*messages).run().run()

    def inbox(self):
        """Each message's state, or its reason if it has one."""
        with self.service.database.reading() as db:
            rows = db.execute(select(schema.inbox).order_by("id")).all()
        return [row.reason or row.state for row in rows]

    def gauge(self, name):
        """Summed over its labels, unless the name gives them."""
        service = self.service
        ward = WardMetrics(service.settings, service.database, self.clock, service.ehr.http)
        lines = generate_latest(ward).decode().splitlines()
        wanted = re.compile(rf"sepsis_cds_{re.escape(name)}(\{{.*\}})? (.*)")
        return sum(float(found[2]) for found in map(wanted.fullmatch, lines) if found)

    def poll_now(self, patient_id):
        """Polls this patient, whether or not they are due."""
        self.service.runner.commit(self.state(patient_id).key, Doubted())
        return self.poll()

    @contextmanager
    def our_clock_off(self, by):
        """The EHR keeps the right time."""
        self.clock.now += by
        self.ehr.clock = lambda: self.clock() - by
        yield self
        self.clock.now -= by
        self.ehr.clock = self.clock

    def replica(self, **settings):
        """Another process on the same database. The caller closes it."""
        other = copy(self)
        other._stack, other.table = ExitStack(), dict(self.table)
        other.restart(**settings)
        return other

    def skip(self, **span):
        """Lets time pass with nothing running."""
        self.clock.now += timedelta(**span)
        return self

    def post(self, path, body, **claims):
        token = self.signer.token(URL + path, self.clock(), **claims)
        return self.client.post(path, json=body, headers={"Authorization": f"Bearer {token}"})

    def call(self, patient_id, hook="patient-view", user="Practitioner/a", context=(), **fields):
        context = {"userId": user, "patientId": patient_id, **dict(context)}
        body = {"hook": hook, "hookInstance": str(uuid4()), "context": context, **fields}
        return self.post(f"/cds-services/{hook}", body)

    def cards(self, *args, **kwargs):
        return self.call(*args, **kwargs).raise_for_status().json()["cards"]

    def respond(self, card, outcome="overridden", reason=None, at=None, **fields):
        item = {"card": card["uuid"], "outcome": outcome, **fields}
        item["outcomeTimestamp"] = (at or self.clock()).isoformat()
        if reason:
            item["overrideReason"] = {"reason": {"code": reason}}
        return self.post("/cds-services/patient-view/feedback", {"feedback": [item]})

    def sign(self, patient_id, *loincs, **more):
        """The cards on signing. The EHR is not told."""
        codes = ({"coding": [{"system": "http://loinc.org", "code": code}]} for code in loincs)
        entries = [{"resource": {"resourceType": "ServiceRequest", "code": code}} for code in codes]
        orders = {"draftOrders": {"resourceType": "Bundle", "entry": entries}}
        return self.cards(patient_id, "order-sign", context=orders, **more)

    def answer_page(self, page, answer, signed_at=None, **more):
        sent = json.loads(page.content)
        body = {name: sent[name] for name in ("episode", "assessment")}
        content = json.dumps(body | {"answer": answer, "user": "4711"} | more).encode()
        headers = self.service.pages.pager.headers(content, signed_at or self.clock())
        return self.client.post(sent["answer_url"], content=content, headers=headers)

    def prefetch(self, patient_id):
        queries = {k: q.replace("{{context.patientId}}", patient_id) for k, q in PREFETCH.items()}
        filled = {key: self.ehr.prefetch(q) for key, q in queries.items() if key != "encounter"}
        return filled | {"encounter": last_admission(self.ehr, patient_id)}

    def state(self, patient_id):
        with self.service.database.reading() as db:
            return patients.find(db, patient_id)

    def assessments(self, patient_id):
        with self.service.database.reading() as db:
            return assessments.between(db, self.state(patient_id).key, LONG_AGO, self.clock())

    def latest(self, patient_id):
        with self.service.database.reading() as db:
            live = schema.assessments.c.kind != "backfill"
            own = schema.assessments.c.patient == self.state(patient_id).key
            return assessments.get(
                db, db.scalar(select(func.max(schema.assessments.c.id)).where(own, live))
            )

    def held(self, patient_id, revision=None):
        state = self.state(patient_id)
        with self.service.database.reading() as db:
            return readings.values(db, state.key, revision or state.revision, LONG_AGO)

    def audit(self, kind):
        """The bodies of that kind of record, each with its user and card."""
        of_kind = select(audit_records).where(audit_records.c.kind == kind).order_by("seq")
        with self.service.database.reading() as db:
            rows = db.execute(of_kind).all()
        return [{"user": r.user_id, "uuid": r.card} | json.loads(r.body) for r in rows]


def same_values(readings):
    return sorted((r.source, r.variable, round(r.value, 3), r.time) for r in readings)


def last_admission(ehr, patient_id):
    found = ehr.prefetch(f"Encounter?patient={patient_id}")["entry"]
    return max((entry["resource"] for entry in found), key=lambda e: e["period"]["start"])
