"""Formats the output of the `audit` commands as lines of text."""

import shutil
import textwrap
from collections.abc import Iterator
from datetime import tzinfo
from itertools import groupby

from sqlalchemy import Connection

from sepsis_cds.audit import wording
from sepsis_cds.audit.recommendation import Recommendation
from sepsis_cds.audit.replay import Replayed
from sepsis_cds.audit.selection import Selection
from sepsis_cds.audit.timeline import timeline
from sepsis_cds.audit.verify import Verification
from sepsis_cds.audit.wording import source, when
from sepsis_cds.store import PatientState, audit_records, patients
from sepsis_cds.trail import events

_LABELS: dict[str, str] = {
    events.AssessmentMade.KIND: "score",
    events.HookAnswered.KIND: "call",
    events.FeedbackReceived.KIND: "response",
    events.WriteBackUpdated.KIND: "to chart",
    events.MonitoringChanged.KIND: "status",
}
# In a file or a pipe each entry stays on one line, so that it can be searched for.
_NO_TERMINAL = (100_000, 0)


def intact(outcome: Verification, zone: tzinfo) -> Iterator[str]:
    assert outcome.first
    assert outcome.last
    span = f"from {when(outcome.first, zone)} to {when(outcome.last, zone)}"
    yield f"The audit trail is intact: {outcome.records:,} records, {span}."
    yield "The values, assessments, cards, responses, patients and models that they cite match."
    for key, (first, last) in outcome.keys.items():
        yield f"The key {key} sealed records {first} to {last}."
    if outcome.pruned_before:
        yield f"Retention pruned records from before {when(outcome.pruned_before, zone)}."
    if outcome.checkpoints:
        yield f"Checkpoints matched: {outcome.checkpoints:,}, up to record {outcome.checkpointed}."
    else:
        yield "No checkpoint was compared, so a return to an older backup would not show."


def broken(outcome: Verification) -> Iterator[str]:
    first, *rest = outcome.sentences()
    yield f"The audit trail FAILED its check. {first}"
    yield from (f"  Also: {sentence}" for sentence in rest)
    if more := outcome.problem_count - len(outcome.problems):
        yield f"  And {more:,} more."
    yield "Keep this database as it is, and compare it with a backup."


def patient_timeline(db: Connection, selection: Selection, zone: tzinfo) -> Iterator[str]:
    assert selection.patient
    survivor, *merged = (patients.get(db, key) for key in patients.family(db, selection.patient))
    yield _who(survivor)
    yield from (f"With the merged record of {_who(each)}" for each in merged)
    last = when(audit_records.end(db), zone)
    yield f"Times are in {zone}. The service's last record is from {last}."
    lines = list(timeline(db, selection, zone))
    if not lines:
        yield "Nothing was recorded for this patient in that period."
    for day, theirs in groupby(lines, lambda line: f"{line.at.astimezone(zone):%A %d %B %Y, %Z}"):
        yield from ("", day)
        for line in theirs:
            lead = f"  {line.at.astimezone(zone):%H:%M}  {_LABELS.get(line.kind, line.kind):9} "
            card = (
                f" Card {line.card}" if line.card and line.kind == events.HookAnswered.KIND else ""
            )
            yield from _wrapped(line.text + card, lead)


def card(found: Recommendation, zone: tzinfo) -> Iterator[str]:
    record, call = found.record, found.record.event
    how = "Sent to" if call.shown else "Not sent (silent mode). It was for"
    yield _who(found.patient)
    at = when(record.at, zone)
    yield f"{how} {found.user}, who {wording.ACTIONS[call.hook]} at {at}, because {found.why}."
    yield ""
    yield from _wrapped(found.card["summary"], "  | ")
    for paragraph in ("", *found.card["detail"].splitlines()):
        yield from _wrapped(paragraph, "  | ") or ["  |"]
    for suggestion in found.card.get("suggestions", ()):
        yield from _wrapped(f"Suggested: {suggestion['label']}", "  | ")
    yield ""
    for response in found.feedback:
        said = (wording.listed(response.orders), response.reason, response.comment)
        text = "; ".join(filter(None, (wording.outcome(response.outcome, response.reason), *said)))
        yield from _wrapped(f"Response at {when(response.at, zone)}: {text}", "")
    for each in found.followed:
        yield from _wrapped(wording.describe(each, zone, found.user), "")
    for text in found.elsewhere:
        yield from _wrapped(text, "")
    if found.signed:
        yield from _wrapped(f"They went to sign: {', '.join(found.signed)}.", "")
    elif not (found.feedback or found.elsewhere):
        yield "No response was recorded."
    inputs = found.assessment.inputs
    yield f"Assessed at {when(inputs.at, zone)}. {wording.score(found.assessment.result)}"
    yield from (f"Record {record.seq}", f"Model {call.model}", f"Settings {call.config}")
    yield from (f"Mapping {found.mapping}", "", f"The {len(found.readings)} values that it saw:")
    for version in found.readings:
        arrival = f"reached us {when(version.learned, zone)}, {source(version)}"
        yield f"  {when(version.time, zone)}  {wording.value(version)} ({arrival})"


def replayed(result: Replayed, zone: tzinfo, with_scores: bool) -> str:
    record = result.record
    text = f"Record {record.seq}, {when(record.event.at, zone)}: "
    if result.differences:
        text += f"DIFFERENT in {', '.join(result.differences)}."
    else:
        text += f"the same, from {result.values} values."
    if not with_scores:
        return text
    text += f" {wording.score(record.event)}"
    if result.differences and result.again:
        text += f" Made again: {wording.score(result.again)}"
    return text


def _who(patient: PatientState) -> str:
    if patient.profile is None:
        return f"Patient/{patient.id}"
    name, mrn = patient.profile.name or "Unnamed", patient.profile.mrn or "unknown"
    return f"{name}, MRN {mrn} (Patient/{patient.id})"


def _wrapped(text: str, lead: str) -> list[str]:
    width = max(shutil.get_terminal_size(_NO_TERMINAL).columns, 60)
    follow = lead if "|" in lead else " " * len(lead)
    return textwrap.wrap(
        text, width, initial_indent=lead, subsequent_indent=follow, break_on_hyphens=False
    )
