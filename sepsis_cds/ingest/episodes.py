"""How assessments open, renew and end a patient's episode, and the pages that go with that."""

from datetime import datetime
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.episode import Episode, RiskSnapshot, active_snooze
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest import messages
from sepsis_cds.store import PatientState, patients, snoozes
from sepsis_cds.store.assessments import ON_TIME, StoredAssessment
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import EpisodeChanged
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier
from sepsis_engine.bundle import SECOND
from sepsis_engine.finding import Finding

NO_EPISODE = dict.fromkeys(("episode", "escalation_due", "bundle_due"))
_RESULTS_TAKE = 72 * HOUR
"""Of cultures."""


class Step(NamedTuple):
    changes: dict[str, Any]
    """To the patient."""
    entries: list[Entry]


def follow(
    settings: Settings,
    now: datetime,
    db: Connection,
    patient: PatientState,
    stored: StoredAssessment,
    finding: Finding,
    before: StoredAssessment | None,
) -> Step:
    """The patient must be locked, and be given the changes before the commit."""
    warnings, episode = (
        _warnings(finding, settings.unit(patient.unit).screen_warns),
        patient.episode,
    )
    step, live = Step({}, []), settings.mode_of(patient.unit) is Mode.LIVE
    if not (warnings or episode):
        return step
    running = _running(settings, now, patient, before)
    if episode and not (
        live and (warnings or running or finding.gap or tracks_bundle(episode, now))
    ):
        step = Step(dict(NO_EPISODE), [ended(patient, now, "cleared" if live else "not_live")])
    elif episode and _has_new_lactate(episode, finding):
        step.changes["bundle_due"] = now
    if not (warnings and (live or settings.paging)):
        return step

    # A warning that began in silent mode, or before there was a pager, has paged nobody.
    prefix = ("" if settings.paging else "unpaged:") if live else "silent:"
    snapshot = RiskSnapshot.of(finding, patient.unit, patient.encounter_id)
    snoozed = active_snooze(snoozes.running(db, patient.key, now), snapshot, now)
    new = [] if snoozed else [name for name in warnings if prefix + name not in running]
    seen = (prefix + name for name in warnings if name in new or prefix + name in running)
    step.changes["paged"] = {**patient.paged, **dict.fromkeys(seen, now.timestamp())}
    if snoozed:
        return step

    worse = bool(episode and episode.dismissed and snapshot.is_worse_than(episode.snapshot))
    labels, pages = tuple(warnings.values()), bool(settings.paging and (new or worse))
    if not live:
        episode = None
    elif event := _event(episode, {name: warnings[name] for name in new}, worse, finding):
        episode = _warned(episode if event == "warned" else None, now, stored.id, labels, snapshot)
        step.entries.append(entry(patient, episode, event, now, warnings=labels))
        due = episode.warned + settings.escalate_after(patient.unit) if pages else None
        step.changes.update(episode=episode, escalation_due=due)
    if pages:
        of = episode.id if episode else None
        step.entries.append(messages.queue_page(settings, now, db, patient, stored, labels, of))
    return step


def _event(
    episode: Episode | None, new: dict[str, str], worse: bool, finding: Finding
) -> str | None:
    """A lesser warning beside a red flag is paged, but is no news to whoever answered that."""
    if episode is None or (episode.dismissed and (new or worse)):
        return "raised"
    if (
        not episode.acknowledged
        and set(new.values()) <= set(episode.warnings)
        and episode.escalated
    ):
        return None  # Its page is only being sent afresh.
    return "warned" if any(name.startswith("flag:") or not finding.flags for name in new) else None


def _warned(
    episode: Episode | None,
    now: datetime,
    assessment: int,
    labels: tuple[str, ...],
    snapshot: RiskSnapshot,
) -> Episode:
    latest: dict[str, Any] = {"assessment": assessment, "warnings": labels, "snapshot": snapshot}
    if episode is None:
        return Episode(id=str(uuid4()), raised=now, warned=now, **latest)
    # A further warning does not put off the escalation of one that is still unanswered.
    warned = now if episode.acknowledged or episode.escalated else episode.warned
    return episode.but(warned=warned, acknowledged=None, escalated=None, **latest)


def merge(db: Connection, episode: Episode, survivor: PatientState, now: datetime) -> list[Entry]:
    """Of two episodes one goes on, with any warning still unanswered and any bundle."""
    both = filter(None, (survivor.episode, episode))
    first, *others = sorted(
        both, key=lambda e: (bool(e.acknowledged), not e.confirmed, bool(e.dismissed))
    )
    for other in others:
        if other.confirmed and not first.confirmed:
            first = first.but(confirmed=other.confirmed, bundle=other.bundle)
    patients.change(db, survivor.key, episode=first, escalation_due=now, bundle_due=now)
    return [entry(survivor, other, "ended", now, why="merged") for other in others]


def tracks_bundle(episode: Episode, now: datetime) -> bool:
    """Until six hours have passed, a new value can still add to it."""
    if episode.confirmed is None:
        return False
    age = now - episode.confirmed.at
    return age < SECOND or (age < _RESULTS_TAKE and not all(each.done for each in episode.bundle))


def entry(
    patient: PatientState, episode: Episode | None, event: Any, at: datetime, **more: Any
) -> Entry:
    changed = EpisodeChanged(
        id=episode and episode.id, event=event, at=at, unit=patient.unit, **more
    )
    return Entry(changed, patient.key)


def ended(patient: PatientState, now: datetime, why: str) -> Entry:
    return entry(patient, patient.episode, "ended", now, why=why)


def _warnings(finding: Finding, screen_warns: bool) -> dict[str, str]:
    warnings = {f"flag:{flag.key}": f"Red-flag rule: {flag.label}" for flag in finding.flags}
    if finding.tier is Tier.HIGH:
        warnings["high"] = "High sepsis risk"
    if finding.screen.organs and screen_warns:
        organs = ", ".join(met.label.lower() for met in finding.screen.organs)
        warnings["screen"] = f"Positive sepsis screen: {organs}"
    return warnings


def _running(
    settings: Settings, now: datetime, patient: PatientState, before: StoredAssessment | None
) -> set[str]:
    """The warnings that were raised, and have not since been absent for long."""
    lapsed = now - settings.episode_lapse
    # Without new values, only the clock can have moved, and it may have jumped.
    if before and before.inputs.revision == patient.revision:
        lapsed = min(lapsed, before.inputs.at - ON_TIME)
    return {name for name, seen in patient.paged.items() if seen > lapsed.timestamp()}


def _has_new_lactate(episode: Episode, finding: Finding) -> bool:
    lactates = [each for each in episode.bundle if each.part.order == "lactate"]
    if not (lactates and "lactate" in finding.latest) or lactates[-1].done:
        return False
    return finding.latest["lactate"].time > (lactates[0].done or episode.raised - SECOND)
