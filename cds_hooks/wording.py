"""Writes the text of cards, whose first lines must be enough for a clinician to act on."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo

from cds_hooks.config import REST_OF_STAY
from cds_hooks.context import AlertContext, Site, Topic
from cds_hooks.episode import Signature, Snooze
from cds_hooks.interrupting import Hold
from cds_hooks.order_plan import OrderPlan
from fhir_adapter.care import Medication
from fhir_adapter.write_back import UNVALIDATED
from sepsis_engine import CHARTED, Reading
from sepsis_engine.assessment import Question, Tier
from sepsis_engine.bundle import ML_PER_KG, Element, Part, State
from sepsis_engine.conditions import Condition
from sepsis_engine.finding import Finding, RaisedWarning
from sepsis_engine.manifest import Tiers
from sepsis_engine.medical_history import Circumstance
from sepsis_engine.retaking import signs_to_retake
from sepsis_engine.rule_results import Excused, distinct
from sepsis_engine.status import Status
from sepsis_engine.stays import Area
from sepsis_engine.text import sentence
from sepsis_engine.uncertainty import Band

_BEDSIDE = "**Assess at the bedside; do not delay treatment for these tests.**"
DOSES_UNSEEN = "A dose may have been given already, so check the medication record."
_NOT_RULED_OUT = "This does not rule out sepsis."
_VITALS = ("heart_rate", "resp_rate", "temperature", "spo2", "mean_bp")
_KEY_LABS = ("lactate", "wbc", "creatinine", "platelets")
SIGN_NAMES = {
    "heart_rate": "heart rate",
    "resp_rate": "respiratory rate",
    "temperature": "temperature",
    "spo2": "SpO2",
    "blood_pressure": "blood pressure",
}
_STALE_VITAL = timedelta(hours=4)
_STALE_LAB = timedelta(hours=24)
MOST_DRIVERS = 5
_MOST_DECIMALS = 5
_SIDES = {
    "below": "under {:g}",
    "at_most": "{:g} or less",
    "at_least": "{:g} or more",
    "above": "over {:g}",
}
_MOSTLY = 0.75
_RISES = {
    Status.RED_FLAG: "raises a red flag",
    Status.HIGH: "shows a high risk",
    Status.SCREEN_POSITIVE: "makes the sepsis screen positive",
    Status.MEDIUM: "raises the risk to medium",
}
_COULD = {
    Status.RED_FLAG: "raise a red flag",
    Status.HIGH: "show a high risk",
    Status.SCREEN_POSITIVE: "make the sepsis screen positive",
}
_STATUSES = {
    Status.RED_FLAG: "a red flag",
    Status.HIGH: "a high risk",
    Status.SCREEN_POSITIVE: "a positive screen",
}
_FALLS = {
    Status.RED_FLAG: "clears the red flag",
    Status.HIGH: "brings the risk below high",
    Status.SCREEN_POSITIVE: "clears the sepsis screen",
    Status.MEDIUM: "lowers the risk to low",
}
_STATES = {
    State.ORDERED: "ordered",
    State.STOPPED: "order stopped",
    State.UNKNOWN: "unknown, so look in the chart",
}
_LEAST_TREND = 1.2
_LONGEST_NAME = 80


def escape(text: str, longest: int = _LONGEST_NAME) -> str:
    """Returns the EHR's text as one short line, escaped so it cannot become Markdown or a link."""
    line = " ".join(text.split())
    short = line if len(line) <= longest else f"{line[: longest - 1]}…"
    return re.sub(r"([\\`*_{}\[\]()<>#+!|~&@$]|:(?=/)|(?i:(?<=www))\.)", r"\\\1", short)


def percent(probability: float) -> str:
    if probability < 0.0005:
        return "under 0.1%"
    return f"{probability:.1%}" if probability < 0.0995 else f"{probability:.0%}"


def risk_percent(risk: float, tiers: Tiers) -> str:
    """Formats a risk as a percentage.

    A risk that would round up to the threshold of the next tier is written as "under" that figure.
    """
    rounded_up = any(
        risk < start and percent(risk) == percent(start) for start in (tiers.medium, tiers.high)
    )
    return f"under {percent(risk).removeprefix('under ')}" if rounded_up else percent(risk)


