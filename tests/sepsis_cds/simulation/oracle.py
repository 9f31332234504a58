"""The six properties, judged from the true hospital and from what the service's parts have seen.

Nothing here uses the service's own rules for what is owed. The bounds are those of the manual.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta

from cds_hooks.config import REST_OF_STAY
from sepsis_cds.audit.coverage import SCORED, Coverage, downtime
from sepsis_cds.audit.verify import verify
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.state.overview import current_assessment
from sepsis_cds.store import audit_records, patients, readings, replicas
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail import records
from sepsis_cds.trail.chain import read_keys
from sepsis_cds.trail.events import EpisodeChanged
from sepsis_engine import HOUR
from tests.sepsis_cds.harness import LONG_AGO
from tests.sepsis_cds.simulation.hospital import FOREIGN_LACTATE, MINUTE, MODES
from tests.sepsis_cds.simulation.ledger import Ledger
from tests.sepsis_cds.simulation.pagers import path_for

ESCALATES_AFTER = 15 * MINUTE
FHIR_LAG = 4 * MINUTE
SNOOZE_HOURS = {"already_treating": 12, "not_sepsis": 8, "will_reassess": 2}
WAITING, ANSWERED = "waiting", "answered"
_CORRECTIONS = ("ADT^A37", "ADT^A44", "ADT^A45")


class BrokenPropertyError(AssertionError):
    pass


@dataclass
class Expected:
    """What the hospital is entitled to expect of the service about one stay."""

    last_change: object = None
    doubt: timedelta = timedelta()
    """How long everything must work before the service must know where the patient is."""
    doubted_at: object = None
    flagged_since: object = None
    told: object = None
    """When anyone was last paged about the patient, or last answered."""
    state: str | None = None
    """Whether its latest warning is waiting or answered. It is None if either could be so."""
    before_dismissal: tuple | None = None
    warned: object = None
    escalation_from: object = None
    escalated: tuple | None = None
    answered_through: int = 0
    reached: set = field(default_factory=set)
    named: set = field(default_factory=set)
    """The records under which pages have told of the stay."""
    possible_since: dict = field(default_factory=dict)
    confirmed: object = None
    snoozed_until: object = None
    may_be_quiet_until: object = LONG_AGO
    done: set = field(default_factory=set)
    heard: set = field(default_factory=set)
    """The orders whose result the feed has delivered."""
    was_always_live: bool = True


class Oracle:
    def __init__(self, day):
        self.day, self.of = day, defaultdict(Expected)
        self.healthy_since = self.running_since = day.now
        self._seq, self._keys, self._reads, self._news = 0, {}, defaultdict(list), []
        self._were_here = set()
        self._escalations, self.ledger = set(), Ledger(day)
        # A read vouches for three intervals, or with a feed for its own interval and two more.
        self.vouches = 2 * day.interval + max(day.interval, 15 * MINUTE * bool(day.engine_style))

    def fail(self, name, what):
        raise BrokenPropertyError(f"{name}: {what}")

    # What happens in the hospital, and what the parts see.

    def changed(self, stay, message):
        """Without word from the feed, a move may take over an hour to show."""
        own, day = self.of[stay], self.day
        own.last_change, own.doubted_at = message, day.now
        own.doubt = (
            HOUR + 2 * self.vouches if day.engine_style or day.is_epic else self.vouches + FHIR_LAG
        )
        own.possible_since.clear()
        own.was_always_live &= stay.mode == "live"
        if message.kind in (*_CORRECTIONS, "ADT^A40"):
            own.flagged_since = None
        if message.kind in _CORRECTIONS:
            # By FHIR alone, a visit that has been moved looks like a discharge and an admission.
            own.told = None if own.state == WAITING and stay.record not in own.named else own.told
            own.state = own.confirmed = own.snoozed_until = own.before_dismissal = None
            own.escalation_from, own.answered_through = None, 0

    def heard(self, message, is_ambiguous):
        own, now = self.of[message.stay], self.day.now
        if message.about and message.about.retracted and message.about.order in own.heard:
            is_kept = message.stay.mode in ("live", "silent") and self._is_sure(message.stay)
            self._news += [message] * (message.made == now and is_kept)
        elif message.about and not message.about.retracted and self._is_sure(message.stay):
            is_read = message.stay.mode in ("live", "silent") and not is_ambiguous
            own.heard |= {message.about.order} if is_read else set()
        if not (message.stay and message.kind.startswith("ADT")):
            return
        is_latest = message is own.last_change and message.made == now
        if is_latest and message.unit not in ("ICU", "East ICU") and not is_ambiguous:
            own.doubt, own.doubted_at = min(own.doubt, FHIR_LAG + 2 * self.day.interval), now
            self._news += [message] * (message.kind in _CORRECTIONS)
        elif is_ambiguous or (message.made < now and self.day.was_undone(message)):
            own.doubt, own.doubted_at = HOUR + 2 * self.vouches, now

    def answered(self, stay, answer, assessment):
        own, now = self.of[stay], self.day.now
        own.told = now
        if answer == "resume":
            own.snoozed_until = None
            if own.before_dismissal:
                own.state, own.answered_through, own.confirmed, own.done = own.before_dismissal
            else:
                own.state, own.answered_through = None, 0
            own.before_dismissal = None
            own.possible_since.clear()
            return
        if answer == "withdraw_confirmation":
            own.state = own.confirmed = own.before_dismissal = None
            own.answered_through = 0
            return
        if answer in ("not_sepsis", "comfort_care"):
            own.before_dismissal = own.before_dismissal or (
                own.state,
                own.answered_through,
                own.confirmed,
                own.done,
            )
            own.confirmed, own.done = None, set()
        elif answer == "suspected_sepsis":
            own.confirmed = own.confirmed or (own.before_dismissal and own.before_dismissal[2])
            own.snoozed_until, own.before_dismissal = None, None
        elif own.before_dismissal:
            own.before_dismissal = (None, 0, *own.before_dismissal[2:])
        own.state, own.answered_through = ANSWERED, assessment
        if answer in (*SNOOZE_HOURS, "comfort_care"):
            hours = SNOOZE_HOURS.get(answer)
            own.snoozed_until = now + hours * HOUR if hours else REST_OF_STAY
            own.may_be_quiet_until = max(own.may_be_quiet_until, own.snoozed_until)

    def saw_request(self, request, reply):
        if (
            request.url.path.endswith("/Observation")
            and reply.is_success
            and request.method == "GET"
        ):
            self._reads[request.url.params.get("patient")].append(self.day.now)

    def saw_page(self, page, path):
        self._follow_the_trail()
        name, stay = "Never wrongly paged", self._stay_of(page["patient"])
        kind = (page["patient"], page["assessment"], path)
        if not page["escalation"] and self._keys.setdefault(kind, page["id"]) != page["id"]:
            self.fail(name, f"a page went twice under two keys: {page}")
        if stay is None:
            return
        own = self.of[stay]
        is_answered = own.state == ANSWERED and (
            page["escalation"] or page["assessment"] <= own.answered_through
        )
        if is_answered:
            self.fail(name, f"the warning had been answered: {page}")
        if self._is_sure(stay) and (
            stay.mode != "live" or path != path_for(stay.unit, page["escalation"])
        ):
            self.fail(name, f"{path} was paged, but the patient is on {stay.unit}: {page}")

    def delivered(self, page, path):
        self.ledger.accepted.add(page["id"])
        if stay := self._stay_of(page["patient"]):
            own = self.of[stay]
            own.told = self.day.now
            own.reached.add(path)
            own.named.add(page["patient"])
            if page["escalation"] and page["id"] not in self._escalations:
                self._escalations.add(page["id"])
                if (
                    own.state == WAITING
                    and not own.escalation_from
                    and own.escalated == (own.warned, path)
                ):
                    self.fail(
                        "Never wrongly paged", f"an escalation went twice under two keys: {page}"
                    )
                own.escalation_from, own.escalated = None, (own.warned, path)

    def acknowledged(self, reply, control_id):
        if reply.split(b"\r")[1].split(b"|")[2].decode() != control_id:
            self.fail("Honest record", f"message {control_id} was acknowledged as {reply}")

    def refused_connection(self):
        self.fail("Honest record", "the listener turned its own sender away")

    # The checks after every step.

    def check(self):
        day = self.day
        self.healthy_since = self.healthy_since if day.is_healthy else None
        self.running_since = self.running_since if day.is_running else None
        if not day.replicas:
            self.ledger.tick((), None)
            return
        self._follow_the_trail()
        replica = day.replicas[0]
        with replica.service.database.reading() as db:
            states = {patient.id: patient for patient in patients.tracked(db)}
            here = {each.key for each in states.values()}
            self.ledger.watch([*patients.get_all(db, self._were_here - here), *states.values()])
            self._were_here = here
            self.ledger.tick(states.values(), replica)
            for stay in day.hospital.stays:
                own, patient = self.of[stay], states.get(stay.record)
                own.flagged_since = (
                    (own.flagged_since or day.now) if stay.is_flagged(day.now) else None
                )
                if stay is self._stay_of(stay.record):
                    self._never_falsely_low(stay, patient, replica)
                    self._always_paged(stay)
                    self._nothing_erased(stay, patient)
                    self._honest_place(stay, patient)
            self._right_patient(db)
            self._faults_show(db, replica)

    def note_the_faults(self):
        """This comes before the service works, so that health counts from a fault's end."""
        day = self.day
        self.healthy_since = (self.healthy_since or day.now) if day.is_healthy else None
        self.running_since = (self.running_since or day.now) if day.is_running else None

    def _never_falsely_low(self, stay, patient, replica):
        now, since = self.day.now, self.of[stay].flagged_since
        if not (patient and patient.encounter):
            return
        is_storing = not replica.service.database.refuses_writes
        shown = current_assessment(
            patient, replica.clock(), replica.service.settings, is_storing
        ).status
        if shown not in ("low", "medium"):
            return
        if since and not stay.left and now - since > self.vouches + FHIR_LAG:
            self.fail(
                "Never falsely low",
                f"{stay.record} has had a red flag since {since}, and is {shown}",
            )
        if now - max(self._reads[stay.record], default=LONG_AGO) > self.vouches:
            self.fail(
                "Honest record", f"{stay.record} is {shown}, though their chart has not been read"
            )

    def _always_paged(self, stay):
        own, day, name = self.of[stay], self.day, "Always paged"
        can_page = stay.mode == "live" and self._is_sure(stay) and self.running_since
        owed = {}
        if can_page and own.state == WAITING:
            first, second = path_for(stay.unit, False), path_for(stay.unit, True)
            owed = {} if first in own.reached else {first: own.warned}
            owed |= {second: own.escalation_from + ESCALATES_AFTER} if own.escalation_from else {}
        own.possible_since = {
            path: own.possible_since.get(path, day.now) for path in owed if day.pagers.is_up(path)
        }
        for path, since in own.possible_since.items():
            if day.now - max(since, owed[path]) > MINUTE:
                self.fail(
                    name,
                    f"{path} is owed a page of {stay.record} since {max(since, owed[path])}",
                )
        # From end to end: a red flag in the true chart must have reached somebody.
        if can_page and own.flagged_since and self.healthy_since and day.pagers_are_up_since:
            start = max(
                own.flagged_since,
                self.healthy_since,
                own.doubted_at + own.doubt,
                day.pagers_are_up_since,
            )
            if day.now - start > self.vouches + FHIR_LAG and not own.told:
                self.fail(
                    name, f"nobody has heard of {stay.record}'s red flag of {own.flagged_since}"
                )

    def _nothing_erased(self, stay, patient):
        own, now, name = self.of[stay], self.day.now, "Nothing erased"
        if stay.left or not (patient and patient.encounter and self._is_sure(stay)):
            return
        episode = patient.episode
        if own.confirmed and now - own.confirmed < 6 * HOUR:
            if not (episode and episode.confirmed and episode.confirmed.at == own.confirmed):
                self.fail(
                    name, f"{stay.record}'s confirmation of {own.confirmed} has become {episode}"
                )
            done = {
                each.part for each in episode.bundle if each.done and each.part.order != "lactate"
            }
            if own.done - done:
                self.fail(name, f"{stay.record}'s {own.done - done} is no longer done")
            own.done = done
        ends = [snooze.until for snooze in patient.warnings.snoozes(now)]
        if own.snoozed_until and now < own.snoozed_until and own.snoozed_until not in ends:
            self.fail(name, f"{stay.record}'s snooze until {own.snoozed_until} is gone")

    def _honest_place(self, stay, patient):
        of_record = (each for each in self.day.hospital.stays if each.record == stay.record)
        if patient and patient.unit in MODES and all(self.of[s].was_always_live for s in of_record):
            self.fail("Always paged", f"{stay.record} is silenced on {patient.unit}, never theirs")
        if self._is_sure(stay) and (patient and patient.unit) != stay.unit:
            self.fail(
                "Honest record", f"{stay.record} is on {stay.unit}, not {patient and patient.unit}"
            )

    def _right_patient(self, db):
        """What the feed has corrected is checked a minute later, and the rest at the end."""
        now, since = self.day.now, self.healthy_since
        news = [message for message in self._news if now - message.made >= MINUTE]
        self._news = [message for message in self._news if message not in news]
        for message in (each for each in news if since and since <= each.made):
            stay = message.stay
            if message.about and self._counted(db, stay.record) & _marks([message.about]):
                self.fail(
                    "Honest record", f"the cancelled order {message.about.order} still counts"
                )
            is_last = message.other and message is self.of[stay].last_change
            if is_last and self._counted(db, message.other) & _marks(stay.results):
                self.fail("Right patient", f"{stay.record}'s values count for {message.other}")

    def _faults_show(self, db, replica):
        day = self.day
        if day.stray and day.is_healthy and not replicas.disagree(db, day.now):
            self.fail("Honest record", "replicas with different settings show as no fault")
        is_silent = day.engine and day.now - day.engine.last_acknowledged > 65 * MINUTE
        feed = is_silent and FeedHealth.read(db, replica.service.settings.feed, day.now)
        if feed and not feed.silent:
            self.fail("Honest record", "a silent feed shows as no fault")

    def check_readiness(self, replica):
        """A replica that has found out that it cannot work must not say that it is ready."""
        service = replica.service
        is_blind = replica.offset and service.ehr.http.skew
        if (is_blind or service.database.refuses_writes) and replica.client.get(
            "/readyz"
        ).is_success:
            self.fail("Honest record", "a replica that cannot work says that it is ready")

    # The checks once the faults have stopped.

    def check_the_end(self):
        day, name = self.day, "Honest record"
        with examining(day.settings["database"]) as db:
            for stay in (stay for stay in day.hospital.present if stay.mode != "off"):
                start = stay.admission.start
                held = {mark for mark in self._counted(db, stay.record) if mark[2] >= start}
                true = _marks(result for result in stay.results if not result.retracted)
                if held != true:
                    self.fail(name, f"{stay.record} lacks {true - held} and has {held - true}")
            for patient in patients.tracked(db):
                held = self._counted(db, patient.id)
                others = [
                    s for s in day.hospital.stays if patient.id in s.wrong_records - {s.record}
                ]
                if any(value == FOREIGN_LACTATE for _, value, _ in held) or any(
                    held & _marks(s.results) for s in others
                ):
                    self.fail("Right patient", f"{patient.id} has another patient's values")
            if problems := verify(db, read_keys([day.folder / "audit.key"])).sentences():
                self.fail(name, f"the trail does not verify: {problems}")
            if not day.clock_was_wrong:
                self._no_blind_minute_is_monitored(db)
                if wrong := list(self.ledger.differences(db)):
                    self.fail(name, f"the report gives {'; '.join(wrong)}")

    def _no_blind_minute_is_monitored(self, db):
        """The simulation's steps can be an interval apart, so a lapse may be recorded that late."""
        coverage, allowed = Coverage(downtime(db)), self.vouches + self.day.interval + MINUTE
        spans = [span for record in records.read(db) for span in coverage.feed(record)]
        for span in (each for each in spans if each.state == SCORED):
            reads = self._reads[patients.get(db, span.patient).id]
            during = [at for at in reads if span.start < at < span.end]
            before = max((at for at in reads if at <= span.start), default=LONG_AGO)
            for since, until in zip([before, *during], [*during, span.end], strict=True):
                if until - since > allowed:
                    self.fail(
                        "Honest record", f"{span} counts as monitored, with no read after {since}"
                    )

    def _follow_the_trail(self):
        """Notes each warning that the service has raised, and each episode that has cleared."""
        day = self.day
        with day.replicas[0].service.database.reading() as db:
            for record in records.read_kind(EpisodeChanged, db, audit_records.after(self._seq)):
                self._seq, event = record.seq, record.event
                if not (stay := self._stay_of(patients.get(db, record.patient).id)):
                    continue
                own = self.of[stay]
                if event.event in ("raised", "warned"):
                    if own.state != WAITING or not own.escalation_from:
                        own.escalation_from = (
                            max(event.at, day.now) if event.at < day.now + HOUR else None
                        )
                    own.state = WAITING
                    own.warned = day.now
                    own.reached = set()
                    own.before_dismissal = None
                    own.possible_since.clear()
                elif event.event == "confirmed" and not own.confirmed and event.via:
                    own.confirmed, own.done = (event.at if event.at == day.now else None), set()
                elif event.event == "ended" and event.why in ("cleared", "not_live"):
                    if (
                        event.why == "cleared"
                        and own.flagged_since
                        and day.now - own.flagged_since > HOUR
                    ):
                        self.fail("Always paged", f"{stay.record}'s episode ended under a red flag")
                    own.state, own.before_dismissal, own.confirmed = None, None, None
                    own.told = own.told if own.may_be_quiet_until > day.now else None

    def _is_sure(self, stay):
        """Whether the service has had the time and the means to learn where the patient is."""
        own = self.of[stay]
        if (
            own.doubt
            and self.healthy_since
            and self.day.now - max(self.healthy_since, own.doubted_at) >= own.doubt
        ):
            own.doubt, own.doubted_at = timedelta(), self.day.now
        return not own.doubt

    def _stay_of(self, record):
        stays = reversed(self.day.hospital.stays)
        return next((stay for stay in stays if record in (stay.record, stay.former)), None)

    def _counted(self, db, record):
        patient = patients.find(db, record)
        held = readings.values(db, patient.key, patient.revision, LONG_AGO) if patient else ()
        return {(each.variable, round(each.value, 1), each.time) for each in held}


def _marks(results):
    return {(each.variable, round(each.value, 1), each.time) for each in results}
