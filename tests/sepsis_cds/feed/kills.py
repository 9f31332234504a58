"""A real service process that is killed again and again, while senders resend."""

import random
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta
from itertools import count

from sqlalchemy import func, select

from sepsis_cds.audit.verify import verify
from sepsis_cds.demo.ehr.dialect import MRN_SYSTEM
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.store import Database
from sepsis_cds.store.read_only import examining
from sepsis_cds.store.schema import inbox, readings
from sepsis_cds.trail.chain import read_keys
from sepsis_engine import utc_now
from tests.hl7v2 import FEED_TOML, Sender, labs
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.processes import free_port, site_file, started
from tests.simulation import served


def kill_under_load(folder, database, kills, senders=4, beds=8):
    """How often each result was acknowledged and stored, and the trail's problems."""
    ward, port, rng = (
        synthetic_ward(utc_now(), size=beds, future_hours=1),
        free_port(),
        random.Random(0),
    )
    acknowledged, finishing, numbers = [], threading.Event(), count()

    def keep_sending(own):
        sender = None
        while not finishing.is_set():
            number = next(numbers)
            drawn = utc_now() - timedelta(seconds=number % 36_000)
            message = labs(
                own[number % len(own)].mrn,
                utc_now(),
                {"sodium": 120 + number % 3000 / 100},
                drawn,
                order=number + 1,
            )
            # As when an acknowledgement is lost, every tenth is sent again though it was answered.
            for _ in range(1 + (number % 10 == 0)):
                while True:
                    with suppress(OSError):
                        sender = sender or Sender(port)
                        assert sender.send(message)[0] == "AA"
                        break
                    sender = sender and sender.socket.close()
                    time.sleep(0.05)
            acknowledged.append(number + 1)
            time.sleep(0.005)
        sender.socket.close()

    with served(ScriptedEhr(ward, utc_now)) as ehr_url:
        more = (
            f'database = "{database}"\npolling.history_hours = 0\nehr.mrn_system = "{MRN_SYSTEM}"'
        )
        config = site_file(folder, ehr_url, more=f"{more}\nfeed.port = {port}\n{FEED_TOML}")
        threads = [
            threading.Thread(target=keep_sending, args=[ward[n::senders]], daemon=True)
            for n in range(senders)
        ]
        for thread in threads:
            thread.start()
        for run in range(kills + 1):
            with started(
                "serve", "--role", "monitor", "--config", config, "--port", free_port()
            ) as process:
                before = len(acknowledged)
                _until(process, lambda before=before: len(acknowledged) > before + 10)
                time.sleep(rng.uniform(0.2, 1.5))
                if run == kills:
                    finishing.set()
                    _until(process, lambda: not any(thread.is_alive() for thread in threads))
                    stored, problems = _reckon(process, folder, database)
    return Counter(acknowledged), stored, problems


def _until(process, done):
    deadline = time.monotonic() + 120
    while not done():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _reckon(process, folder, url):
    unused = select(func.count()).select_from(inbox).where(inbox.c.state != "used")
    from_feed = select(readings.c.observation).where(readings.c.observation.startswith("hl7:"))
    with closing(Database(url)) as database, database.reading() as db:
        _until(process, lambda: not db.scalar(unused))
        process.kill()
        process.wait()
        stored = Counter(int(name.split(":")[2]) for name in db.scalars(from_feed))
    with examining(url) as db:
        return stored, verify(db, read_keys([folder / "audit.key"])).sentences()