def when(moment: datetime, now: datetime, zone: tzinfo) -> str:
    local = moment.astimezone(zone)
    today = local.date() == now.astimezone(zone).date()
    return f"{local:%H:%M}" if today else f"{local:%b} {local.day} {local:%H:%M}"


def until(end: datetime, now: datetime, zone: tzinfo) -> str:
    return "for the rest of the stay" if end == REST_OF_STAY else f"until {when(end, now, zone)}"


def tiers_of(finding: Finding, site: Site) -> Tiers:
    return site.manifest.tiers_for(finding.question, finding.age)


def why_excused(excused: Excused, zone: tzinfo) -> str:
    """Says which part of a patient's history excuses a criterion of the screen.

    An example is "warfarin (COUMADIN 5 mg)", where the brackets hold the EHR's own words.
    """
    excuse = excused.excuse
    if isinstance(excuse, Circumstance):
        return f"{excuse.label} ({excuse.source})"
    day = excuse.time.astimezone(zone)
    baseline = f"{CHARTED[excuse.variable].show(excuse.value)} on {day:%b} {day.day}, {day.year}"
    return f"it is not clearly worse than the baseline of {baseline}"


def summary(topic: Topic, context: AlertContext, site: Site) -> str:
    finding = context.finding
    if topic is Topic.COMFORT:
        status = _STATUSES[finding.status]
        return f"Sepsis monitoring shows {status}. Comfort measures only, so nobody is paged."
    if topic is Topic.RED_FLAG:
        first, *others = distinct(finding.flags)
        more = f" (+{len(others)} more)" if others else ""
        return f"Red-flag rule: {first.label}{more}. Assess now."
    if topic is Topic.SCREEN:
        first, *others = finding.screen.organs
        more = f" (+{len(others)} more)" if others else ""
        count = len(finding.screen.signs)
        signs = f"{count} sign{'s' * (count > 1)} of infection with " if count else ""
        return f"Sepsis screen positive: {signs}{first.label.lower()}{more}."
    if topic is Topic.UNREADABLE:
        first_unread, *rest = _unreadable(context, site)
        more = f" (+{len(rest)} more)" if rest else ""
        return (
            f"Sepsis monitoring could not read a result: {first_unread}{more}. Look in the chart."
        )
    if topic is Topic.BUNDLE and context.episode:
        due = [
            e.part.label.lower()
            for e in context.episode.outstanding(context.now)
            if e.state is State.DUE
        ]
        return f"Sepsis bundle, still to order: {', '.join(due)}."
    estimate = finding.assessment.estimate
    if estimate is None:
        return f"Sepsis risk is not being monitored: {_why_unknown(context)}"
    chance, band = risk_percent(estimate.risk, tiers_of(finding, site)), _range(estimate.band)
    if finding.question is Question.THIS_VISIT:
        risk = f"{chance} that this visit is for sepsis (range {band})"
    else:
        risk = f"{chance} within 4 h (range {band})"
    if topic is Topic.HIGH_RISK:
        return f"High sepsis risk: {risk}, {_against_usual(finding, site)}. Assess at the bedside."
    return f"Sepsis risk is uncertain: {risk}. A lab result could change the picture."


def detail(plan: OrderPlan | None, context: AlertContext, site: Site) -> str:
    held = context.interruption.held
    return _paragraphs(
        _BEDSIDE if context.finding.status.needs_attention and held is not Hold.COMFORT else None,
        held and f"**Nobody is paged for this:** {held.explanation}.",
        context.notice and f"**{context.notice}**",
        _flags(context, site) or _last_warning(context, site),
        _screen(context, site),
        _excused(context, site),
        _episode(context, site),
        _risk(context, site),
        _drivers(context, site),
        _treatment(context, site) if context.finding.status.needs_attention else None,
        None if held is Hold.COMFORT else _retake(context, site),
        *(_orders(plan, context, site) if plan else ()),
        _data(context, site),
        _caveats(context, site),
    )


