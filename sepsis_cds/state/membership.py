"""Choosing which replicas on a database do the work, when their settings differ.

Only the monitors with the leading settings do any work, so that replicas do not undo each other's.
The leading settings are those that keep the most units live and, of equals, the ones that have run
longest. So a rolling restart hands over when the last old monitor stops, and a stray silent process
changes nothing.
"""

import threading
from datetime import datetime, timedelta
from uuid import uuid4

import structlog

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.state.step import Setup
from sepsis_cds.store import Database, leases, replicas, work
from sepsis_cds.store.replicas import PRESUMED_DEAD, Replica
from sepsis_cds.trail import Chain, seals
from sepsis_engine import Clock

BEAT = timedelta(seconds=10)

_ALL_UNITS = 10**6
"""The number of units that a site which is live by default counts as having.

It is large so that such a site outranks any site that lists its live units.
"""

_log = structlog.get_logger()


class Membership:
    def __init__(
        self, setup: Setup, database: Database, chain: Chain, clock: Clock, ehr: Ehr
    ) -> None:
        self._setup, self._database, self._chain = setup, database, chain
        self._clock, self._ehr, self._lock = clock, ehr, threading.Lock()
        self._own = Replica(str(uuid4()), setup.active.config.key, None, clock(), clock())
        self._configs: set[int] = set()
        self._heard: dict[str, tuple[datetime, datetime]] = {}
        """Each replica's last beat, by its own clock and by ours."""
        self.agrees = True
        """Whether this process has the settings that the working monitors have."""
        self.leads = False
        """Whether this process is one of the monitors that do the work."""

    def beat(self, monitors: bool = False) -> None:
        """Records that this process is running, and finds out which other replicas are."""
        http = self._ehr.http
        if http.clocks_differ and abs(http.corrected(self._clock()) - self._own.seen) >= BEAT / 2:
            self._ask_the_time()
        with self._lock:
            own, now = self._own, http.corrected(self._clock())
            standing = self._standing() if monitors or own.standing is not None else None
            if self._configs and standing == own.standing and abs(now - own.seen) < BEAT / 2:
                return
            self._join(own._replace(standing=standing, seen=now))

    def leave(self) -> None:
        with self._database.writing() as db:
            replicas.leave(db, self._own.id, self._clock())
            if self.leads:
                leases.note(db, leases.STOPPED, self._own.seen)

    def _join(self, own: Replica) -> None:
        with self._database.writing() as db:
            running = [own, *self._others(replicas.everyone(db), own.seen)]
            configs = {each.config for each in running}
            replicas.beat(db, own._replace(disagrees=len(configs) > 1))
            monitors = (each for each in running if each.standing is not None)
            leader = min(monitors, key=_rank, default=own)
            is_alike = (own.config, own.standing) == (leader.config, leader.standing)
            leads = own.standing is not None and is_alike
            if leads and not self.leads:
                # A unit that has gone live must get its warnings at once.
                work.hurry_scores(db, self._clock())
                leases.make_due(db, leases.CENSUS, self._clock())
            if leads and len(self._configs) > len(configs) == 1:
                seals.record_change(db, self._chain, self._setup.active, self._clock())
        if len(configs) > 1 and configs != self._configs:
            _log.error("replicas_disagree", leading=leads, remedy="Give all the same settings.")
        self._own, self._configs = own, configs
        self.agrees, self.leads = own.config == leader.config, leads

    def _others(self, stored: list[Replica], now: datetime) -> list[Replica]:
        """Returns the other replicas that are still running.

        A replica counts as running if its last beat is recent, or if we have lately seen its row
        change. The second test covers a replica whose clock differs from ours.
        """
        has_looked = abs(now - self._own.seen) <= PRESUMED_DEAD
        before, self._heard = self._heard, {}
        for each in stored:
            seen, heard = before.get(each.id, (each.seen, each.seen))
            self._heard[each.id] = (each.seen, now if has_looked and seen != each.seen else heard)
        return [
            each
            for each in stored
            if each.id != self._own.id
            and any(abs(now - at) <= PRESUMED_DEAD for at in self._heard[each.id])
        ]

    def _standing(self) -> int:
        """Returns this monitor's claim to lead, which is higher the more units it keeps live.

        A monitor whose clock is wrong gets the lowest standing, so it works only if no other can.
        """
        settings = self._setup.settings
        live = [settings.mode_of(unit, self._clock()) is Mode.LIVE for unit in settings.units]
        units = _ALL_UNITS - live.count(False) if settings.mode is Mode.LIVE else sum(live)
        return -1 if self._ehr.http.clocks_differ else units

    def _ask_the_time(self) -> None:
        """Makes a small request to the EHR, to compare its clock with ours again.

        A replica on standby makes no other request, so it would never see that the clocks agree
        again.
        """
        try:
            self._ehr.client.capabilities(self._ehr.deadline(BEAT.seconds / 5))
        except EhrError as error:
            _log.warning("clock_unchecked", kind=error.kind)


def _rank(monitor: Replica) -> tuple[int, datetime, int]:
    return -(monitor.standing or 0), monitor.started, monitor.config
