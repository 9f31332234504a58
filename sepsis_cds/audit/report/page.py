"""The report as one self-contained page."""

from datetime import datetime
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from cds_hooks.wording import sentence
from sepsis_cds.audit import wording
from sepsis_cds.audit.coverage import DOWN, NO_SCORE, SCORED
from sepsis_cds.audit.report import alerts, drift
from sepsis_cds.audit.report.figures import Figures
from sepsis_cds.audit.report.plots import plots
from sepsis_cds.audit.verify import Verification
from sepsis_engine.clock import HOUR
from sepsis_engine.evaluation.report import number, percent

_STATES = {
    SCORED: "a current score was available",
    NO_SCORE: "no current score: the unit was excluded, or scoring was behind",
    DOWN: "the service was down",
}


def as_html(figures: Figures, integrity: Verification | None, now: datetime) -> str:
    """`integrity` is None if there was no key to check the trail with."""
    pages = Environment(
        loader=PackageLoader("sepsis_cds.audit.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    pages.filters |= {
        "n": lambda value, decimals=0: number(value, decimals),
        "of": lambda part, whole: percent(part / whole if whole else None),
        "when": partial(wording.when, zone=figures.zone),
        "state": lambda state: sentence(_STATES.get(state) or wording.why_unknown(state)),
        "rule": lambda rule: sentence(wording.why_decided(rule)),
        "changed": wording.what_changed,
    }
    return pages.get_template("report.html").render(
        f=figures,
        plots=plots(figures),
        integrity=integrity,
        now=now,
        down_hours=sum((end - start) / HOUR for start, end in figures.monitoring.downtime),
        alerts=alerts,
        drift=drift,
        scored=SCORED,
    )
