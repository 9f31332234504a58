"""Wires the service's parts together, once. Only the web app and the commands see all of it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import Event

import httpx

from cds_hooks.context import Site
from fhir_adapter.ehr import Ehr
from fhir_adapter.http import http_client
from fhir_adapter.observations import ObservationReader
from sepsis_cds.audit.upkeep import Upkeep
from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.config.settings import Settings, load_site, load_unit_models
from sepsis_cds.feed.wiring import Feed
from sepsis_cds.hooks.answering import Answerer
from sepsis_cds.hooks.gathering import Gatherer
from sepsis_cds.ingest.admissions import Admissions
from sepsis_cds.ingest.observations import ObservationStore
from sepsis_cds.ingest.recording import Recorder
from sepsis_cds.metrics import Metrics
from sepsis_cds.monitor.backfill import BackfillJob
from sepsis_cds.monitor.bundles import BundleJob
from sepsis_cds.monitor.census import CensusJob
from sepsis_cds.monitor.charts import ChartReader
from sepsis_cds.monitor.delivery import Delivery
from sepsis_cds.monitor.escalation import EscalationJob
from sepsis_cds.monitor.locating import Locator
from sepsis_cds.monitor.mortality import MortalityJob
from sepsis_cds.monitor.polling import Poller
from sepsis_cds.monitor.schedule import Job
from sepsis_cds.monitor.scoring import ScoringJob
from sepsis_cds.monitor.staff import StaffJob
from sepsis_cds.monitor.treatments import TreatmentJob
from sepsis_cds.paging import Pager
from sepsis_cds.scoring.findings import Scorer
from sepsis_cds.store import Database, leases, patients
from sepsis_cds.store.leases import SharedRateCap
from sepsis_cds.store.outbox import Channel
from sepsis_cds.trail import Chain, seals
from sepsis_engine import HOUR, Clock, utc_now
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel


@dataclass(frozen=True)
class Service:
    settings: Settings
    site: Site
    database: Database
    chain: Chain
    clock: Clock
    metrics: Metrics
    ehr: Ehr
    http: httpx.Client
    """For the configured addresses that are not the EHR's: key sets and the pager."""
    scorer: Scorer
    recorder: Recorder
    answerer: Answerer
    upkeep: Upkeep
    census: CensusJob
    poller: Poller
    scoring: ScoringJob
    backfill: BackfillJob
    treatments: TreatmentJob
    delivery: Delivery
    escalation: EscalationJob
    bundles: BundleJob
    staff: StaffJob
    pager: Pager | None
    feed: Feed | None
    to_score: Event
    to_page: Event = field(default_factory=Event)

    @property
    def jobs(self) -> list[Job]:
        threads, feed = self.settings.polling.threads, self.feed
        # A poll is minutes late already, so without a feed nothing gains by hurrying.
        to_score, to_page = (self.to_score, self.to_page) if feed else (None, None)
        of_feed = feed and [
            Job(feed.inbox.use_next, bell=feed.waiting),
            Job(feed.matcher.match_next, bell=feed.held),
            Job(feed.matcher.tidy, offset=0.2),
        ]
        return [
            *(of_feed or ()),
            Job(self.upkeep.run),
            Job(self.census.run),
            Job(self.poller.poll_next, threads, stop=self.poller.stop),
            Job(self.poller.sweep_next, threads, offset=0.3),
            Job(lambda: not self.poller.is_behind() and self.treatments.read_next(), offset=0.4),
            Job(self.poller.store, offset=0.5),
            Job(self.score_next, offset=0.6, bell=to_score),
            Job(self.bundles.track_next, workers=2, offset=0.7),
            Job(self.staff.name_next, offset=0.7),
            Job(self.escalation.escalate_next, offset=0.8),
            Job(partial(self.delivery.deliver_next, Channel.PAGE), 2, offset=0.9, bell=to_page),
            Job(partial(self.delivery.deliver_next, Channel.WRITE_BACK), threads, offset=0.9),
        ]

    def score_next(self) -> bool:
        more = self.scoring.score_next()
        self.to_page.set()
        return more or self.backfill.fill_next()


@contextmanager
def open_service(
    settings: Settings, clock: Clock = utc_now, transport: httpx.BaseTransport | None = None
) -> Iterator[Service]:
    chain = Chain(read_secret(settings.audit.key_file))
    paging = settings.paging
    pager = Pager(paging.secret_file, settings.destinations.values()) if paging else None
    model = Model.load(settings.model)
    unit_models = load_unit_models(settings, model.manifest)
    mortality = MortalityModel.load(settings.mortality.model) if settings.mortality else None
    site, metrics = load_site(settings, model.manifest), Metrics(model.manifest)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database.open(settings.database)))
        cap = SharedRateCap(database, settings.ehr.requests_per_second)
        ehr = Ehr(
            settings.ehr, clock=clock, transport=transport, throttle=cap, units=settings.named_units
        )
        stack.enter_context(ehr)
        http = stack.enter_context(http_client(settings.ehr, transport))
        with database.writing() as db:
            active = seals.keep_active(db, settings, model, unit_models, mortality, site)
            changed = seals.record_change(db, chain, active, clock())
        if changed:
            # A unit that has gone live gets its scores at once, and one that has not, their end.
            with database.writing_one() as db:
                patients.score_all_by(db, clock())
                leases.make_due(db, leases.CENSUS, clock())

        base = (settings, database, chain, clock)
        reader, window = (
            ObservationReader(site.codes, site.zone),
            model.manifest.window_hours * HOUR,
        )
        observations = ObservationStore(
            database, chain, clock, metrics, reader, active.mapping, window, ehr.is_own_output
        )
        models = {active.model: model} | {active.unit_models[p]: m for p, m in unit_models.items()}
        scorer = Scorer(database, models, site, active, settings)
        recorder, admissions = Recorder(*base, scorer), Admissions(*base, active, observations)
        gatherer = Gatherer(*base, ehr, admissions, observations)
        mortality_job = MortalityJob(*base, mortality, active) if mortality else None
        locator = Locator(database, clock, ehr, admissions)
        charts = ChartReader(settings, database, clock, ehr, locator, observations)
        poller = Poller(settings, database, clock, charts, observations)
        scoring = ScoringJob(settings, database, clock, recorder, mortality_job)
        to_score = Event()
        feed = Feed(settings.feed, site, ehr, admissions, to_score.set) if settings.feed else None
        yield Service(
            *(settings, site, database, chain, clock, metrics, ehr, http, scorer, recorder),
            answerer=Answerer(*base, metrics, gatherer, recorder),
            upkeep=Upkeep(*base),
            census=CensusJob(settings.polling.interval, database, clock, ehr, admissions),
            poller=poller,
            scoring=scoring,
            backfill=BackfillJob(database, clock, recorder, poller, scoring),
            treatments=TreatmentJob(settings, database, clock, ehr, site.codes),
            delivery=Delivery(*base, ehr, http, pager, locator),
            escalation=EscalationJob(*base),
            bundles=BundleJob(*base, ehr, site),
            staff=StaffJob(database, chain, clock, ehr),
            pager=pager,
            feed=feed,
            to_score=to_score,
        )