def snooze_summary(snooze: Snooze, context: AlertContext, site: Site) -> str:
    lasts = until(snooze.until, context.now, site.zone)
    return f"A sepsis warning is snoozed {lasts}: {snooze.reason.display.lower()}"


def snooze_detail(snooze: Snooze, context: AlertContext, site: Site) -> str:
    return _paragraphs(
        context.notice and f"**{context.notice}**",
        f"Snoozed at {_when(snooze.start, context, site)} by {_name(snooze.user_id, context)}. "
        "Choose “Resume sepsis alerts” to undo it.",
        _flags(context, site),
        _screen(context, site),
        _risk(context, site),
    )


def prospect(finding: Finding, order: str) -> str:
    """Says what a test could change, as in "about 1 in 3 that this shows organ dysfunction".

    The chances were fitted to blood draws in intensive care, so no number is given on other units.
    """
    change, rise, likeliest, chance, by_organ = finding.prospects[order]
    if finding.area is not Area.ICU:
        if rise < _MOSTLY * change or likeliest not in _COULD:
            return "could change the status"
        shows_organ = likeliest is Status.SCREEN_POSITIVE and by_organ
        return f"could {'show organ dysfunction' if shows_organ else _COULD[likeliest]}"
    if chance < _MOSTLY * change:
        return f"{one_in(change)} that this changes the status"
    statuses = list(Status)
    if statuses.index(likeliest) > statuses.index(finding.status):
        what = _FALLS[finding.status]
    elif likeliest is Status.SCREEN_POSITIVE and by_organ:
        what = "shows organ dysfunction"
    else:
        what = _RISES[likeliest]
    return f"{one_in(chance)} that this {what}"


def one_in(chance: float) -> str:
    if chance >= 0.58:
        return f"about {min(round(10 * chance), 9)} in 10"
    odds = 1 / chance
    return f"about 1 in {round(odds) if odds < 10 else 5 * round(odds / 5)}"


def value(reading: Reading) -> str:
    variable = CHARTED[reading.variable]
    rate = " an hour" if reading.variable == "urine_output" and reading.derived else ""
    return f"{variable.label} {variable.show(reading.value)}{rate}"


def vitals_to_retake(finding: Finding, site: Site) -> str:
    """Names the vital signs that are worth measuring again, separated by commas.

    The result is empty unless old or missing vital signs cause much of the uncertainty.
    """
    estimate, at = finding.assessment.estimate, finding.assessment.at
    signs = (
        signs_to_retake(estimate.uncertainty, finding.latest, at, site.manifest) if estimate else ()
    )
    return ", ".join(SIGN_NAMES[sign] for sign in signs)


def beside_limit(reading: Reading, condition: Condition, now: datetime, zone: tzinfo) -> str:
    """Gives a value with the limit that it meets, as in "Lactate 2.04 mmol/L at 14:05 (over 2)".

    The value has as many decimals as it needs to be seen on the right side of the limit.
    """
    variable = CHARTED[reading.variable]
    numbers = (f"{reading.value:.{n}f}" for n in range(variable.decimals, _MOST_DECIMALS))
    number = next((each for each in numbers if condition.meets(float(each))), f"{reading.value:g}")
    side = next(name for name in _SIDES if getattr(condition, name) is not None)
    limit = _SIDES[side].format(getattr(condition, side))
    hours = condition.per_hour_over_hours
    how = f" an hour, averaged over the {hours:g} h or more to" if hours else " at"
    at = when(reading.time, now, zone)
    return f"{variable.label} {variable.with_unit(number)}{how} {at} ({limit})"


def since_then(driver: Reading, latest: Mapping[str, Reading]) -> str | None:
    """Returns the newest value of a driver's variable, as in "now 98%", if there is a newer one.

    A driver is a reading that moved the risk, and it can be hours old.
    """
    present = latest.get(driver.variable)
    is_newer = present and present.time > driver.time
    return f"now {CHARTED[driver.variable].show(present.value)}" if present and is_newer else None


