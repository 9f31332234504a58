"""One seeded day: the real service, a true hospital, and faulty parts between them.

Everything runs in turn on a clock that the day moves, so a seed always gives the same day.
"""

import heapq
import json
import random
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

import stamina
import structlog
from sqlalchemy import select

from sepsis_cds.config.secret_files import write_secret
from sepsis_cds.demo.ehr import Fault
from sepsis_cds.demo.ehr.dialect import MRN_SYSTEM
from sepsis_cds.state.membership import BEAT
from sepsis_cds.store import inbox
from sepsis_cds.store.schema import work
from sepsis_engine import HOUR
from tests.hl7v2 import FEED
from tests.issuer import ISS, Signer
from tests.sepsis_cds.harness import EHR_URL, PAGER_URL, URL
from tests.sepsis_cds.simulation.engine import Engine
from tests.sepsis_cds.simulation.hospital import MINUTE, MODES, PLACES, Hospital
from tests.sepsis_cds.simulation.oracle import BrokenPropertyError, Oracle
from tests.sepsis_cds.simulation.pagers import FIRST, PATHS, SECOND, Pagers
from tests.sepsis_cds.simulation.replica import Killed, Replica

BEDS, CALM_END = 3, 3 * HOUR
_STARTS = (datetime(2026, 3, 1, 12, 2, tzinfo=UTC), datetime(2026, 10, 31, 22, 2, tzinfo=UTC))
"""The second day has the hour that Chicago's clocks repeat."""
_SOON = timedelta(seconds=15)
_OF_THE_EHR = ("ehr_down", "ehr_hangs", "ehr_flaky", "ehr_withholds", "chart_restricted")
_OF_PAGERS = ("pager_down", "pager_hangs", "pager_loses_replies", "pager_trickles")
_OF_THE_FEED = (
    "feed_silent",
    "feed_omits_unit",
    "feed_behind",
    "feed_loses",
    "feed_reorders",
    "feed_cuts_frames",
)
_OF_THE_SERVICE = (
    "disk_full",
    "wrong_clock",
    "kill",
    "downtime",
    "stray_replica",
    "rolling_restart",
)
_ANSWERS = (
    "acknowledged",
    "suspected_sepsis",
    "suspected_sepsis",
    "not_sepsis",
    "will_reassess",
    "comfort_care",
)


def simulate(seed, folder, database=None, replicas=1):
    """Returns the day, or raises an error that says how to replay it."""
    with stamina.set_testing(True, attempts=2, cap=True), structlog.testing.capture_logs() as logs:
        day = Day(seed, folder, database or f"sqlite:///{folder / 'site.db'}", replicas, logs)
        try:
            day.run()
        except Exception as error:
            replay = f"python -m benchmarks.simulation --seed {seed}" + " --postgresql" * bool(
                database
            )
            story = "\n".join(day.story[-25:])
            error.add_note(f"{story}\nSeed {seed} failed at {day.now}. Replay it with: {replay}")
            raise
        finally:
            day.close()
    return day


