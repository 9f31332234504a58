"""Hook latency over loopback HTTP, with the JWT check and the audit record on.

    python -m benchmarks.hook_latency

The service runs as `serve --role api` on SQLite, beside a bare FastAPI handler that only
validates the same prefetch with fhir.resources. Every call to the service returns a warning.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles
from uuid import uuid4

import httpx
from fastapi import FastAPI, Request
from fhir.resources.R4B.bundle import Bundle

from sepsis_cds.demo.ward import synthetic_ward
from sepsis_engine import HOUR, utc_now
from tests.issuer import Signer
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import last_admission
from tests.sepsis_cds.processes import free_port, site_file

CALLS, PREFETCHED = 300, 500
PATH = "/cds-services/patient-view"

bare = FastAPI()


@bare.post(PATH)
async def validate_only(request: Request):
    prefetch = (await request.json())["prefetch"]
    for key in ("vitals", "labs"):
        Bundle.model_validate(prefetch[key])
    return {"cards": []}


def prefetch_of(patient_id):
    """A patient in shock, charted four times an hour, cut to the newest 500 Observations."""
    patient = synthetic_ward(utc_now(), size=1, future_hours=1)[0]
    readings = [
        r._replace(time=r.time - shift * HOUR / 4, known=r.known - shift * HOUR / 4)
        for r in patient.readings
        for shift in range(4)
    ]
    ehr = ScriptedEhr([replace(patient, id=patient_id, readings=readings)], utc_now)

    def search(category, most):
        found = ehr.prefetch(f"Observation?patient={patient_id}&category={category}")["entry"]
        found.sort(key=lambda entry: entry["resource"]["effectiveDateTime"], reverse=True)
        assert len(found) >= most
        return {"resourceType": "Bundle", "type": "searchset", "entry": found[:most]}

    return {
        "patient": ehr.prefetch(f"Patient/{patient_id}"),
        "encounter": last_admission(ehr, patient_id),
        "vitals": search("vital-signs", PREFETCHED - 80),
        "labs": search("laboratory", 80),
    }


@contextmanager
def running(port, *command):
    arguments = [sys.executable, "-m", *map(str, command), "--port", str(port)]
    with (
        subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            transport=httpx.HTTPTransport(retries=8),
            timeout=30,
        ) as client,
    ):
        try:
            yield client
        finally:
            process.terminate()


def main():
    signer, port = Signer(), free_port()
    url = f"http://127.0.0.1:{port}"

    def call(client, patient_id, prefetch=None):
        context = {"userId": "Practitioner/1", "patientId": patient_id}
        request = {"hook": "patient-view", "hookInstance": str(uuid4()), "context": context}
        body = json.dumps(request | {"prefetch": prefetch})
        headers = {"Authorization": f"Bearer {signer.token(url + PATH, utc_now())}"}
        began = time.perf_counter()
        reply = client.post(PATH, content=body, headers=headers)
        took = 1000 * (time.perf_counter() - began)
        cards = reply.raise_for_status().json()["cards"]
        assert client is yardstick or cards[0]["suggestions"]
        return took

    with tempfile.TemporaryDirectory() as name:
        config = site_file(Path(name), f"{url}/no-ehr", url, signer)
        serve = ("sepsis_cds", "serve", "--role", "api", "--config", config)
        with (
            running(port, *serve) as service,
            running(free_port(), "uvicorn", "benchmarks.hook_latency:bare") as yardstick,
        ):
            known = prefetch_of("known")
            call(service, "known", known)
            call(yardstick, "known", known)
            times = {"stored assessment": [call(service, "known") for _ in range(CALLS)]}
            for number in range(CALLS // 6):
                stranger = prefetch_of(f"new-{number}")
                newest = known["vitals"]["entry"][0]["resource"]
                newest["id"] = f"changed-{number}"
                for label, arguments in {
                    "prefetch, one value new": (service, "known", known),
                    "prefetch, nothing new": (service, "known", known),
                    "prefetch, patient new": (service, f"new-{number}", stranger),
                    "bare fhir.resources": (yardstick, "known", known),
                }.items():
                    times.setdefault(label, []).append(call(*arguments))

    for label, taken in times.items():
        share = median(taken) / median(times["bare fhir.resources"])
        p95 = quantiles(taken, n=20)[-1]
        print(
            f"{label:24} median {median(taken):6.1f} ms   p95 {p95:6.1f} ms   {share:.2f} of bare"
        )


if __name__ == "__main__":
    main()
