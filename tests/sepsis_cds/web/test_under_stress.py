"""Calls while something that they depend on is stuck, or that are far too large."""

import gzip
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import pytest

from fhir_adapter.ehr import EhrError
from sepsis_cds.store import database
from sepsis_cds.web import hooks
from tests.sepsis_cds.harness import septic, well
from tests.sepsis_cds.statements import before_each_statement


def test_a_slow_ehr_holds_only_a_few_calls_and_not_the_probe(hospital, monkeypatch):
    h, answered = hospital(well()).run().skip(minutes=30), threading.Event()

    def stuck(*_, timeout, **__):
        answered.wait(60 if timeout else 0)
        raise EhrError("timeout")

    monkeypatch.setattr(h.service.ehr, "observations", stuck)
    with ThreadPoolExecutor(50) as pool:
        calls = as_completed([pool.submit(h.cards, "well") for _ in range(50)], 50)
        try:
            early = [next(calls).result() for _ in range(46)]
            assert h.client.get("/readyz").status_code == 200
        finally:
            answered.set()
    assert all("not been read" in str(cards) for cards in early)


def test_behind_a_sqlite_lock_calls_do_not_wait_in_turn_and_the_probe_fails(hospital, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.5)
    h, tries = hospital(septic()).run(), []
    with closing(sqlite3.connect(h.folder / "test.db")) as other, ThreadPoolExecutor(20) as pool:
        other.execute("BEGIN IMMEDIATE")
        with before_each_statement(h.service.database, tries.append):
            assert {reply.status_code for reply in pool.map(h.call, ["septic"] * 20)} == {503}
        assert 0 < len(tries) < 10
        assert h.client.get("/readyz").status_code == 503
    assert (h.client.get("/readyz").status_code, len(h.cards("septic"))) == (200, 1)


def test_only_two_large_bodies_are_decoded_at_once(hospital, monkeypatch):
    h, read_call, room = hospital(well()).run(), hooks.read_call, threading.Semaphore(2)

    def counted(*arguments):
        assert room.acquire(blocking=False)
        threading.Event().wait(0.1)
        room.release()
        return read_call(*arguments)

    monkeypatch.setattr(hooks, "read_call", counted)
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda _: h.call("well", padding="x" * 2**21), range(6))
    assert {reply.status_code for reply in replies} == {200}


def test_a_flood_of_empty_objects_is_refused_before_it_is_decoded(cli, hospital, tmp_path):
    reply = hospital(well()).call("well", prefetch={"vitals": [{}] * 200_000})
    assert (reply.status_code, "nearly empty" in reply.text) == (400, True)
    (tmp_path / "x.json.gz").write_bytes(gzip.compress(b"[%s{}]" % (b"{}," * 200_000)))
    assert "nearly empty" in cli("score", tmp_path / "x.json.gz", "-o", tmp_path / "x.csv").err


@pytest.mark.parametrize(("length", "status"), [(5_000, 200), (7_000_000, 400)])
def test_a_comment_is_sealed_only_up_to_a_stated_length(hospital, length, status):
    h = hospital(septic()).run()
    reply = h.respond(h.cards("septic")[0], overrideReason={"userComment": "x" * length})
    assert (reply.status_code, len(h.audit("feedback"))) == (status, status == 200)
