"""This process among the others on its database. Replicas with different settings must not fight.

Only the monitors with the leading settings do any work. Those are the settings that keep the most
live and, of equals, the ones that have run longest. So a rolling restart hands over when the last
old monitor stops, and a stray silent process changes nothing.
"""

import threading
from datetime import timedelta
from uuid import uuid4

import structlog

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.state.step import Setup
from sepsis_cds.store import Database, leases, replicas, work
from sepsis_cds.store.replicas import Replica
from sepsis_cds.trail import Chain, seals
from sepsis_engine import Clock

BEAT = timedelta(seconds=10)

_log = structlog.get_logger()


class Membership:
    def __init__(
        self, setup: Setup, database: Database, chain: Chain, clock: Clock, ehr: Ehr
    ) -> None:
        self._setup, self._database, self._chain = setup, database, chain
        self._clock, self._ehr, self._lock = clock, ehr, threading.Lock()
        self._own = Replica(str(uuid4()), setup.active.config.key, None, clock(), clock())
        self._configs: set[int] = set()
        self.agrees = True
        """Whether this process has the settings that the working monitors have."""
        self.leads = False
        """Whether it is one of those monitors."""

    def beat(self, monitors: bool = False) -> None:
        """Says that this process is running, and finds out who else is."""
        http = self._ehr.http
        if http.clocks_differ:
            self._ask_the_time()
        with self._lock:
            own, now = (
                self._own,
                self._clock() + (http.skew if http.clocks_differ and http.skew else timedelta()),
            )
            standing = self._standing() if monitors or own.standing is not None else None
            if self._configs and standing == own.standing and abs(now - own.seen) < BEAT / 2:
                return
            self._join(own._replace(standing=standing, seen=now))

    def leave(self) -> None:
        with self._database.writing_one() as db:
            replicas.leave(db, self._own.id, self._clock())

    def _join(self, own: Replica) -> None:
        with self._database.writing() as db:
            replicas.beat(db, own)
            running = replicas.running(db, own.seen)
            monitors = (each for each in running if each.standing is not None)
            leader = min(
                monitors, key=lambda r: (-(r.standing or 0), r.started, r.config), default=own
            )
            configs = {each.config for each in running}
            leads = own.standing is not None and (own.config, own.standing) == (
                leader.config,
                leader.standing,
            )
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

    def _standing(self) -> int:
        """A monitor whose clock is wrong works only if no other can."""
        settings = self._setup.settings
        live = sum(settings.mode_of(unit) is Mode.LIVE for unit in (None, *settings.units))
        return -1 if self._ehr.http.clocks_differ else live

    def _ask_the_time(self) -> None:
        """A replica that stands by makes no other request, so it would not see a repair."""
        try:
            self._ehr.client.capabilities(self._ehr.deadline(BEAT.seconds / 5))
        except EhrError as error:
            _log.warning("clock_unchecked", kind=error.kind)