class Day:
    def __init__(self, seed, folder, database, replicas, logs):
        self.rng = rng = random.Random(seed)
        self.folder, self.signer, self.zone = folder, Signer(), ZoneInfo("America/Chicago")
        self.now, self.is_epic = rng.choice(_STARTS), rng.random() < 0.2
        self.interval = rng.choice((5, 10, 15, 15, 15, 15)) * MINUTE
        self.engine_style = rng.choice((None, "offset", "offset", "bare", "abroad"))
        self.faults, self.story, self._logs, self.doses = {}, [], logs, set()
        self._agenda, self._order, self._stepped = [], count(), self.now
        self.clock_was_wrong = self.is_working = False
        self.pagers_are_up_since, self.stray, self._undone = self.now, None, set()
        self.oracle, self.pagers = Oracle(self), Pagers(self)
        self.engine = Engine(self, self.engine_style) if self.engine_style else None
        send = self.engine.take if self.engine else lambda _: None
        self.hospital = Hospital(rng, lambda: self.now, self.is_epic, send, self.oracle.changed)
        self.settings = self._settings(database)
        self.replicas = [Replica(self) for _ in range(replicas)]

    @property
    def is_running(self):
        """Whether some replica can do the work that needs neither the EHR nor the feed."""
        return "disk_full" not in self.faults and any(not each.offset for each in self.replicas)

    @property
    def is_healthy(self):
        return self.is_running and not self.faults.keys() & {*_OF_THE_EHR, "wrong_clock"}

    def listener(self):
        return self.replicas[0].service.feed.listener if self.replicas else None

    def was_undone(self, message):
        return message in self._undone or message.kind not in (
            "ADT^A01",
            "ADT^A02",
            "ADT^A03",
            "ADT^A08",
            "ADT^A17",
        )

    def run(self):
        rng, start = self.rng, self.now
        end, faults_end = start + 24 * HOUR, start + 24 * HOUR - CALM_END
        for _ in range(BEDS):
            self.hospital.admit(rng.choice(("MICU", "MICU", "4 West")))
        self._every(45 * MINUTE, self._chatter, end - HOUR / 2)
        self._every(
            5 * HOUR,
            lambda: list(map(self.hospital.chart_vitals, self.hospital.present)),
            faults_end,
        )
        for action, times in (
            (self._worsen, 7),
            (self._move, 7),
            (self._respond, 6),
            (self._mishap, 5),
            (self._fault, 8),
        ):
            for _ in range(times):
                self._at(start + rng.randrange(20, 19 * 60) * MINUTE, action)
        self._faults_end = faults_end
        while self.now < end:
            self._step()
            self._stepped = self.now
            tick = start + ((self.now - start) // self.interval + 1) * self.interval
            self.now = max(self.now + timedelta(seconds=1), min(tick, *self._pressing()))
        self.oracle.check_the_end()

    def close(self):
        if self.engine:
            self.engine.close()
        for replica in filter(None, (*self.replicas, self.stray)):
            replica.close()

    def _step(self):
        self.hospital.show_what_is_due()
        while self._agenda and self._agenda[0][0] <= self.now:
            heapq.heappop(self._agenda)[-1]()
        are_up = all(map(self.pagers.is_up, PATHS))
        self.pagers_are_up_since = (self.pagers_are_up_since or self.now) if are_up else None
        self.oracle.note_the_faults()
        if self.engine:
            self.engine.send_what_is_due()
        everyone = list(filter(None, (*self.replicas, self.stray)))
        if len(everyone) > 1 and "disk_full" not in self.faults:
            self._beat_meanwhile(everyone)
        for replica in self.rng.sample(everyone, len(everyone)):
            self.is_working = True
            try:
                replica.work()
            except Killed:
                self._say("a replica is killed")
                self.replicas.remove(replica)
                replica.abandon()
                self._at(
                    self.now + self.rng.choice((1, 15, 300)) * timedelta(seconds=1), self._start
                )
                self.oracle.running_since = self.oracle.healthy_since = None
            finally:
                self.is_working = False
        self._no_unexplained_errors()
        self.oracle.check()
        if self.faults.keys() & {"disk_full", "wrong_clock"} and self.replicas:
            self.oracle.check_readiness(self.replicas[0])

    def _beat_meanwhile(self, everyone):
        """Real replicas beat all through the minutes that the day skips between its steps."""
        self.now -= BEAT
        for replica in everyone if self.now > self._stepped else ():
            replica.service.runner.membership.beat(monitors=True)
        self.now += BEAT

    def _pressing(self):
        """When something is due that cannot wait for the next round of polls."""
        times = [self._agenda[0][0] if self._agenda else None, self.hospital.next_shown()]
        for own in self.oracle.of.values():
            times += (
                at + MINUTE + _SOON for at in own.possible_since.values() if at + MINUTE >= self.now
            )
        if self.is_running:
            with self.replicas[0].service.database.reading() as db:
                times += [self.now + _SOON] * len(inbox.waiting(db, 1))
                for row in db.execute(
                    select(work).where(work.c.kind.startswith("page") | (work.c.priority == 0))
                ):
                    is_page = row.kind.startswith("page")
                    if (
                        self.pagers.is_up(row.kind.rpartition("example")[2])
                        if is_page
                        else self.is_healthy
                    ):
                        times.append(
                            max(
                                row.due,
                                min(row.leased or row.due, self.now + 2 * _SOON),
                                self.now + _SOON,
                            )
                        )
        return [*filter(None, times), self.now + HOUR]

    def _no_unexplained_errors(self):
        errors, self._logs[:] = [line for line in self._logs if line.get("exc_info")], []
        if errors and "disk_full" not in self.faults:
            raise BrokenPropertyError(f"the service failed: {errors[0]}")

    # The hospital's day.

    def _chatter(self):
        """Routine traffic keeps each of the feed's streams live."""
        if stays := [stay for stay in self.hospital.present if stay.mode != "off"]:
            stay = self.rng.choice(stays)
            self.hospital.chart(stay, {"heart_rate": self.rng.randint(68, 76)})
            if self.engine:
                self.hospital.chart(stay, {"sodium": self.rng.randint(138, 142)})
                self.hospital.update(stay)

    def _worsen(self):
        rng, hospital = self.rng, self.hospital
        if not (stay := self._anyone()):
            return
        value = rng.choice(
            (1.1, rng.randint(41, 90) / 10, rng.randint(41, 90) / 10, rng.randint(41, 90) / 10)
        )
        self._say(f"{stay.record} has a lactate of {value}")
        results = hospital.chart(stay, {"lactate": value}, rng.choice((0, 10, 45)) * MINUTE)
        if results and rng.random() < 0.25:
            self._soon(60, lambda: self._cancel_order(stay, results[0]))
        # What follows a warning closely is what tests its pages and answers.
        for follow in (self._move, self._respond, self._fault):
            if rng.random() < 0.35:
                self._soon(25, lambda follow=follow: follow(stay))

    def _cancel_order(self, stay, result):
        self._say(f"{stay.record}'s lactate of {result.value} is cancelled")
        self.hospital.cancel_order(stay, result)

    def _move(self, stay=None):
        rng, hospital = self.rng, self.hospital
        if (stay := stay or self._anyone()) is None or stay.left:
            return
        if rng.random() < 0.3:
            self._say(f"{stay.record} is discharged")
            hospital.discharge(stay)
            told = self.oracle.of[stay].last_change
            again = stay.record if rng.random() < 0.3 and not stay.wrong_records else None
            if rng.random() < 0.5:
                self._soon(20, lambda: self._undo(stay, told, hospital.cancel_discharge))
            else:
                self._soon(120, lambda: self._admit(again))
            return
        home, unit = stay.unit, rng.choice([each for each in PLACES if each != stay.unit])
        self._say(f"{stay.record} moves to {unit}")
        hospital.transfer(stay, unit, rng.choice(("A02", "A02", "A17")))
        told = self.oracle.of[stay].last_change
        if rng.random() < 0.15:
            self._soon(10, lambda: self._undo(stay, told, hospital.cancel_transfer))
        elif unit in MODES:
            self._soon(120, lambda: self._come_back(stay, unit, home))

    def _admit(self, record):
        stay = self.hospital.admit(self.rng.choice(("MICU", "4 West", "East ICU")), record)
        self._say(f"{stay.record} is admitted to {stay.unit}")

    def _come_back(self, stay, away, home):
        if stay.unit == away:
            self._say(f"{stay.record} comes back to {home}")
            self.hospital.transfer(stay, home)

    def _undo(self, stay, told, cancel):
        if self.oracle.of[stay].last_change is told:
            self._say(f"{stay.record}'s {told.kind} is cancelled")
            self._undone.add(told)
            cancel(stay)

    def _respond(self, stay=None, answer=None):
        """A clinician answers the latest page, or a card that they have just been shown."""
        rng, stay = self.rng, stay or self._anyone(warned=True)
        if not (
            stay
            and not stay.left
            and self.replicas
            and self.is_healthy
            and self.oracle._is_sure(stay)
        ):
            return
        replica, answer = rng.choice(self.replicas), answer or rng.choice(_ANSWERS)
        pages = [
            page
            for page in self.pagers.received
            if json.loads(page.content)["patient"] == stay.record
        ]
        if pages and (answer == "resume" or rng.random() < 0.5):
            is_taken = replica.answer_page(pages[-1], answer).raise_for_status().json()["applied"]
        elif cards := [card for card in replica.cards(stay.record) if card["indicator"] != "info"]:
            self.oracle._follow_the_trail()
            is_taken = (
                "notes" not in replica.respond(cards[0], reason=answer).raise_for_status().json()
            )
        else:
            return
        self.oracle.ledger.watch([replica.state(stay.record)])
        self._say(f"{stay.record}: {answer}, {'taken' if is_taken else 'not taken'}")
        if not is_taken:
            self.oracle.of[stay].state, self.oracle.of[stay].before_dismissal = None, None
            return
        self.oracle.answered(stay, answer, replica.state(stay.record).scores.latest.id)
        self.oracle._follow_the_trail()
        if answer == "suspected_sepsis":
            self._soon(30, lambda: self._treat(stay))
            self._soon(
                120, rng.choice((lambda: self._forget_doses(stay), lambda: self._move(stay)))
            )
        slips = {
            "suspected_sepsis": ("not_sepsis", "withdraw_confirmation"),
            "not_sepsis": ("resume", "suspected_sepsis"),
        }
        if answer in slips and rng.random() < 0.5:
            self._soon(40, lambda: self._respond(stay, rng.choice(slips[answer])))

    def _treat(self, stay):
        self._say(f"{stay.record} has cultures, antibiotics and fluids")
        self.doses.add(self.now)
        self.hospital.ehr.draw_cultures(stay.record)
        for name in ("cefepime 2 g IV", "lactated Ringer's bolus"):
            self.hospital.ehr.give(stay.record, name, by_line=True)

    def _forget_doses(self, stay):
        self._say(f"the EHR stops showing {stay.record}'s doses")
        self.hospital.ehr.records[stay.record].doses.clear()

    def _mishap(self):
        """A slip at registration, or in the interface engine."""
        rng, hospital, stay = self.rng, self.hospital, self._anyone()
        kind = rng.choice(
            ("merge", "move_visit", *(("replay", "replay", "foreign", "idle") * bool(self.engine)))
        )
        is_first_stay = stay and sum(each.record == stay.record for each in hospital.stays) == 1
        if (
            kind in ("merge", "move_visit")
            and is_first_stay
            and not stay.former
            and hospital.is_shown
        ):
            self._say(f"{stay.record}: {kind}")
            getattr(hospital, kind)(stay)
            if kind == "merge" and rng.random() < 0.6:
                self._soon(180, lambda: self._unmerge(stay))
        elif kind == "replay":
            old = [
                m
                for m in self.engine.sent
                if m.kind in ("ADT^A01", "ADT^A02", "ADT^A08") and m.made < self.now
            ]
            moved_on = [
                m
                for m in old
                if m.unit != m.stay.unit and not (m.stay.former or m.stay.wrong_records)
            ]
            for message in rng.sample(moved_on, min(len(moved_on), 2)):
                self._say(
                    f"{message.stay.record}'s {message.kind} of {message.made:%H:%M} is replayed"
                )
                self.engine.replay(message)
        elif kind == "foreign" and stay:
            self._say(f"a stranger's result has {stay.record}'s number")
            hospital.foreign_result(stay)
        elif kind == "idle":
            self._say("100 idle connections are opened")
            self.engine.open_idle_connections()

    def _unmerge(self, stay):
        if not stay.left and self.hospital.is_shown:
            self._say(f"{stay.record} is parted from {stay.former}")
            self.hospital.unmerge(stay)

    # The faults.

    def _fault(self, stay=None):
        rng = self.rng
        name = rng.choice(
            (
                *_OF_THE_EHR,
                *_OF_PAGERS,
                *_OF_PAGERS[:2],
                *_OF_THE_SERVICE,
                *_OF_THE_FEED * bool(self.engine),
            )
        )
        lasts = min(rng.choice((3, 20, 60, 200)) * MINUTE, self._faults_end - self.now)
        of_the_service = name in _OF_THE_SERVICE and (
            self.faults.keys() & {*_OF_THE_SERVICE} or not self.replicas
        )
        if name in self.faults or of_the_service or lasts <= timedelta():
            return
        stay = stay or self._anyone()
        details = {
            "pager_down": rng.choice((*PATHS, "all", "all")),
            "pager_hangs": rng.choice(PATHS),
            "feed_omits_unit": stay and stay.unit,
            "feed_behind": 90 * MINUTE,
            "feed_reorders": 20 * MINUTE,
            "chart_restricted": stay and stay.record,
            "wrong_clock": rng.choice((8, 8, -8)) * HOUR,
        }
        self.faults[name] = details.get(name, True)
        self._say(f"{name} ({self.faults[name]}) for {lasts}")
        end = getattr(self, f"_begin_{name}", lambda: None)()
        self._apply_to_the_ehr()
        self._at(self.now + lasts, lambda: self._end(name, end))

    def _end(self, name, undo):
        self._say(f"{name} ends")
        del self.faults[name]
        self._apply_to_the_ehr()
        if undo:
            undo()

    def _apply_to_the_ehr(self):
        faults, own = self.faults, self.hospital.ehr.faults
        own.outage, own.forbidden = "ehr_down" in faults, {faults.get("chart_restricted")}
        # Only Epic says that it has left results out. No client can see that another server has.
        own.withheld = {"laboratory"} if "ehr_withholds" in faults and self.is_epic else set()
        kinds = (Fault.SERVER_ERROR, Fault.TIMEOUT, Fault.CUT_OFF, Fault.OTHER_PATIENT)
        own.at_random(0.1 * ("ehr_flaky" in faults), self.rng.random(), kinds)

    def _begin_feed_behind(self):
        self.faults["feed_restamps"] = True
        return lambda: self.faults.pop("feed_restamps")

    def _begin_wrong_clock(self):
        replica, self.clock_was_wrong = self.replicas[0], True
        replica.offset = self.faults["wrong_clock"]
        return lambda: setattr(replica, "offset", timedelta())

    def _begin_kill(self):
        replica = self.rng.choice(self.replicas)
        replica.dies_at = self.rng.choice(("before a page", "after a page", "request", "commit"))
        if replica.dies_at == "before a page":
            self._worsen()
        return lambda: setattr(replica, "dies_at", None)

    def _begin_downtime(self):
        stopped, self.replicas = self.replicas, []
        for replica in stopped:
            replica.close()
        return lambda: [self._start() for _ in stopped]

    def _begin_stray_replica(self):
        units = {name: unit | {"mode": "silent"} for name, unit in self.settings["units"].items()}
        self.stray = Replica(self, mode="silent", units=units)

        def stop():
            self.stray = self.stray.close()

        return stop

    def _begin_rolling_restart(self):
        self.settings["change"] = {"reason": f"{self.now}"}
        old = list(self.replicas)
        self.replicas += [Replica(self) for _ in old]

        def stop_the_old():
            for replica in old:
                self.replicas.remove(replica)
                replica.close()

        return stop_the_old

    def _start(self):
        self.replicas.append(Replica(self))

    # Plumbing.

    def _settings(self, database):
        folder, host = self.folder, PAGER_URL.removesuffix("/in")
        for secret in ("audit.key", "paging.key"):
            write_secret(folder / secret)
        units = {name: {"mode": MODES.get(name)} for name in PLACES}
        for setting, paths in (("paging", FIRST), ("escalation", SECOND)):
            for name, path in paths.items():
                units[name][setting] = {"url": host + path}
        feed = {
            "authorities": {"HOSP": MRN_SYSTEM, "MR": MRN_SYSTEM},
            "units": {"4W": "4 West", "OR": "Theatre", "HOSP": "Hospice"},
            "silent_minutes": 60,
        }
        second = {"url": f"{host}/rapid-response"}
        return {
            "mode": "live",
            "public_url": URL,
            "database": database,
            "ehr": self.hospital.ehr.config(
                EHR_URL, folder, self.rng.random() < 0.1, zone=self.zone.key
            ),
            "audit": {"key_file": folder / "audit.key"},
            "trust": {
                "issuers": [{"iss": ISS, "jwks_file": self.signer.write_keys(folder / "keys")}]
            },
            "paging": {
                "url": PAGER_URL,
                "secret_file": folder / "paging.key",
                "escalation": second,
            },
            "polling": {"interval_minutes": self.interval / MINUTE},
            "units": units,
            "feed": FEED | feed if self.engine else None,
        }

    def _anyone(self, warned=False):
        present = self.hospital.present
        present = [stay for stay in present if self.oracle.of[stay].state or not warned]
        return self.rng.choice(present) if present else None

    def _at(self, time, action):
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def _soon(self, minutes, action):
        self._at(
            min(self.now + self.rng.randint(1, minutes) * MINUTE, max(self._faults_end, self.now)),
            action,
        )

    def _every(self, span, action, until):
        for number in range(1, (until - self.now) // span + 1):
            self._at(self.now + number * span, action)

    def _say(self, what):
        self.story.append(f"{self.now:%d %H:%M:%S} {what}")
