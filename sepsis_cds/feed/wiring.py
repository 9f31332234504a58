"""The feed's parts, joined by the bells with which each wakes the next."""

import threading
from collections.abc import Callable

from cds_hooks.context import Site
from fhir_adapter.ehr import Ehr
from fhir_adapter.hl7v2.results import ResultReader
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.feed.listener import Listener
from sepsis_cds.feed.matching import Matcher
from sepsis_cds.feed.movements import Movements
from sepsis_cds.feed.results import ResultWriter
from sepsis_cds.feed.using import InboxJob
from sepsis_cds.ingest.admissions import Admissions


class Feed:
    def __init__(
        self,
        feed: FeedSettings,
        site: Site,
        ehr: Ehr,
        admissions: Admissions,
        used: Callable[[], None],
    ) -> None:
        """`used` is called when there may be someone to score."""
        settings, database, clock = admissions.settings, admissions.database, admissions.clock
        observations = admissions.observations
        self.waiting, self.held = threading.Event(), threading.Event()
        self.listener = Listener(feed, database, clock, observations.metrics, self.waiting)
        self.matcher = Matcher(database, clock, ehr, admissions, self.waiting)
        reader = ResultReader(site.codes, feed.lab_time, feed.unverified)
        results = ResultWriter(settings, feed, clock, site.rules, reader, observations, admissions)
        movements = Movements(settings, feed, database, clock, admissions)
        self.inbox = InboxJob(settings, feed, database, clock, movements, results, self.held, used)
