from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from sepsis_cds.dashboard.charts import RiskAxis, TimeAxis, curve, trend
from sepsis_cds.dashboard.formats import card_text
from sepsis_cds.store.overview import RiskPoint
from sepsis_engine import HOUR

START = datetime(2026, 3, 8, tzinfo=UTC)


def test_the_curve_breaks_at_an_unknown_hour_a_missed_hour_and_a_new_model():
    hours = [(0, 1, 0.1), (1, 1, 0.1), (2, 1, None), (3, 1, 0.1), (5, 1, 0.1), (6, 2, 0.1)]
    points = [RiskPoint(START + h * HOUR, model, "", risk, risk, risk) for h, model, risk in hours]
    axes = TimeAxis(START, START + 10 * HOUR), RiskAxis(0.01, 1)
    assert curve(points, *axes).band.count("Z") == 4
    assert trend(points, *axes) == "M0 50L10 50h0M30 50h0M50 50h0M60 50h0"


@given(st.lists(st.floats(0, 1), max_size=9))
def test_every_risk_is_on_the_plot_and_a_higher_one_is_never_drawn_lower(risks):
    axis = RiskAxis.around([*risks, 0.03])
    places = [axis(risk) for risk in sorted(risks)]
    assert places == sorted(places, reverse=True)
    assert all(0 <= place <= 100 for place in places)


def test_ticks_keep_to_the_wall_clock_when_daylight_saving_begins():
    ticks = list(TimeAxis(START, START + 25 * HOUR).ticks(ZoneInfo("America/New_York")))
    assert ticks == [(20, "Mar 8"), (40, "06:00"), (64, "12:00")]


def test_card_text_has_emphasis_but_no_markup_or_links():
    drawn = card_text("**a** <b> [c](https://d.example)")
    assert drawn == "<p><strong>a</strong> &lt;b&gt; [c](https://d.example)</p>\n"