def last_warned(last: RaisedWarning, now: datetime, zone: tzinfo) -> str:
    """Describes a warning that has lapsed only because its values are old or missing."""
    labels = f" ({'; '.join(last.labels)})" if last.labels else ""
    found = f"{sentence(_STATUSES[last.status])} at {when(last.at, now, zone)}{labels}"
    return f"{found}, and no newer value has cleared it"


def progress(element: Element, now: datetime, zone: tzinfo) -> str:
    """Says how far an element of the bundle has got, as in "ordered, due by 15:00"."""
    volume, due = _volume(element), when(element.due, now, zone)
    if element.done:
        fault = "after antibiotics" if element.after_antibiotics else "late"
        said = [f"done {when(element.done, now, zone)}", not element.is_met and fault, volume]
    elif element.state is State.PARTLY:
        said = ["partly given", f"at least {volume}" if element.unseen else volume]
    elif element.is_overdue(now):
        is_ordered = element.state is State.ORDERED
        said = ["ordered" if is_ordered else "no order found", f"overdue since {due}", volume]
    else:
        deadline = f"due at once, and by {due}" if element.at_once else f"due by {due}"
        said = [_STATES.get(element.state), deadline if now <= element.due else f"was due by {due}"]
        said.append(volume)
    return ", ".join(str(each) for each in said if each)


def caveat(element: Element) -> str | None:
    """Says what the service cannot see of a bundle element, lest a dose be repeated."""
    if element.unseen and element.state is State.PARTLY:
        return "More may have been given, so check the medication record"
    if element.state is State.STOPPED:
        return "A dose may have been given first, so check the medication record"
    if element.unseen and element.part in (Part.ANTIBIOTICS, Part.FLUIDS):
        return "It may have been given, so check the medication record"
    if element.unseen:
        return "They show as taken only with a first result"
    if element.part is Part.FLUIDS and element.done and not element.given_ml:
        return "The volume is not known"
    is_unweighed = element.part is Part.FLUIDS and element.given_ml and not element.target_ml
    return "No weight is charted" if is_unweighed else None


def _volume(element: Element) -> str | None:
    given, target = element.given_ml, element.target_ml
    if given and target:
        return f"{given:,.0f} of {target:,.0f} mL ({ML_PER_KG} mL/kg)"
    if target and not element.done:
        return f"{ML_PER_KG} mL/kg is {target:,.0f} mL"
    return f"{given:,.0f} mL" if given else None


def _episode(context: AlertContext, site: Site) -> str | None:
    if not (episode := context.episode):
        return None

    def by(what: str, signed: Signature) -> str:
        return f"{what} by {_name(signed.user_id, context)} at {_when(signed.at, context, site)}."

    said = []
    if not episode.acknowledged:
        said.append(
            f"**Nobody has answered the warning of {_when(episode.warned, context, site)}.**"
        )
    if episode.confirmed:
        said.append(by("**Suspected sepsis**, confirmed", episode.confirmed))
        for each in episode.bundle:
            said.append(f"{each.part.label}: {progress(each, context.now, site.zone)}.")
            said += [f"{note}."] if (note := caveat(each)) else []
    elif episode.dismissed and episode.reason:
        said.append(by(f"Dismissed as “{episode.reason.display}”", episode.dismissed))
    elif episode.acknowledged:
        said.append(by("Acknowledged", episode.acknowledged))
    return " ".join(said)


def _name(user_id: str, context: AlertContext) -> str:
    return escape(context.names.get(user_id, user_id))


def _retake(context: AlertContext, site: Site) -> str | None:
    signs = vitals_to_retake(context.finding, site)
    return f"**Take again:** {signs}. Fresh vital signs would narrow the range." if signs else None


def _flags(context: AlertContext, site: Site) -> str | None:
    return _paragraphs(
        *(
            f"**Red flag (a fixed rule, not the model):** {escape(flag.label)}. "
            f"{', '.join(beside_limit(*each, context.now, site.zone) for each in flag.found)}."
            for flag in distinct(context.finding.flags)
        )
    )


