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
from sepsis_engine import HOUR
from tests.sepsis_cds.simulation.hospital import MINUTE


class Ledger:
    def __init__(self, day):
        self.day, self.start = day, day.now
        self.answered, self.bundles = {}, {}
        """Whether each warning has an answer, and each episode's bundle if it is confirmed."""
        self.accepted, self.confirmed_to_sender = set(), set()
        self.monitored, self.stops = timedelta(), 0
        self._since, self._count, self._was_running = day.now, 0, True

    def watch(self, patients):
        for patient in (each for each in patients if each.encounter):
            log, episode = patient.warnings, patient.episode
            for fact in log._course.facts if episode else ():
                if isinstance(fact, Warned) and fact.needs_answer:
                    self.answered[fact.assessment] = fact not in log.waiting
            if episode:
                self.bundles[episode.id] = episode.bundle if episode.confirmed else None

    def tick(self, patients, replica):
        """Whoever is shown as monitored now counts as that until the next step."""
        day = self.day
        self.monitored += self._count * (day.now - self._since)
        # A full disk costs nothing until the service has something to store.
        has_failed = any(each.service.database.refuses_writes for each in day.replicas)
        is_unharmed = "disk_full" in day.faults and self._was_running and not has_failed
        is_running = day.is_running or is_unharmed
        self.stops += self._was_running and not is_running
        self._since, self._was_running, self._count = day.now, is_running, 0
        if is_running:
            setup = replica.service.runner.setup
            watched = filter(setup.is_monitored, patients)
            shown = (current_assessment(each, day.now, setup.settings) for each in watched)
            self._count = sum(each.why is None for each in shown)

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
        # A stop is known only from the heartbeats around it, so it may seem longer than it was.
        unsure = self.stops * 3 * (day.interval + MINUTE) * len(day.hospital.stays)
        monitored = report.hours.get(SCORED, 0) * HOUR
        if not self.monitored - unsure - MINUTE <= monitored <= self.monitored + MINUTE:
            yield f"{monitored} monitored, and not {self.monitored}"
