"""Each record in plain words, for the timeline and the exports."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from typing import Any

from cds_hooks.config import Override
from cds_hooks.finding import WHY_UNKNOWN
from cds_hooks.policy import Rule
from cds_hooks.wording import percent
from engine.variables import READABLE
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.trail import Sealed
from sepsis_cds.store.readings import Version

_RULES: dict[str, str] = {rule: rule.explanation for rule in Rule}
_RULES["no_data"] = "the call brought too little data, and failed"
_ACTIONS = {
    "patient-view": "opened the chart",
    "order-select": "chose an order",
    "order-sign": "went to sign orders",
}
_DELIVERIES = {
    "queued": "was queued",
    "silent": "would have been sent, but the unit was in silent mode",
    "retrying": "failed, and was to be tried again",
    "delivered": "was delivered",
    "cancelled": "was cancelled, because the unit was no longer live or it had been switched off",
    "abandoned": "was never delivered, and was given up",
}
_WITHDRAWALS = {
    "corrected": "was replaced by a correction",
    "retracted": "was retracted in the EHR",
    "vanished": "disappeared from the EHR",
    "other_patient": "was moved to another patient",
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
}
_MOST_CHANGES = 12
_LONGEST_SETTING = 60


def when(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def describe(record: Sealed, zone: tzinfo) -> str:
    return _DESCRIBERS[record.kind](record, zone)


def why_unknown(word: str) -> str:
    return WHY_UNKNOWN.get(word) or spaced(word)


def why_decided(facts: Mapping[str, Any]) -> str:
    """A call that brought too little data ends before any rule, and says why itself."""
    return str(facts.get("why") or _RULES.get(facts["rule"]) or spaced(facts["rule"]))


def spaced(word: str) -> str:
    return word.replace("_", " ")


def listed(words: Iterable[str]) -> str:
    return ", ".join(map(spaced, words))


def score(facts: Mapping[str, Any]) -> str:
    if facts["risk"] is None:
        text = f"No risk could be given: {why_unknown(facts['why_unknown'])}."
    else:
        text = f"Risk was {facts['tier']}: {_with_range(facts)}."
    if facts["measure_more"]:
        text += " Marked to be measured more often."
    return f"{text} Red flag: {listed(facts['flags'])}." if facts["flags"] else text


def prognosis(facts: Mapping[str, Any]) -> str:
    if facts["risk"] is None:
        return f"No risk of death in hospital could be given: {why_unknown(facts['why_unknown'])}."
    return f"The risk of death in hospital was {_with_range(facts)}."


def _with_range(facts: Mapping[str, Any]) -> str:
    return f"{percent(facts['risk'])} (range {percent(facts['low'])} to {percent(facts['high'])})"


def value(version: Version) -> str:
    """In full, since a rounded value might seem to be on the other side of a threshold."""
    variable = READABLE.get(version.variable)
    label = variable.label if variable else spaced(version.variable)
    if version.value is None:
        return label
    number = f"{version.value:g}"
    return f"{label} {variable.with_unit(number) if variable else number}"


def why_void(version: Version, held: bool) -> str:
    """`held` says whether it had a value until now."""
    reason = version.void_reason or ""
    if held and reason in _WITHDRAWALS:
        return _WITHDRAWALS[reason]
    sent = f" (sent as {version.sent_unit})" if version.sent_unit and "unit" in reason else ""
    return f"was refused: {_REFUSALS.get(reason) or spaced(reason)}{sent}"


def _assessment(record: Sealed, zone: tzinfo) -> str:
    text = score(record.facts)
    if record.facts["kind"] != "backfill":
        return text
    return f"{text} Filled in afterwards, at {when(record.at, zone)}, so it could not alert."


def _mortality(record: Sealed, zone: tzinfo) -> str:
    span = f"from {when(record.moment('since'), zone)} to {when(record.moment('at'), zone)}"
    return f"{prognosis(record.facts)} Made once, of the values {span}. It never alerts."


def _hook(record: Sealed, zone: tzinfo) -> str:
    facts, why = record.facts, why_decided(record.facts)
    text = f"{record.user_id} {_ACTIONS[facts['hook']]}."
    if facts["rule"] == "no_data":
        return f"{text} The call failed with an error, and no card left: {why}."
    if facts.get("shown") and facts["rule"] == Rule.SNOOZED:
        text += f" Only a notice left, because {why}: “{facts['card']['summary']}”"
    elif facts.get("shown"):
        text += f" A card left, because {why}: “{facts['card']['summary']}”"
    elif facts.get("card"):
        text += (
            " No card left, because the unit was in silent mode."
            f" One would have, because {why}: “{facts['card']['summary']}”"
        )
    else:
        text += f" No card left, because {why}."
    if facts.get("suppressed"):
        text += f" Held back: “{facts['suppressed']}”"
    if facts.get("snooze_broken_by"):
        text += f" It broke a snooze ({spaced(facts['snooze_broken_by'])})."
    return text


def _feedback(record: Sealed, zone: tzinfo) -> str:
    facts = record.facts
    if facts.get("unknown_card"):
        return f"A response came for the card {facts['card']}, which this service did not send."
    verb = "accepted" if facts["outcome"] == "accepted" else "overrode"
    text = f"{record.user_id} {verb} the card at {when(record.moment('at'), zone)}."
    if facts["orders"]:
        text += f" Orders chosen: {listed(facts['orders'])}."
    if facts["reason"]:
        text += f" Reason: {facts['reason']}."
    return f"{text} Comment: “{facts['comment']}”" if facts["comment"] else text


def _snooze(record: Sealed, zone: tzinfo) -> str:
    if record.facts["reason"] == Override.RESUME:
        return f"{record.user_id} ended the snooze, so cards and pages resumed."
    until = when(record.moment("until"), zone)
    reason = spaced(record.facts["reason"])
    return f"{record.user_id} snoozed cards and pages until {until}: {reason}."


def _delivery(record: Sealed, zone: tzinfo) -> str:
    facts = record.facts
    what = "A page" if record.kind == Event.PAGE else "The score's entry in the chart"
    if "payload" in facts:
        what += f" ({'; '.join(facts['payload']['warnings'])})"
    error = f" ({spaced(facts['error'])})" if facts["error"] else ""
    return f"{what} {_DELIVERIES[facts['outcome']]}{error}."


def _monitoring(record: Sealed, zone: tzinfo) -> str:
    facts = record.facts
    unit = facts.get("unit") or "an unnamed unit"
    match facts["event"]:
        case "admitted":
            return f"The service learned of the admission, in {unit}."
        case "transferred":
            return f"The service learned of a transfer to {unit}."
        case "left":
            return f"Monitoring ended, since the patient had left {unit}."
        case "merged":
            return f"The EHR merged the record {facts['from']} into {facts['into']}."
        case "poll_failed":
            return f"Results could not be read in full from the EHR ({spaced(facts['error'])})."
        case "poll_recovered":
            return "Results could be read from the EHR again."
        case _:
            span = f"from {when(record.moment('since'), zone)} to {when(record.at, zone)}"
            return f"The service was down, and neither polled nor scored, {span}."


def _change(record: Sealed, zone: tzinfo) -> str:
    facts = record.facts
    return (
        f"{what_changed(facts)} Approver: {facts['approver'] or 'none named'}."
        f" Reason: {facts['reason'] or 'none given'}."
    )


def what_changed(facts: Mapping[str, Any]) -> str:
    if not facts["changed"]:
        return f"The service first started, in {facts['mode']} mode."
    changes = [
        f"{each['what'].removeprefix('settings.')} from {_setting(each['from'])}"
        f" to {_setting(each['to'])}"
        for each in facts["changed"]
        if not each["what"].startswith("settings.change.")
    ] or ["the approver or reason"]
    more = f"; and {len(changes) - _MOST_CHANGES} more" if len(changes) > _MOST_CHANGES else ""
    return f"Changed: {'; '.join(changes[:_MOST_CHANGES])}{more}."


def _setting(value: object) -> str:
    text = "nothing" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:12]}…{text[-12:]}"


def _view(record: Sealed, zone: tzinfo) -> str:
    facts = record.facts
    verb = "was refused" if facts.get("outcome") == "refused" else "viewed"
    command, page = facts.get("command"), facts["page"]
    what = f"the output of `audit {command}`" if command else f"the {page} page"
    return f"{record.user_id or 'Someone'} {verb} {what}."


def _identity(record: Sealed, zone: tzinfo) -> str:
    facts = record.facts
    return (
        f"The EHR gave the record {facts['id']} as {facts['name'] or 'unnamed'},"
        f" MRN {facts['mrn'] or 'unknown'}, born {facts['born'] or 'on an unknown date'}."
    )


def _refused_callers(record: Sealed, zone: tzinfo) -> str:
    minute, reason = when(record.moment("minute"), zone), spaced(record.facts["reason"])
    return f"Callers refused in the minute from {minute}: {record.facts['count']} ({reason})."


def _pruning(record: Sealed, zone: tzinfo) -> str:
    before = when(record.moment("before"), zone)
    return f"Records from before {before} were deleted under the retention setting."


_DESCRIBERS: dict[str, Callable[[Sealed, tzinfo], str]] = {
    Event.ASSESSMENT: _assessment,
    Event.MORTALITY: _mortality,
    Event.HOOK: _hook,
    Event.FEEDBACK: _feedback,
    Event.SNOOZE: _snooze,
    Event.PAGE: _delivery,
    Event.WRITE_BACK: _delivery,
    Event.MONITORING: _monitoring,
    Event.REFUSED_CALLERS: _refused_callers,
    Event.CHANGE: _change,
    Event.VIEW: _view,
    Event.READINGS: lambda record, zone: "Values arrived from the EHR.",
    Event.IDENTITY: _identity,
    Event.HANDOVER: lambda record, zone: f"The key {record.key_id} took over sealing the trail.",
    Event.PRUNING: _pruning,
}
