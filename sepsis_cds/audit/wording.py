"""Describes each audit record in plain words, for the timeline and the exports."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, tzinfo
from typing import Any

from cds_hooks.config import REST_OF_STAY, Answer
from cds_hooks.policy import Rule
from cds_hooks.wording import percent, progress
from fhir_adapter.results import FEED_PREFIX, is_from_feed
from sepsis_cds.audit import signings
from sepsis_cds.ingest.copies import OVERRULED
from sepsis_cds.store.assessments import AssessmentKind, AssessmentResult
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed, events
from sepsis_engine import READABLE
from sepsis_engine.assessment import Question
from sepsis_engine.finding import WHY_UNKNOWN
from sepsis_engine.mortality.model import Prognosis

_RULES: dict[str, str] = {rule: rule.explanation for rule in Rule}
_RULES["no_data"] = "the call brought too little data, and failed"
ACTIONS = {
    "patient-view": "opened the chart",
    "order-select": "chose an order",
    "order-sign": "went to sign orders",
}
_DELIVERIES = {
    "queued": "was queued",
    "silent": "would have been sent, but the unit was in silent mode",
    "retrying": "failed, and was to be tried again",
    "delivered": "was delivered",
    "cancelled": "was cancelled, because the patient had left, moved or been given comfort "
    "measures only, or a setting had changed",
    "abandoned": "was never delivered, and was given up",
    "answered": "was not sent, because the warning no longer awaited an answer",
}
_EPISODES = {
    "raised": "A warning opened an episode: {warnings}.",
    "warned": "A further warning needed an answer: {warnings}.",
    "escalated": "Nobody had answered the warning, so it was escalated.",
    "acknowledged": "{user} acknowledged the warning {via}.",
    "confirmed": "{user} confirmed suspected sepsis {via}, which started the bundle.",
    "dismissed": "{user} dismissed the warning {via}: {answer}.",
    "resumed": "{user} undid the dismissal {via}, so the episode went on as before it.",
    "withdrawn": "{user} withdrew the confirmation of sepsis {via}, as a mistake.",
    "commented": "{user} answered “{answer}” {via}.",
    "continued": "The episode went on, after a discharge was undone or a record was corrected.",
    "unheeded": "{user} answered “{answer}” {via}, but {why}.",
    "ended": "The episode ended, since {why}.",
}
VIAS = {
    "card": "on a card",
    "app": "in the app",
    "pager": "by pager",
    "orders": "by signing the protocol",
}
_WHYS: dict[str, str] = {why: why.explanation for why in events.Unheeded} | {
    "cleared": "the warning had cleared",
    "not_live": "the unit was not live",
    "other_patient": "its warning was about another patient",
    "left": "the patient had left",
    "merged": "a merge had joined it to another",
    "withdrawn": "the confirmation that had opened it was withdrawn",
}
_TAKEN_ON = (Answer.ACKNOWLEDGED.display, Answer.SUSPECTED_SEPSIS.display)
_MOVES = {
    "admitted": "The service learned of the admission, in {}.",
    "transferred": "The service learned of a transfer to {}.",
    "left": "Monitoring ended, since the patient had left {}.",
}
_WITHDRAWALS = {
    "corrected": "was replaced by a correction",
    "retracted": "was retracted in the EHR",
    "vanished": "disappeared from the EHR",
    "other_patient": "was moved to another patient",
    OVERRULED: "was corrected or retracted by the other of FHIR and the HL7 v2 feed",
}
_REFUSALS = {
    "unknown_unit": "its unit was not recognised",
    "no_unit": "it had no unit",
    "implausible": "the value was outside the plausible range",
    "not_a_number": "the value was not a number",
    "no_value": "it had no value",
    "pending": "the result was still pending",
    "retracted": "it had been retracted in the EHR",
    "wrong_specimen": "it was from another kind of specimen",
    OVERRULED: "the other of FHIR and the HL7 v2 feed had corrected or retracted it",
}
_MOST_CHANGES = 12
_LONGEST_SETTING = 60


def when(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def _until(end: datetime, zone: tzinfo) -> str:
    return "for the rest of the stay" if end == REST_OF_STAY else f"until {when(end, zone)}"


def who(user_id: str | None, names: Mapping[str, str]) -> str:
    """Names a user, with their id beside the name because two people may share a name."""
    return f"{names[user_id]} ({user_id})" if user_id in names and user_id else user_id or "Someone"


def describe(record: Sealed[Event], zone: tzinfo, user: str) -> str:
    match record.event:
        case events.AssessmentMade(kind=AssessmentKind.BACKFILL) as made:
            late = f"Filled in afterwards, at {when(record.at, zone)}, so it could not alert."
            return f"{score(made)} {late}"
        case events.AssessmentMade() as made:
            return score(made)
        case events.MortalityAssessed() as made:
            span = f"from {when(made.since, zone)} to {when(made.at, zone)}"
            return f"{score(made)} Made once, of the values {span}. It never alerts."
        case events.HookAnswered() as call:
            orders = ", ".join(signings.names(call))
            return f"{user} {ACTIONS[call.hook]}{orders and f': {orders}'}. {_hook(call)}"
        case events.FeedbackReceived() as sent:
            return _feedback(sent, user, zone)
        case events.SnoozeChanged(reason=reason, until=datetime() as until):
            snoozed = f"{user} snoozed cards and pages {_until(until, zone)}"
            return f"{snoozed}: {spaced(reason)}."
        case events.SnoozeChanged():
            return f"{user} ended the snooze, so cards and pages resumed."
        case events.EpisodeChanged() as changed:
            return _episode(changed, user)
        case events.VerdictGiven() as given:
            onset = f", with onset at {when(given.onset, zone)}" if given.onset else ""
            note = f" Note: “{given.note}”" if given.note else ""
            return (
                f"{user} reviewed the stay {given.encounter}. Sepsis: {given.sepsis}{onset}.{note}"
            )
        case events.MessageUpdated() as message:
            return _delivery(message)
        case events.DataViewed(page=page, command=command, outcome=outcome):
            what = f"the output of `audit {command}`" if command else f"the {page} page"
            what = "an export of audit records" if page == "export" and not command else what
            verb = "was refused" if outcome == "refused" else "viewed"
            return f"{user} {verb} {what}."
    return _of_the_patient(record.event, record.at, zone) or _of_the_service(record, zone)


def action(event: Event, zone: tzinfo) -> str:
    """Says in a word or two what became of a card, or what a clinician did."""
    match event:
        case events.HookAnswered(card=dict(), shown=shown):
            return "shown" if shown else "not shown: silent mode"
        case events.HookAnswered(suppressed=str()):
            return "held back"
        case events.FeedbackReceived(orders=orders):
            return outcome(event.outcome, event.reason) + (f": {listed(orders)}" if orders else "")
        case events.SnoozeChanged(until=until):
            return f"snoozed {_until(until, zone)}" if until else "resumed"
        case events.EpisodeChanged():
            return event.event
    return ""


def outcome(sent: str, reason: str | None) -> str:
    """Returns a feedback's outcome, calling an acknowledgement or a confirmation "answered".

    CDS Hooks can carry those answers only as overrides, although they do not reject the card.
    """
    return "answered" if sent == "overridden" and reason in _TAKEN_ON else sent


def why_unknown(word: str) -> str:
    return WHY_UNKNOWN.get(word) or spaced(word)


def why_decided(rule: str) -> str:
    return _RULES.get(rule) or spaced(rule)


def spaced(word: str) -> str:
    return word.replace("_", " ")


def listed(words: Iterable[str]) -> str:
    return ", ".join(map(spaced, words))


def score(
    made: events.AssessmentMade | AssessmentResult | events.MortalityAssessed | Prognosis,
) -> str:
    why = why_unknown(made.why_unknown or "")
    numbers = [percent(number) for number in (made.risk, made.low, made.high) if number is not None]
    risk = "{} (range {} to {})".format(*numbers) if numbers else None
    if isinstance(made, events.MortalityAssessed | Prognosis):
        if risk is None:
            return f"No risk of death in hospital could be given: {why}."
        return f"The risk of death in hospital was {risk}."
    what = f"Risk {made.question.explanation}" if made.question is Question.THIS_VISIT else "Risk"
    text = f"{what} was {made.tier}: {risk}." if risk else f"No risk could be given: {why}."
    if made.measure_more:
        text += " Marked to be measured more often."
    if made.flags:
        text += f" Red flag: {listed(made.flags)}."
    if made.screen:
        text += f" Sepsis screen positive: {listed(made.screen)}."
    if made.excused:
        text += f" Not counted, given the history: {listed(made.excused)}."
    if isinstance(made, events.AssessmentMade) and made.history.circumstances:
        text += f" History: {'; '.join(each.label for each in made.history.circumstances)}."
    return f"{text} Status: {spaced(made.status)}."


def value(version: ReadingVersion) -> str:
    """Formats a value with its label and unit.

    The value is not rounded to its usual decimals, which might put it on the wrong side of a
    threshold.
    """
    variable = READABLE.get(version.variable)
    label = variable.label if variable else spaced(version.variable)
    if version.value is None:
        return label
    number = f"{version.value:g}"
    return f"{label} {variable.with_unit(number) if variable else number}"


def source(version: ReadingVersion) -> str:
    name = version.observation
    return (
        f"HL7 v2 result {name.removeprefix(FEED_PREFIX)}"
        if is_from_feed(name)
        else f"Observation/{name}"
    )


def why_refused(version: ReadingVersion, held: bool) -> str:
    """Says why a reading was refused or withdrawn. `held` is whether it had a value until then."""
    reason = version.refusal or ""
    if held and reason in _WITHDRAWALS:
        return _WITHDRAWALS[reason]
    sent = f" (sent as {version.sent_unit})" if version.sent_unit and "unit" in reason else ""
    return f"was refused: {_REFUSALS.get(reason) or spaced(reason)}{sent}"


def _hook(call: events.HookAnswered) -> str:
    why = call.why or why_decided(call.rule)
    if call.rule == "no_data":
        return f"The call failed with an error, and no card was shown: {why}."
    if call.card is None:
        text = f"No card was shown, because {why}."
    else:
        what = "Only a notice was shown" if call.rule == Rule.SNOOZED else "A card was shown"
        if not call.shown:
            what = (
                "No card was shown, because the unit was in silent mode. One would have been shown"
            )
        text = f"{what}, because {why}: “{call.card['summary']}”"
    if call.suppressed:
        text += f" Held back: “{call.suppressed}”"
    if call.snooze_broken_by:
        text += f" It broke a snooze ({spaced(call.snooze_broken_by)})."
    return text


def _feedback(sent: events.FeedbackReceived, user: str, zone: tzinfo) -> str:
    if sent.unknown_card:
        return f"A response came for the card {sent.card}, which this service did not send."
    verb = outcome(sent.outcome, sent.reason).replace("overridden", "overrode")
    text = f"{user} {verb} the card at {when(sent.at, zone)}."
    if sent.orders:
        text += f" Orders chosen: {listed(sent.orders)}."
    if sent.reason:
        text += f" Reason: {sent.reason}."
    return f"{text} Comment: “{sent.comment}”" if sent.comment else text


def _episode(changed: events.EpisodeChanged, user: str) -> str:
    why = changed.why or ""
    text = _EPISODES[changed.event].format(
        user=user,
        via=VIAS.get(changed.via or ""),
        warnings="; ".join(changed.warnings),
        answer=changed.answer and changed.answer.display,
        why=_WHYS.get(why, why),
    )
    return f"{text} Comment: “{changed.comment}”" if changed.comment else text


def _delivery(message: events.MessageUpdated) -> str:
    what = "A page" if isinstance(message, events.PageUpdated) else "The score's entry in the chart"
    if message.payload and message.payload.get("escalation"):
        what = "A page to the second destination"
    if message.payload and message.outcome != "delivered":
        what += f" ({'; '.join(message.payload['warnings'])})"
    error = f" ({spaced(message.error)})" if message.error else ""
    return f"{what} {_DELIVERIES[message.outcome]}{error}."


def _of_the_patient(event: Event, at: datetime, zone: tzinfo) -> str | None:
    match event:
        case events.BundleChanged(elements=elements):
            parts = (f"{each.part.label.lower()} {progress(each, at, zone)}" for each in elements)
            return f"The bundle: {'; '.join(parts)}."
        case events.PatientMoved():
            return _MOVES[event.event].format(event.unit or "an unnamed unit")
        case events.RecordsMerged():
            return f"The EHR merged the record {event.former} into {event.into}."
        case events.RecordsCorrected(event="unmerged"):
            return f"The merge of the record {event.target} into {event.source} was undone."
        case events.RecordsCorrected():
            return f"A visit was moved from the record {event.source} to {event.target}."
        case events.PollChanged(error=str(error)):
            return f"Results could not be read in full from the EHR ({spaced(error)})."
        case events.PollChanged():
            return "Results could be read from the EHR again."
        case events.PatientIdentified():
            return (
                f"The EHR gave the record {event.id} as {event.name or 'unnamed'},"
                f" MRN {event.mrn or 'unknown'}, born {event.born or 'on an unknown date'}."
            )
    return None


def _of_the_service(record: Sealed[Event], zone: tzinfo) -> str:
    match record.event:
        case events.DowntimeEnded(since=since):
            span = f"from {when(since, zone)} to {when(record.at, zone)}"
            return f"The service was down, and neither polled nor scored, {span}."
        case events.SettingsChanged(approver=approver, reason=reason) as change:
            signed = f"Approver: {approver or 'none named'}. Reason: {reason or 'none given'}."
            return f"{what_changed(change)} {signed}"
        case events.CallersRefused(minute=minute, count=count, reason=cause):
            refused = f"Callers refused in the minute from {when(minute, zone)}"
            return f"{refused}: {count} ({spaced(cause)})."
        case events.TrailPruned(before=before):
            pruned = f"Records from before {when(before, zone)}"
            return f"{pruned} were deleted under the retention setting."
        case events.StaffNamed(name=name):
            return f"{record.user_id} was named as {name}."
        case events.KeyHandedOver():
            return f"The key {record.key_id} took over sealing the trail."
    return f"A record of the kind {record.kind}, which this release cannot describe."


def what_changed(change: events.SettingsChanged) -> str:
    if not change.changed:
        return f"The service first started, in {change.mode} mode."
    changes = [
        f"{what.removeprefix('settings.')} from {_setting(old)} to {_setting(new)}"
        for each in change.changed
        for what, old, new in _single_settings(each["what"], each["from"], each["to"])
        if not what.startswith("settings.change.")
    ] or ["the approver or reason"]
    more = f"; and {len(changes) - _MOST_CHANGES} more" if len(changes) > _MOST_CHANGES else ""
    return f"Changed: {'; '.join(changes[:_MOST_CHANGES])}{more}."


def _single_settings(what: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    """Splits a change to a table of the site's settings, or to a list of tables, into its parts.

    A whole table is too long to show, and would hide that a unit has gone live.
    """
    before, after = _by_name(old), _by_name(new)
    if before is None or after is None or not what.startswith("settings.") or not (before or after):
        yield what, old, new
        return
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield from _single_settings(f"{what}.{name}", before.get(name), after.get(name))


def _by_name(value: object) -> dict[str, Any] | None:
    """Returns the parts of a table or of a list of tables, or None for a single setting."""
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        return {str(number): each for number, each in enumerate(value, 1)}
    return value if isinstance(value, dict) else {} if value is None else None


def _setting(value: object) -> str:
    if isinstance(value, dict) and len(json.dumps(value)) > _LONGEST_SETTING:
        return f"a table of {len(value)} settings"
    text = "nothing" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:12]}…{text[-12:]}"
