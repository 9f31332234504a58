"""Wires the service's parts together, once. Only the web app and the commands see all of it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial

import httpx
from sqlalchemy.exc import SQLAlchemyError

from cds_hooks.context import Site
from fhir_adapter.ehr import Ehr
from fhir_adapter.hl7v2.results import ResultReader
from fhir_adapter.http import async_http_client, http_client
from fhir_adapter.observations import ObservationReader
from sepsis_cds.audit.upkeep import Upkeep
from sepsis_cds.config.clinical import SiteRules, load_site, load_unit_models
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.config.settings import Settings
from sepsis_cds.feed.inbox import InboxJob
from sepsis_cds.feed.listener import Listener
from sepsis_cds.feed.matching import Matcher
from sepsis_cds.feed.movements import Movements
from sepsis_cds.hooks.answering import Answerer
from sepsis_cds.hooks.gathering import Gatherer
from sepsis_cds.ingest.observations import ObservationStore
from sepsis_cds.metrics import Metrics
from sepsis_cds.monitor.bundles import BundleJob
from sepsis_cds.monitor.census import CensusJob
from sepsis_cds.monitor.charts import ChartReader
from sepsis_cds.monitor.delivery import CALLS_AT_ONCE, PageJob, WriteBackJob
from sepsis_cds.monitor.mortality import MortalityJob
from sepsis_cds.monitor.polling import Poller
from sepsis_cds.monitor.schedule import Job
from sepsis_cds.monitor.scoring import ScoringJob
from sepsis_cds.monitor.staff import StaffJob
from sepsis_cds.monitor.treatments import TreatmentJob
from sepsis_cds.paging import Pager
from sepsis_cds.review.job import CaseJob
from sepsis_cds.scoring.findings import Scorer
from sepsis_cds.scoring.recent import CACHED_BY_MONITOR, ReadingCache
from sepsis_cds.state.locating import Locator
from sepsis_cds.state.membership import Membership
from sepsis_cds.state.runner import Runner
from sepsis_cds.state.step import Setup
from sepsis_cds.store import Database
from sepsis_cds.store.leases import SharedRateCap
from sepsis_cds.trail import Chain, seals
from sepsis_engine import HOUR, Clock, utc_now
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel


@dataclass(frozen=True)
class Feed:
    listener: Listener
    inbox: InboxJob
    matcher: Matcher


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
    """The client for configured addresses other than the EHR's, such as the URLs of key sets."""
    runner: Runner
    answerer: Answerer
    upkeep: Upkeep
    census: CensusJob
    poller: Poller
    scoring: ScoringJob
    cases: CaseJob
    pages: PageJob | None
    feed: Feed | None

    @cached_property
    def jobs(self) -> list[Job]:
        """Returns the monitor's periodic jobs.

        All but the heartbeat stand by while a replica with different settings is leading.
        """
        runner, poller, threads = self.runner, self.poller, self.settings.polling.threads
        treatments = TreatmentJob(
            self.settings, self.database, self.clock, self.ehr, self.site.codes
        )
        # Polled results are minutes old anyway, so jobs run more often only when there is a feed.
        soon = 0.1 if self.feed else 1
        jobs = []
        if self.feed:
            matcher = self.feed.matcher
            jobs += [
                Job("inbox", self.feed.inbox.use_next, seconds=soon),
                Job("matching", matcher.match_next),
                Job("tidying", matcher.tidy, seconds=5),
            ]
        jobs += [
            Job("upkeep", self.upkeep.run, seconds=5),
            Job("census", self.census.run),
            Job("polls", poller.poll_next, threads, stop=poller.stop),
            Job("sweeps", poller.sweep_next, threads, seconds=5, offset=0.1),
            Job(
                "treatments",
                lambda: not poller.is_behind() and treatments.read_next(),
                seconds=5,
                offset=2,
            ),
            Job(
                "cases",
                lambda: not poller.is_behind() and self.cases.summarise_next(),
                seconds=30,
                offset=4,
            ),
            Job("storing", poller.store, offset=0.5),
            Job("scores", self._score_next, seconds=min(2 * soon, 1), offset=0.6),
            Job("bundles", BundleJob(runner, self.ehr).track_next, workers=2, offset=0.7),
            Job(
                "staff",
                StaffJob(self.database, self.chain, self.clock, self.ehr).name_next,
                seconds=5,
                offset=3,
            ),
        ]
        if self.pages:
            workers = CALLS_AT_ONCE * len(self.settings.destinations)
            jobs.append(Job("pages", self.pages.send_next, workers, seconds=soon, offset=0.95))
        if self.settings.ehr.write_back:
            jobs.append(
                Job("write-back", WriteBackJob(runner, self.ehr).file_next, threads, offset=0.9)
            )
        beat = Job("heartbeat", partial(runner.membership.beat, monitors=True))
        return [beat, *(job._replace(step=partial(self._if_leading, job.step)) for job in jobs)]

    def _if_leading(self, step: Callable[[], bool | None]) -> bool | None:
        return self.runner.membership.leads and step()

    def _score_next(self) -> bool:
        """Scores the next batch of patients or, if none is due, fills in missed hours.

        Returns whether to run again at once. While polls are behind, filling in gets only one step
        a tick.
        """
        return self.scoring.score_next() or (
            self.scoring.fill_next() and not self.poller.is_behind()
        )


