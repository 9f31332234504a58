"""Calls to a real service process while it is killed, or its disk fails."""

import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from uuid import uuid4

import httpx

from sepsis_cds.audit.verify import verify
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.store.audit_records import of_kind
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail import records
from sepsis_cds.trail.chain import read_keys
from sepsis_engine import utc_now
from tests.issuer import Signer
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.processes import free_port, site_file
from tests.simulation import SHOCK, served

_PATH = "/cds-services/patient-view"


class Site:
    """Keeps every card that a client received."""

    def __init__(self, folder, ehr_url, database):
        self.folder, self.database = folder, database
        self.signer, self.port = Signer(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        more = f'database = "{database}"\npolling.history_hours = 1'
        self.config = site_file(folder, ehr_url, self.url, self.signer, more)
        self.received = []
        self._http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def call(self):
        """The status, or None if the connection failed."""
        context = {"userId": "Practitioner/1", "patientId": SHOCK}
        body = {"hook": "patient-view", "hookInstance": str(uuid4()), "context": context}
        token = self.signer.token(self.url + _PATH, utc_now())
        with suppress(httpx.TransportError):
            reply = self._http.post(_PATH, json=body, headers={"Authorization": f"Bearer {token}"})
            self.received += reply.json().get("cards", ())
            return reply.status_code
        return None

    @contextmanager
    def serving(self):
        command = [sys.executable, "-m", "sepsis_cds", "serve", "--config", self.config]
        command += ["--port", str(self.port)]
        log = self.folder / "serve.log"
        with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
            try:
                while self.call() != 200:
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.1)
                yield process
            finally:
                process.kill()

    def kill_under_load(self, seed, clients=4, longest=1.0):
        """Returns how the calls ended. Each client stops at its first cut connection."""
        ended = []

        def keep_calling():
            while status := self.call():
                ended.append(status)
            ended.append(None)

        with self.serving():
            threads = [threading.Thread(target=keep_calling) for _ in range(clients)]
            for thread in threads:
                thread.start()
            time.sleep(random.Random(seed).uniform(longest / 4, longest))
        for thread in threads:
            thread.join()
        return Counter(ended)

    def reckon(self):
        """The cards received without a record of that very card, and the trail's problems."""
        with examining(self.database) as db:
            bodies = (record.body for record in records.read(db, of_kind("hook")))
            recorded = {c["uuid"]: c for body in bodies if (c := json.loads(body).get("card"))}
            outcome = verify(db, read_keys([self.folder / "audit.key"]))
        return [c for c in self.received if recorded.get(c["uuid"]) != c], outcome.sentences()


@contextmanager
def running_site(folder, database):
    ehr = ScriptedEhr(synthetic_ward(utc_now(), size=1, future_hours=2), utc_now, epic=False)
    with served(ehr) as ehr_url:
        yield Site(folder, ehr_url, database)
