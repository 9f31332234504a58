"""One process of the real service, with a clock, a disk and a life that can each fail."""

import json
import sqlite3
from contextlib import ExitStack
from datetime import timedelta
from functools import cached_property

import httpx
import psycopg
from fastapi.testclient import TestClient
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from sepsis_cds.config.settings import Settings
from sepsis_cds.service import open_service
from sepsis_cds.web.app import create_app
from tests.sepsis_cds.harness import URL, Harness
from tests.sepsis_cds.statements import before_each_statement

_MOST_STEPS = 200
_HOUSEKEEPING = ("tidying", "staff", "treatments", "cases")
"""No property depends on these jobs, so they run only hourly."""
_LARGE_WRITES = ("INSERT INTO readings", "INSERT INTO audit_records", "INSERT INTO inbox")


class Killed(BaseException):
    """The process stops where it stands, as with SIGKILL."""


class Replica(Harness):
    """It has the harness's ways of calling the service, but only the simulation runs its jobs."""

    def __init__(self, day, **settings):
        self.day, self.signer, self.ehr = day, day.signer, day.hospital.ehr
        self.table, self.offset, self.dies_at = day.settings | settings, timedelta(), None
        self._stack = ExitStack()
        transport = httpx.MockTransport(self._route)
        opened = open_service(Settings.model_validate(self.table), self.clock, transport)
        self.service = self._stack.enter_context(opened)
        engine = self.service.database.engine
        self._stack.enter_context(
            before_each_statement(self.service.database, self._before_statement)
        )
        if self.service.database.is_sqlite:
            event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
            engine.dispose()

    def clock(self):
        return self.day.now + self.offset

    @cached_property
    def client(self):
        return TestClient(create_app(self.service), base_url=URL)

    def work(self):
        """Does what is due. While the EHR hangs, the threads that read charts are stuck."""
        for job in self.service.jobs:
            if "ehr_hangs" in self.day.faults and job.name in ("polls", "sweeps"):
                continue
            if job.name in _HOUSEKEEPING and self.day.now.minute >= 15:
                continue
            try:
                steps = next(
                    n for n in range(_MOST_STEPS + 1) if n == _MOST_STEPS or not job.step()
                )
                assert steps < _MOST_STEPS, f"{job.name} never runs out of work"
            except OperationalError:
                if "disk_full" not in self.day.faults:
                    raise

    def abandon(self):
        """Lets go of the connections without any of the goodbyes of a clean stop."""
        self.service.runner.membership.leave = lambda: None
        self.close()

    def _route(self, request):
        if request.url.host == "pager.example":
            self._die_if("before a page")
            reply = self.day.pagers.receive(request, self)
            self._die_if("after a page")
            if reply.is_success and "disk_full" not in self.day.faults and not self.dies_at:
                self.day.oracle.ledger.confirmed_to_sender.add(json.loads(request.content)["id"])
            return reply
        self._die_if("request")
        if "ehr_hangs" in self.day.faults:
            raise httpx.ReadTimeout("simulated", request=request)
        reply = self.ehr.transport().handle_request(request)
        self.day.oracle.saw_request(request, reply)
        return reply

    def _before_statement(self, statement):
        if statement.startswith(_LARGE_WRITES) or "INSERT INTO audit_records" in statement:
            self._die_if("commit")
            if "disk_full" in self.day.faults:
                full = (
                    sqlite3.OperationalError
                    if self.service.database.is_sqlite
                    else psycopg.errors.DiskFull
                )
                raise full("database or disk is full")

    def _die_if(self, moment):
        if self.dies_at == moment and self.day.is_working:
            self.dies_at = None
            raise Killed
