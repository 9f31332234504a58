"""The running service's parts, wired together once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import httpx

from cds_hooks.catalogue import Catalogue
from cds_hooks.finding import Finding
from cds_hooks.red_flags import RedFlags
from cds_hooks.situation import Site
from engine.clock import Clock, utc_now
from engine.model import Model
from engine.mortality.model import MortalityModel
from fhir_adapter.ehr import Ehr
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.wire import http_client
from sepsis_cds.audit import changes
from sepsis_cds.audit.chain import Chain
from sepsis_cds.metrics import Metrics
from sepsis_cds.monitor import findings
from sepsis_cds.secret_files import read_secret
from sepsis_cds.settings import Settings
from sepsis_cds.store.assessments import Inputs
from sepsis_cds.store.database import Database
from sepsis_cds.store.rate_cap import SharedRateCap


@dataclass(frozen=True)
class Service:
    settings: Settings
    clock: Clock
    database: Database
    chain: Chain
    active: changes.Active
    model: Model
    mortality: MortalityModel | None
    site: Site
    red_flags: RedFlags
    reader: ObservationReader
    ehr: Ehr
    http: httpx.Client
    """For the configured addresses that are not the EHR's: key sets and the pager."""
    paging_secret: bytes | None
    metrics: Metrics
    recall: Callable[[Inputs], Finding]
    """The finding behind a stored assessment of the active model and settings."""

    @property
    def window(self) -> timedelta:
        return timedelta(hours=self.model.manifest.window_hours)


def load_site(settings: Settings, model: Model) -> Site:
    catalogue = Catalogue.load(settings.alerts.orders_file)
    codes = CodeMap.load(settings.ehr.mapping_csv)
    return Site(settings.alerts, catalogue, codes, model.manifest, settings.ehr.zone)


@contextmanager
def open_service(
    settings: Settings, clock: Clock = utc_now, transport: httpx.BaseTransport | None = None
) -> Iterator[Service]:
    chain = Chain(read_secret(settings.audit.key_file))
    paging_secret = read_secret(settings.paging.secret_file) if settings.paging else None
    model = Model.load(settings.model)
    mortality = MortalityModel.load(settings.mortality.model) if settings.mortality else None
    site = load_site(settings, model)
    red_flags = RedFlags.load(settings.alerts.red_flags_file)
    with ExitStack() as stack:
        database = Database.open(settings.database)
        stack.callback(database.close)
        cap = SharedRateCap(database, settings.ehr.requests_per_second)
        ehr = stack.enter_context(Ehr(settings.ehr, clock=clock, transport=transport, throttle=cap))
        http = stack.enter_context(http_client(settings.ehr, transport))
        with database.writing() as db:
            active = changes.keep(db, settings, model, mortality, site, red_flags)
            changes.record_change(db, chain, active, clock())
        yield Service(
            settings=settings,
            clock=clock,
            database=database,
            chain=chain,
            active=active,
            model=model,
            mortality=mortality,
            site=site,
            red_flags=red_flags,
            reader=ObservationReader(site.codes, site.zone),
            ehr=ehr,
            http=http,
            paging_secret=paging_secret,
            metrics=Metrics(model.manifest),
            recall=findings.recaller(database, model, red_flags),
        )
