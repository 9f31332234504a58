"""How assessments raise warnings, and how an episode ends once they have long cleared."""

from dataclasses import replace
from datetime import datetime

from cds_hooks.episode import RiskSnapshot, active_snooze
from cds_hooks.interrupting import FLAG, HIGH, SCREEN, interruption
from cds_hooks.warning_log import Spell, Warned, WarningLog
from sepsis_cds.state import bundles, pages
from sepsis_cds.state.step import Step, id_from
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_engine import HOUR
from sepsis_engine.assessment import Question
from sepsis_engine.finding import Finding

_FLAG_CLEARS = 3 * HOUR
"""A red flag that comes back after this long is a new one to whoever snoozed it."""


def follow(
    step: Step, stored: StoredAssessment, finding: Finding, before: StoredAssessment | None
) -> None:
    if step.patient.warnings.facts and not finding.gap:
        step.change(step.patient.warnings.without_cleared(finding.has_cleared))
    patient, now, log = step.patient, step.now, step.patient.warnings
    present = step.setup.undismissed(patient)
    assert present
    kinds = interruption(present, finding.history, bool(log.confirmed_at(now))).kinds
    labels = {kind: _label(kind, finding) for kind in kinds}
    if not (labels or log.spells or log.facts):
        return
    # Without new values only the clock can have moved, and it may have jumped. So a warning's age
    # is then measured only up to the last assessment.
    is_new = before is None or before.inputs.revision != patient.revision
    sure = now if is_new or before is None else min(before.inputs.at, now)
    spells = _spells(step, labels, sure, has_gap=finding.gap is not None)
    log = replace(log, spells=spells)
    snapshot = RiskSnapshot.of(finding, patient.unit, patient.encounter_id)
    step.change(log)
    # An unanswered warning has not cleared if its vital signs have merely grown old.
    is_unchecked = finding.gap or (log.waiting and patient.scores.last_warning)
    if not (spells or is_unchecked or pages.owed(step.patient, now, step.setup)):
        _end_episode(step, "cleared")
    if not labels or active_snooze(log.snoozes(now), present, now):
        return

    episode, live = log.episode, step.is_live
    new = [n for n in labels if not (spells[n].raised if live else spells[n].rehearsed)]
    told = {n: replace(spells[n], raised=live or spells[n].raised, rehearsed=not live) for n in new}
    step.change(replace(log, spells=spells | told))
    if not (
        new or (live and episode and episode.dismissed and present.is_worse_than(episode.snapshot))
    ):
        return
    going_on = None if episode is None or episode.dismissed else episode.id
    is_lesser = going_on and finding.flags and not any(name.startswith(FLAG) for name in new)
    name = going_on or id_from(patient.id, stored.id, now)
    warned = Warned(name, now, stored.id, tuple(labels.values()), snapshot, not is_lesser)
    if not live:
        pages.rehearse(step, warned)
        return
    step.change(step.patient.warnings.adding(warned))
    if not is_lesser:
        step.record_episode(name, "warned" if going_on else "raised", warnings=warned.labels)


def forget_if_stale(step: Step) -> None:
    """Ends the episode if its warnings went stale while the patient was on a unit that is off.

    After a long time on such a unit, only a fresh assessment may page about the patient.
    """
    spells, lapse = step.patient.warnings.spells.values(), step.setup.settings.episode_lapse
    is_stale = spells and all(step.now - spell.seen >= lapse for spell in spells)
    # After a failed poll the episode is kept, since the cause may be that our clock is wrong.
    if is_stale and not step.patient.reads.error:
        _end_episode(step, "not_live")


def _label(kind: str, finding: Finding) -> str:
    if kind == SCREEN:
        organs = ", ".join(met.label.lower() for met in finding.screen.organs)
        return f"Positive sepsis screen: {organs}"
    if kind == HIGH:
        is_visit = finding.question is Question.THIS_VISIT
        return f"High risk {finding.question.explanation}" if is_visit else "High sepsis risk"
    return f"Red-flag rule: {next(f.label for f in finding.flags if FLAG + f.key == kind)}"


def _spells(step: Step, labels: dict[str, str], sure: datetime, has_gap: bool) -> dict[str, Spell]:
    """Returns the patient's spells, updated with the warnings that hold now.

    A spell is an unbroken run of one kind of warning. It goes on until the patient has been seen
    without that warning for long enough.
    """
    now, lapse, spells = step.now, step.setup.settings.episode_lapse, {}
    for name, spell in step.patient.warnings.spells.items():
        if sure - spell.seen < lapse or (has_gap and name not in labels):
            spells[name] = spell if has_gap else replace(spell, seen=min(spell.seen, now))
    for name in labels:
        spell = spells.get(name, Spell(now, now))
        began = now if sure - spell.seen >= _FLAG_CLEARS else spell.began
        spells[name] = replace(spell, began=began, seen=now)
    return spells


def _end_episode(step: Step, why: str) -> None:
    """Ends the patient's episode, unless its bundle is still being followed.

    The episode also stays open while a dismissed confirmation can be restored. Its snoozes,
    dismissals and confirmation are kept after it ends.
    """
    now, log = step.now, step.patient.warnings
    if log.episode and (bundles.is_tracked(log.episode, now) or log.can_restore_confirmation(now)):
        return
    if log.episode:
        step.record_episode(log.episode.id, "ended", why=why)
    step.change(WarningLog(tuple(log.lasting(now)), confirmed_before=log.confirmed_at(now)))