@contextmanager
def open_service(
    settings: Settings,
    clock: Clock = utc_now,
    transport: httpx.BaseTransport | None = None,
    cached_readings: int = CACHED_BY_MONITOR,
) -> Iterator[Service]:
    chain = Chain(read_secret(settings.audit.key_file))
    paging, feed = settings.paging, settings.feed
    pager = Pager(paging.secret_file, settings.destinations.values()) if paging else None
    model = Model.load(settings.model)
    unit_models = load_unit_models(settings, model.manifest)
    mortality = MortalityModel.load(settings.mortality.model) if settings.mortality else None
    site, metrics = load_site(settings, model.manifest), Metrics(model.manifest)
    rules = SiteRules.load(settings)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database.open(settings.database, clock)))
        cap = SharedRateCap(database, settings.ehr.requests_per_second)
        ehr = Ehr(
            settings.ehr, clock=clock, transport=transport, throttle=cap, units=settings.named_units
        )
        stack.enter_context(ehr)
        http = stack.enter_context(http_client(settings.ehr, transport))
        with database.writing() as db:
            active = seals.keep_active(db, settings, model, unit_models, mortality, site, rules)
            seals.record_change(db, chain, active, clock())

        reader = ObservationReader(site.codes, site.zone)
        window = model.manifest.window_hours * HOUR
        observations = ObservationStore(
            clock,
            metrics,
            reader,
            active.mapping,
            window,
            ehr.is_own_output,
            ReadingCache(cached_readings),
        )
        models = {active.model: model} | {active.unit_models[p]: m for p, m in unit_models.items()}
        scorer = Scorer(database, models, site, rules, active)
        setup = Setup(settings, active, scorer.site_of, scorer.hashes, window)
        membership = Membership(setup, database, chain, clock, ehr)
        membership.beat()
        stack.callback(_leave, membership)
        runner = Runner(setup, database, chain, clock, observations, scorer, membership)
        locator, connect = Locator(runner, ehr), partial(async_http_client, settings.ehr, transport)
        polled = MortalityJob(runner, mortality).assess_if_due if mortality else lambda _: None
        yield Service(
            settings=settings,
            site=site,
            database=database,
            chain=chain,
            clock=clock,
            metrics=metrics,
            ehr=ehr,
            http=http,
            runner=runner,
            answerer=Answerer(runner, metrics, Gatherer(settings, runner, ehr)),
            upkeep=Upkeep(settings, database, chain, clock, started=clock()),
            census=CensusJob(runner, ehr),
            poller=Poller(runner, ChartReader(runner, ehr, locator), polled),
            scoring=ScoringJob(runner),
            cases=CaseJob(database, clock, site.zone),
            pages=PageJob(runner, locator, pager, connect) if pager else None,
            feed=_feed(runner, feed, ehr) if feed else None,
        )


def _feed(runner: Runner, feed: FeedSettings, ehr: Ehr) -> Feed:
    reader = ResultReader(runner.setup.site_on(None).codes, feed.lab_time, feed.unverified)
    return Feed(
        Listener(feed, runner.database, runner.clock, runner.observations.metrics),
        InboxJob(runner, feed, Movements(runner.setup.settings, feed, ehr.http), reader),
        Matcher(runner, ehr),
    )


def _leave(membership: Membership) -> None:
    """Tells the other replicas that this one is stopping.

    If the database is down, they find out from the missing heartbeat half a minute later.
    """
    with suppress(SQLAlchemyError):
        membership.leave()
