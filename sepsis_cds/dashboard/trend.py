"""The trend page: control charts by month, with the changes that were made marked on them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, tzinfo

from fastapi.responses import HTMLResponse
from sqlalchemy import Connection

from sepsis_cds.config.app import Role
from sepsis_cds.config.settings import Rollout
from sepsis_cds.dashboard.access import Viewing
from sepsis_cds.dashboard.charts import AxisTick, path
from sepsis_cds.review import trend
from sepsis_cds.review.trend import NO_UNIT, ControlChart
from sepsis_cds.store import cases
from sepsis_cds.store.audit_records import ABOUT_NO_PATIENT
from sepsis_cds.trail import records
from sepsis_cds.trail.events import SettingsChanged

_MOST_TICKS = 4
_MOST_NAMED = 3


@dataclass(frozen=True)
class Drawn:
    """A chart in percent of its plot."""

    chart: ControlChart
    months: list[date]

    def x(self, month: date) -> float:
        return round(100 * (self.months.index(month) + 0.5) / len(self.months), 2)

    def y(self, value: float) -> float:
        return round(100 * (1 - value / self.top), 1)

    @property
    def top(self) -> float:
        highest = max(max(each.value, each.high) for each in self.chart.points)
        return min(1.1 * highest or 1, self.chart.measure.most)

    @property
    def line(self) -> str:
        return path((self.x(each.month), self.y(each.value)) for each in self.chart.points)

    @property
    def width(self) -> float:
        return round(100 / len(self.months), 2)

    @property
    def ticks(self) -> list[AxisTick]:
        every = -(-len(self.months) // _MOST_TICKS)
        return [AxisTick(self.x(month), f"{month:%b %Y}") for month in self.months[::every]]


def trend_page(viewer: Viewing, unit: str = "") -> HTMLResponse:
    viewer.require(Role.REVIEW, "trend")
    pages, now, zone = viewer.pages, viewer.pages.clock(), viewer.pages.site.zone
    starts = trend.months_until(now, zone)
    with pages.database.reading() as db:
        every = cases.between(db, starts[0], starts[-1])
        changes = sorted(_changes(db, pages.settings.rollout, now))
    own = [each for each in every if (each.unit or NO_UNIT) == unit] if unit else every
    by_month = trend.by_month(own, starts)
    months = [month for month in by_month if own and month >= _month(own[0].at, zone)]
    marked = defaultdict[date, list[tuple[datetime, str]]](list)
    for at, what in changes:
        if (month := _month(at, zone)) in months:
            marked[month].append((at, what))
    charts = {measure.title: trend.chart(measure, by_month) for measure in trend.MEASURES}
    fallen = [
        name or "all units together" for name, has in trend.falls(every, starts).items() if has
    ]
    viewer.record("trend")
    return viewer.render(
        "trend.html",
        unit=unit,
        units=sorted({each.unit or NO_UNIT for each in every}),
        charts={title: chart and Drawn(chart, months) for title, chart in charts.items()},
        marked=marked,
        fallen=fallen,
        going_live=trend.before_and_after(own),
    )


def _month(at: datetime, zone: tzinfo) -> date:
    return at.astimezone(zone).date().replace(day=1)


def _changes(db: Connection, rollout: Rollout, now: datetime) -> Iterator[tuple[datetime, str]]:
    """When the model or a setting was changed, and when a unit went live by its own time."""
    for record in records.read_kind(SettingsChanged, db, ABOUT_NO_PATIENT):
        if names := [str(each["what"]) for each in record.event.changed]:
            more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            why = f" Reason: {record.event.reason}" if record.event.reason else ""
            yield record.at, f"Changed: {', '.join(names[:_MOST_NAMED])}{more}.{why}"
    for name in rollout.units:
        if (since := rollout.live_from(name)) and since <= now:
            yield since, f"{name} went live."