def _last_warning(context: AlertContext, site: Site) -> str | None:
    last = context.last_warning
    if not (last and last.status.is_graver_than(context.finding.status)):
        return None
    return f"**{escape(last_warned(last, context.now, site.zone), 4 * _LONGEST_NAME)}.**"


def _risk(context: AlertContext, site: Site) -> str:
    finding = context.finding
    estimate = finding.assessment.estimate
    if estimate is None:
        return f"**No risk is given:** {_why_unknown(context)}. {_NOT_RULED_OUT}"
    risk = risk_percent(estimate.risk, tiers_of(finding, site))
    is_visit = finding.question is Question.THIS_VISIT
    line = (
        f"**Sepsis risk is {finding.tier}:** "
        f"{risk} {'that this visit is for sepsis' if is_visit else 'within 4 hours'} "
        f"(95% range {_range(estimate.band)}), {_against_usual(finding, site)}."
    )
    if context.earlier:
        then, before = context.earlier
        ratio = estimate.risk / before
        way = "Up" if ratio >= _LEAST_TREND else "Down" if ratio <= 1 / _LEAST_TREND else "Steady"
        line += f" {way} from {percent(before)} at {_when(then, context, site)}."
    if finding.status.needs_attention and finding.tier is not Tier.HIGH:
        # The model forecasts a new onset, and says little of a patient who is ill already.
        what = f"risk {finding.question.explanation}" if is_visit else "4-hour forecast"
        return f"The model's {what}, {percent(estimate.risk)}, does not outweigh this."
    return line if finding.tier is Tier.HIGH else f"{line} {_NOT_RULED_OUT}"


def _drivers(context: AlertContext, site: Site) -> str:
    drivers, parts = context.finding.drivers[:MOST_DRIVERS], []
    for title, raises in (("Raising the risk", True), ("Lowering it", False)):
        chosen = (driver.reading for driver in drivers if (driver.effect > 0) == raises)
        if values := ", ".join(_measured(reading, context, site) for reading in chosen):
            parts.append(f"**{title}:** {values}.")
    return " ".join(parts)


def _screen(context: AlertContext, site: Site) -> str | None:
    """Returns the paragraph on a positive screen, without values that a red flag already lists."""
    screen, said = context.finding.screen, {r for f in context.finding.flags for r in f.evidence}
    parts = []
    for title, criteria in (
        ("Signs of infection", screen.signs),
        ("Organ dysfunction", screen.organs),
    ):
        new = {r: condition for met in criteria for r, condition in met.found if r not in said}
        if values := ", ".join(beside_limit(*each, context.now, site.zone) for each in new.items()):
            parts.append(f"{title}: {values}.")
    return (
        f"**Sepsis screen positive (a fixed rule, not the model).** {' '.join(parts)}"
        if parts
        else None
    )


def _excused(context: AlertContext, site: Site) -> str | None:
    said = (
        f"{value(each.reading)}: {escape(why_excused(each, site.zone), 2 * _LONGEST_NAME)}."
        for each in context.finding.excused
    )
    listed = " ".join(said)
    return listed and f"**Not counted by the screen, given the history.** {listed}"


def _treatment(context: AlertContext, site: Site) -> str:
    def named(medication: Medication) -> str:
        name, start = escape(medication.display), medication.started
        if start is None:
            return name
        state = "since" if start <= context.now else "not yet given, due"
        return f"{name} {state} {_when(start, context, site)}"

    def listed(kind: str, medications: tuple[Medication, ...] | None) -> str:
        if medications is None:
            return f"{kind} unknown"
        names = [named(m) for m in medications if m.ends is None or m.ends > context.now]
        return ", ".join(names) or f"none for {kind}"

    care = context.care
    antimicrobials = listed("antimicrobials", care.antimicrobials)
    said = f"**Active orders:** {antimicrobials}; {listed('vasopressors', care.vasopressors)}."
    # An order for a single dose ends as soon as the dose is given.
    return f"{said} {DOSES_UNSEEN}" if antimicrobials == "none for antimicrobials" else said


