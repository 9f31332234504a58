"""A count of the day that is kept as it happens, which the audit report must later agree with.

The report is made from the trail alone. This count never reads the trail: it watches the pagers,
the chart, and what the service's screens would show after each step.
"""

from collections import Counter
from datetime import UTC, timedelta

from cds_hooks.warning_log import Warned
from sepsis_cds.audit.coverage import SCORED
from sepsis_cds.audit.report.figures import figures
from sepsis_cds.state.overview import current_assessment
from sepsis_cds.state.scores import wanted
from sepsis_cds.store.assessments import OVERDUE
from sepsis_engine import HOUR
from tests.sepsis_cds.simulation.hospital import MINUTE


class Ledger:
    def __init__(self, day):
        self.day, self.start = day, day.now
        self.answered, self.bundles = {}, {}
        """Whether each warning has an answer, and each episode's bundle if it is confirmed."""
        self.accepted, self.confirmed_to_sender = set(), set()
        self.monitored, self.stops = timedelta(), 0
        self.unsure = timedelta()
        """The time for which an assessment was due but waited for the day's next step."""
        self._since, self._current, self._waiting, self._was_running = day.now, [], 0, True

    def watch(self, patients):
        for patient in patients:
            log, episode = patient.warnings, patient.warnings.episode
            # A warning may be raised in the very step in which its patient leaves.
            if not patient.encounter:
                warned = (f for f in log.waiting if f.needs_answer)
                self.answered = {fact.assessment: False for fact in warned} | self.answered
                continue
            for fact in log._course.facts if episode else ():
                if isinstance(fact, Warned) and fact.needs_answer:
                    self.answered[fact.assessment] = fact not in log.waiting
            if episode:
                self.bundles[episode.id] = episode.bundle if episode.confirmed else None

    def tick(self, patients, replica):
        """Whoever is shown as monitored now counts as that until the next step, or it lapses."""
        day = self.day
        for lapses in self._current:
            self.monitored += max(min(day.now, lapses) - self._since, timedelta())
        # A full disk costs nothing until the service has something to store.
        has_failed = any(each.service.database.refuses_writes for each in day.replicas)
        is_unharmed = "disk_full" in day.faults and self._was_running and not has_failed
        is_running = day.is_running or is_unharmed
        self.unsure += self._waiting * (day.now - self._since)
        self._waiting = 0
        self.stops += self._was_running and not is_running
        self._since, self._was_running, self._current = day.now, is_running, []
        if is_running:
            setup = replica.service.runner.setup
            watched = list(filter(setup.is_monitored, patients))
            self._waiting = sum(bool(wanted(each, day.now, setup)) for each in watched)
            shown = (p for p in watched if not current_assessment(p, day.now, setup.settings).why)
            self._current = [each.scores.latest.inputs.at + OVERDUE for each in shown]

    def differences(self, db):
        """Yields each figure of the report that is not what happened."""
        day = self.day
        report = figures(db, None, self._since, UTC, self._since)
        counts, sent = report.episodes.overall.counts, report.totals
        bundles = [each for each in self.bundles.values() if each is not None]
        true = Counter(
            warnings=len(self.answered),
            answered=sum(self.answered.values()),
            confirmed=len(bundles),
            complete=sum(bool(own) and all(each.is_met for each in own) for own in bundles),
        )
        for name, count in true.items():
            if counts[name] != count:
                yield f"{counts[name]} {name}, and not {count}"
        # The service cannot know of a page whose reply it never stored.
        pages = sent["pages"] + sent["escalations"]
        if not len(self.confirmed_to_sender) <= pages <= len(self.accepted):
            yield f"{pages} pages, and not {len(self.confirmed_to_sender)}"
        given = (e.done for own in bundles for e in own if e.part == "antibiotics" and e.done)
        if invented := set(given) - day.doses:
            yield f"antibiotics at {invented}, when none were given"
        # A stop is known only from the heartbeats around it. It may seem longer than it was, and
        # one that is shorter than a beat leaves no mark.
        stopped = self.stops * len(day.hospital.stays)
        least = self.monitored - self.unsure - stopped * 3 * (day.interval + MINUTE) - MINUTE
        monitored = report.hours.get(SCORED, 0) * HOUR
        if not least <= monitored <= self.monitored + self.unsure + (1 + stopped) * MINUTE:
            yield f"{monitored} monitored, and not {self.monitored}"
