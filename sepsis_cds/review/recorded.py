"""What the service really found and sent during a stay, from its own records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import lru_cache

from sqlalchemy import Connection

from cds_hooks.config import Answer, Mode
from cds_hooks.interrupting import interruption
from sepsis_cds.cohorts import labels
from sepsis_cds.cohorts.sources import Source
from sepsis_cds.cohorts.verdicts import verdicts
from sepsis_cds.config.settings import Rollout
from sepsis_cds.files import Tally
from sepsis_cds.review.cases import ReviewCase, ScoredMoment
from sepsis_cds.store import artefacts, assessments, cases, patients
from sepsis_cds.store import stays as stored
from sepsis_cds.store.assessments import ON_TIME, AssessmentKind, StoredAssessment
from sepsis_cds.store.audit_records import about, between, of_kind
from sepsis_cds.store.cases import StoredCase
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.events import EpisodeChanged, HookAnswered, PageUpdated
from sepsis_engine import HOUR
from sepsis_engine.labels.labelling import Labeller
from sepsis_engine.stays import Stay

_KINDS = of_kind(EpisodeChanged.KIND, HookAnswered.KIND, PageUpdated.KIND)
_ANSWERED = ("acknowledged", "confirmed", "dismissed")


class Records:
    def __init__(self, db: Connection) -> None:
        self._db, self._rollout = db, lru_cache(self._read_rollout)

    def case(self, stay: Stay) -> ReviewCase:
        """Builds a stay's case from the assessments, pages, cards and answers on record.

        The stay must be one that was read from this database.
        """
        patient = patients.find(self._db, stay.patient or "")
        assert patient
        keys = patients.family(self._db, patient.key)
        since, until = stay.admitted, stay.admitted + (stay.hours + 1) * HOUR
        made = [
            each
            for key in keys
            for each in assessments.between(self._db, key, since, until)
            if each.inputs.encounter_id == stay.id
        ]
        made.sort(key=lambda each: (each.inputs.at, each.id))
        # The hours before the service knew the patient are filled in, and could warn nobody.
        timely = [each for each in made if each.kind is not AssessmentKind.BACKFILL]
        own = list(records.read(self._db, about(keys), _KINDS, *between(since, until)))
        changes = [each.event for each in records.only(EpisodeChanged, own)]
        answers = [(c.at, c.answer or Answer.ACKNOWLEDGED) for c in changes if c.event in _ANSWERED]
        raised = [each.at for each in changes if each.event in ("raised", "warned")]
        # An answer in the app shows that a warning was seen, even if it was sent to nobody.
        seen = [at for at, _ in answers if raised and at >= raised[0]]
        told = sorted([*_sent(own, timely), *seen])
        ended = [each.at for each in changes if each.event == "ended"]
        return ReviewCase(stay, list(map(self._moment, timely)), told, len(raised), answers, ended)

    def _moment(self, made: StoredAssessment) -> ScoredMoment:
        given, said = made.inputs, made.result
        rollout = self._rollout(given.config)
        warns = said.status.warns(rollout.unit(given.unit).screen_warns(given.area))
        is_held = warns and interruption(made.snapshot(None, None), given.history, False).held
        return ScoredMoment(
            *(given.at, given.unit, said.status, said.risk, said.question, said.why_unknown, warns),
            is_live=rollout.mode_of(given.unit, given.at) is Mode.LIVE,
            is_held=bool(is_held),
            is_hourly=made.kind is AssessmentKind.HOURLY,
        )

    def _read_rollout(self, config: int) -> Rollout:
        kept = artefacts.load_json(self._db, artefacts.hashes(self._db)[config])
        return Rollout.recorded(kept["settings"])


def _sent(own: Iterable[Sealed[Event]], made: Sequence[StoredAssessment]) -> Iterator[datetime]:
    """Yields when each page or card that warned of one of these assessments reached someone."""
    assessed = {each.id: each.inputs.at for each in made}
    for record in own:
        match record.event:
            case PageUpdated(outcome="delivered", assessment=cited):
                pass
            case HookAnswered(shown=True, card=dict(card), assessment=int(cited)) if (
                card["indicator"] != "info"
            ):
                pass
            case _:
                continue
        # An hour is assessed just after it has ended, and a page that follows at once is on time.
        if at := assessed.get(cited):
            yield at if record.at - at <= ON_TIME else record.at


def cases_of_patient(
    db: Connection, key: int, labeller: Labeller, zone: tzinfo
) -> tuple[Source, list[ReviewCase]]:
    """Labels all of one patient's stays together, since an onset in one bears on the next."""
    keys = patients.family(db, key)
    source = Source("", verdicts(db, keys))
    for visit in stored.watched(db, keys):
        source.add_watched(db, visit, labeller, zone)
    known = labels.label(source.stays, source.encounters, source.onsets(), "no-sepsis", Tally())
    label_of, found = {stay.id: stay.sepsis for stay in known}, Records(db)
    return source, [found.case(replace(s, sepsis=label_of.get(s.id))) for s in source.stays]


def as_stored(
    db: Connection, key: int, source: Source, found: Iterable[ReviewCase]
) -> list[StoredCase]:
    """Returns a patient's cases as the rows to store.

    A stored case whose stay began before the last pruning is left out, so that it stays as it was:
    retention deletes a stay's first hours before its last.
    """
    pruning = records.last_pruning(db)
    owner = {
        each.encounter_id: each.records[-1] for each in stored.watched(db, patients.family(db, key))
    }
    held = {each.encounter_id for each in cases.of_patient(db, owner.values())}
    return [
        StoredCase(
            *(owner[case.stay.id], case.stay.id, case.at, case.unit),
            live=bool(case.then and case.then.is_live),
            labelled=case.stay.sepsis is not None,
            reviewed=case.stay.id in source.reviewed,
            outcome=case.outcome,
            reason=case.reason,
            answer=case.answer[1] if case.answer else None,
            onset=case.onset,
            first_warning=case.first_warning,
            first_antimicrobial=case.stay.first_antimicrobial,
            hours=case.scored_hours,
            alerts=case.alerts,
            observed=observed,
            expected=expected,
            minutes_to_answer=case.minutes_to_answer,
            minutes_to_antibiotics=case.minutes_to_antibiotics,
        )
        for case in found
        if not (pruning and case.stay.id in held and case.stay.admitted < pruning.event.before)
        for observed, expected in [case.observed_and_expected]
    ]