def _orders(plan: OrderPlan, context: AlertContext, site: Site) -> list[str]:
    parts = []
    if plan.protocol:
        names = ", ".join(escape(order.label) for order in plan.protocol)
        parts.append(f"**Sepsis protocol** (not ranked by the model): {names}.")
    if plan.ranked:
        parts.append("**Tests most likely to change the picture:**")
        parts.append(
            "\n".join(
                f"{place}. {escape(order.label)}: {prospect(context.finding, order.key)}"
                for place, order in enumerate(plan.ranked, 1)
            )
        )
    if plan.overdue:
        names = ", ".join(
            f"{escape(order.display)} (due {_when(order.due, context, site)})"
            for order in plan.overdue
            if order.due
        )
        parts.append(f"**Ordered but overdue:** {names}.")
    if context.care.lab_orders is None and (plan.protocol or plan.ranked):
        parts.append("Active lab orders could not be read; check for duplicates.")
    return parts


def _data(context: AlertContext, site: Site) -> str:
    finding, now = context.finding, context.now
    latest = finding.latest
    vitals = [latest[name].time for name in _VITALS if name in latest]
    said = [f"Vital signs are {_age(now - max(vitals))} old."] if vitals else []
    stale = [
        f"{CHARTED[name].label} ({_age(now - latest[name].time)})"
        for names, limit in ((_VITALS, _STALE_VITAL), (_KEY_LABS, _STALE_LAB))
        for name in names
        if name in latest and now - latest[name].time > limit
    ]
    if stale:
        said.append(f"Stale: {', '.join(stale)}.")
    if missing := [CHARTED[n].label for n in (*_VITALS, *_KEY_LABS) if n not in latest]:
        said.append(f"None in {site.manifest.window_hours} h: {', '.join(missing)}.")
    if unreadable := _unreadable(context, site):
        said.append(f"**Newer but unreadable, so look in the chart:** {', '.join(unreadable)}.")
    if finding.gap and finding.gap is not finding.why_unknown:
        said.append(f"Newer results may be missing: {finding.gap.explanation}.")
    assessed = _when(finding.assessment.at, context, site)
    return f"**Data** as of {assessed}: {' '.join(said)}"


def _unreadable(context: AlertContext, site: Site) -> list[str]:
    """Names each unreadable result with its time, first those that a red flag depends on."""
    names = sorted(context.unreadable, key=lambda name: name not in site.rules.flag_variables)
    return [f"{CHARTED[n].label} ({_when(context.unreadable[n], context, site)})" for n in names]


def _caveats(context: AlertContext, site: Site) -> str | None:
    finding, tiers = context.finding, tiers_of(context.finding, site)
    said = []
    if finding.tier is Tier.HIGH:
        came = "came" if finding.question is Question.THIS_VISIT else "came in time"
        said.append(
            f"In validation, {tiers.high_ppv:.0%} of patients with this warning proved to have "
            f"sepsis, and it {came} for {tiers.high_sensitivity:.0%} of those who did."
        )
    if finding.assessment.estimate and not context.validated_unit:
        said.append(UNVALIDATED[finding.question])
    return f"_{' '.join(said)}_" if said else None


def _why_unknown(context: AlertContext) -> str:
    why = context.finding.why_unknown
    return why.explanation if why else "it has not been assessed"


def _measured(reading: Reading, context: AlertContext, site: Site) -> str:
    said = (_when(reading.time, context, site), since_then(reading, context.finding.latest))
    return f"{value(reading)} ({'; '.join(filter(None, said))})"


def _against_usual(finding: Finding, site: Site) -> str:
    ratio = (finding.risk or 0) / site.manifest.usual_risk_for(finding.question)
    return f"{ratio:.{0 if ratio >= 9.95 else 1}f} times the usual risk"


def _range(band: Band) -> str:
    return f"{percent(band.low)} to {percent(band.high)}"


def _when(moment: datetime, context: AlertContext, site: Site) -> str:
    return when(moment, context.now, site.zone)


def _age(span: timedelta) -> str:
    minutes = max(round(span.total_seconds() / 60), 0)
    return f"{minutes} min" if minutes < 120 else f"{round(minutes / 60)} h"


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
