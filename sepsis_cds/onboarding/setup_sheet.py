"""What an Epic analyst must type in. Epic never reads the discovery endpoint."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from cds_hooks import trust
from cds_hooks.cards import OVERRIDE_SYSTEM
from cds_hooks.catalogue import Catalogue
from cds_hooks.config import Override
from cds_hooks.context import Topic
from cds_hooks.discovery import PREFETCH
from cds_hooks.requests import Hook
from sepsis_cds.config.settings import Settings

_TRIGGERS = {
    Hook.PATIENT_VIEW: "Open Patient Chart",
    Hook.ORDER_SELECT: "Enter Order",
    Hook.ORDER_SIGN: "Sign Orders",
}


def setup_sheet(settings: Settings) -> str:
    """Plain text, so that every value can be copied exactly."""
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("setup_sheet.txt.jinja").render(
        settings=settings,
        triggers=_TRIGGERS,
        prefetch=PREFETCH,
        longest_life=trust.LONGEST_LIFE_SECONDS,
        override_system=OVERRIDE_SYSTEM,
        overrides={
            reason: getattr(settings.alerts.snooze_hours, reason, None) for reason in Override
        },
        topics=list(Topic),
        orders=Catalogue.load(settings.alerts.orders_file).orderable,
    )
