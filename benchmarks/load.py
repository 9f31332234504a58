"""A site on loopback for the capacity and fault runs: its ward, its processes and its callers."""

import gc
import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple
from uuid import uuid4

from cds_hooks.requests import Hook
from sepsis_cds.demo.ward import ICU, synthetic_ward
from sepsis_engine import HOUR, Reading, start_of_hour
from sepsis_engine.orders import ORDERS
from tests.sepsis_cds.processes import site_file, until_answering

URL = "https://cds.example"
VITALS = ("heart_rate", "resp_rate", "temperature", "spo2", "sys_bp", "dias_bp", "urine_output")
PANELS = (ORDERS["bmp"].yields, ORDERS["cbc"].yields)
LABS = PANELS[0] + PANELS[1]


def intensive_care(now, beds, past_hours, future_hours=0):
    """The synthetic ward's patients, all with hourly vital signs and daily labs."""
    admitted = start_of_hour(now) - past_hours * HOUR

    def charted(patient):
        for hour in range(past_hours + future_hours):
            time = admitted + (hour + 0.5) * HOUR
            measured = patient.body.measure(VITALS + (() if hour % 24 else LABS), time)
            yield from (Reading(name, value, time, time) for name, value in measured.items())

    return [
        replace(patient, unit=ICU, admitted=admitted, readings=list(charted(patient)))
        for patient in synthetic_ward(now, size=beds, future_hours=0)
    ]


def settings_file(folder, ehr, base, database, signer, requests_per_second):
    """For the simulated EHR in whichever mode it is."""
    config = ehr.config(base, folder)
    more = f'database = "{database}"\npolling.history_hours = 0'
    path = site_file(folder, base, URL, signer, more, requests_per_second)
    if config.vendor == "epic":
        auth = config.auth
        epic = (
            f'ehr.vendor = "epic"\nehr.encounter_classes = {json.dumps(config.encounter_classes)}\n'
            f'ehr.census = {{kind = "list", lists = {json.dumps(config.census.lists)}}}\n'
            f'ehr.auth = {{client_id = "{auth.client_id}", token_url = "{auth.token_url}", '
            f'kind = "smart", key_file = "{auth.key_file}"}}'
        )
        path.write_text(path.read_text().replace('ehr.auth.kind = "none"', epic))
    return path


@contextmanager
def process(port, *module_and_arguments):
    command = [sys.executable, "-m", *map(str, module_and_arguments), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as running:
        try:
            until_answering(running, f"http://127.0.0.1:{port}/healthz")
            yield running
        finally:
            running.kill()


class Planned(NamedTuple):
    after: float
    """Seconds into the run."""
    path: str
    token: str
    head: bytes
    prefetch: bytes
    charted: bytes | None
    """The time of the prefetch's new value."""


class Answered(NamedTuple):
    seconds: float
    """From when the call was due, so that a stall counts against every call that it delays."""
    status: int | None
    cards: list


def plan_calls(patient_ids, per_second, seconds, sign, prefetches=None, begins=None):
    """Calls at random moments. With `prefetches`, a tenth of them carry one with a new value."""
    rng, after, calls = random.Random(0), 0, []
    for number in range(int(per_second * seconds)):
        after += rng.expovariate(per_second)
        heavy = prefetches and number % 10 == 0
        patient_id = rng.choice(list(prefetches) if heavy else patient_ids)
        hook = rng.choice(list(Hook))
        context = {"userId": f"Practitioner/{rng.randrange(500)}", "patientId": patient_id}
        head = json.dumps({"hook": hook, "hookInstance": str(uuid4()), "context": context})
        path = f"/cds-services/{hook}"
        prefetch = prefetches[patient_id] if heavy else b"null"
        charted = heavy and (begins + timedelta(seconds=after - 10)).isoformat().encode()
        token = sign(URL + path, after)
        calls.append(Planned(after, path, token, head[:-1].encode(), prefetch, charted))
    return calls


def make_calls(calls, ports):
    """Round the ports in turn, as a load balancer would. Run it in a process of its own."""
    gc.disable()  # Its pauses would be counted against the service.
    began = time.perf_counter()

    def call(planned, port):
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        body = b'%s, "prefetch": %s}' % (planned.head, planned.prefetch)
        if planned.charted:
            body = body.replace(b"NEW-TIME", planned.charted, 2)
            body = body.replace(b"NEW-ID", uuid4().hex.encode(), 1)
        try:
            connection.request(
                "POST", planned.path, body, {"Authorization": f"Bearer {planned.token}"}
            )
            reply = connection.getresponse()
            status, cards = reply.status, json.loads(reply.read()).get("cards", [])
        except (OSError, HTTPException, ValueError):
            status, cards = None, []
        finally:
            connection.close()
        return Answered(time.perf_counter() - began - planned.after, status, cards)

    with ThreadPoolExecutor(64) as pool:
        answers = []
        for number, planned in enumerate(calls):
            time.sleep(max(began + planned.after - time.perf_counter(), 0))
            answers.append(pool.submit(call, planned, ports[number % len(ports)]))
        return [answer.result() for answer in answers]
