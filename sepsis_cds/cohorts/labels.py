"""Joins a list of onsets to stays. A stay whose label is in doubt is left out, and counted."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

from sepsis_cds.files.onsets import Onset
from sepsis_cds.files.paths import Tally
from sepsis_cds.files.reader import EncounterFacts
from sepsis_engine import HOUR, InputError
from sepsis_engine.stays import SepsisLabel, Stay
from sepsis_engine.visits import VISIT_HOURS

HOURS_AFTER_ONSET = 3
"""A septic stay ends this many hours after onset, as in the 2019 challenge.

Later hours would flatter any model.
"""

# An onset this near to another of the patient's encounters may belong to that one too.
_NEAR = 48 * HOUR
# Only one list in 20,000 has, by chance, a run of stays without sepsis this many times the average.
_LONGEST_RUN = 10

Unlisted = Literal["no-sepsis", "left-out"]
"""This says what it means when an encounter is not in the list."""


def until_onset(stay: Stay) -> Stay:
    if stay.sepsis is None or stay.sepsis.onset_hour is None:
        return stay
    return replace(stay, hours=min(stay.hours, stay.sepsis.onset_hour + HOURS_AFTER_ONSET + 1))


def match(
    onsets: Sequence[Onset],
    stays: Sequence[Stay],
    encounters: Mapping[str, EncounterFacts],
    tally: Tally,
) -> dict[str, Onset]:
    """Maps each listed stay's id to its row of the list. Of several episodes, the first counts."""
    by_number, by_patient = defaultdict(list), defaultdict(list)
    for stay in stays:
        for number in set(map(plain_number, encounters[stay.id].patient_numbers)):
            by_patient[number].append(stay)
        for number in {plain_number(name) for name in (stay.id, *encounters[stay.id].numbers)}:
            by_number[number].append(stay.id)
    ids, listed, strays = {stay.id: stay for stay in stays}, dict[str, Onset](), []
    for onset in onsets:
        name = onset.encounter
        if onset.by_patient:
            found = _stays_at(by_patient[plain_number(name)], onset.at)
        else:
            found = [name] if name in ids else by_number.get(plain_number(name), [])
        if len({encounters[each].patient for each in found}) > 1:
            raise InputError(
                f"row {onset.row}: {name} is the number of several patients' encounters; "
                "give the Encounter's FHIR id"
            )
        if onset.on_arrival and found:
            onset = _at_arrival(onset, [ids[each] for each in found])
        for each in found:
            listed[each] = _earlier(listed[each], onset, tally) if each in listed else onset
        if not found:
            strays.append(onset)
    _report_strays(strays, listed.values(), stays, tally)
    return listed


def _at_arrival(onset: Onset, stays: Sequence[Stay]) -> Onset:
    if stays[1:] or not stays[0].emergency_hours:
        raise InputError(
            f"row {onset.row}: {onset.encounter} has sepsis but no onset, and is not one emergency "
            "visit; add a column with the date and time of onset"
        )
    return onset._replace(at=stays[0].admitted)


def _stays_at(own: Sequence[Stay], at: datetime | None) -> list[str]:
    """Returns the ids of the stays that an onset falls in or, failing any, that it is near."""
    during = [stay.id for stay in own if at is None or stay.admitted <= at <= _end(stay)]
    return during or [s.id for s in own if at and s.admitted - _NEAR <= at <= _end(s) + _NEAR]


def plain_number(number: str) -> str:
    """Returns an id in a form that still matches after Excel has dropped zeros or added ".0"."""
    return number.casefold().lstrip("'0").removesuffix(".0")


def _earlier(first: Onset, second: Onset, tally: Tally) -> Onset:
    if (first.at, first.unknown) == (second.at, second.unknown):
        return first
    if first.at is None or second.at is None:
        raise InputError(
            f"rows {first.row} and {second.row} disagree on whether {first.encounter} had sepsis; "
            "keep one"
        )
    earlier, later = (first, second) if first.at < second.at else (second, first)
    tally.note("rows ignored as a later episode of the same stay", f"row {later.row}")
    return earlier


def _report_strays(
    strays: Sequence[Onset], matched: Collection[Onset], stays: Sequence[Stay], tally: Tally
) -> None:
    start, end = min(stay.admitted for stay in stays), max(map(_end, stays))
    lost = [onset for onset in strays if onset.at and start <= onset.at < end]
    septic = sum(onset.at is not None for onset in matched)
    if not septic or len(lost) > septic:
        example = f", such as row {lost[0].row} ({lost[0].encounter})" if lost else ""
        raise InputError(
            f"{septic:,} onsets match a stay, and {len(lost):,} from the same period match "
            f"none{example}. The stays have ids such as {stays[0].id}: list those, or remove "
            "the rows of units that these stays do not cover"
        )
    for onset in strays:
        inside = onset.at is None or start <= onset.at < end
        what = "rows that match no stay" + ("" if inside else ", from outside the stays' period")
        tally.note(what, f"row {onset.row}")


def label(
    stays: Sequence[Stay],
    encounters: Mapping[str, EncounterFacts],
    listed: Mapping[str, Onset],
    unlisted: Unlisted | None,
    tally: Tally,
) -> list[Stay]:
    if unlisted is None:
        _require_a_whole_list(stays, listed)
    onsets, theirs, by_patient = defaultdict(list), defaultdict(list), defaultdict(list)
    for stay in stays:
        theirs[encounters[stay.id].patient].append(stay)
    for stay_id, onset in listed.items():
        if onset.at:
            onsets[encounters[stay_id].patient].append(onset.at)
    for stay in stays:
        patient = encounters[stay.id].patient
        if found := _label(
            stay, listed.get(stay.id), onsets[patient], theirs[patient], unlisted, tally
        ):
            by_patient[patient].append(replace(stay, sepsis=found))
    kept = [stay for own in by_patient.values() for stay in _apart(own, tally)]
    for stay in kept:
        if stay.id not in listed:
            tally.note("stays taken to have no sepsis, since the list omits them", stay.id)
    return kept


def _label(
    stay: Stay,
    row: Onset | None,
    patient_onsets: Sequence[datetime],
    patient_stays: Sequence[Stay],
    unlisted: Unlisted | None,
    tally: Tally,
) -> SepsisLabel | None:
    # The admission that follows an emergency visit is often an Encounter of its own.
    until = max(_end(stay), stay.admitted + VISIT_HOURS * HOUR)
    soon = [at for at in patient_onsets if stay.admitted <= at < until]
    if soon and _is_only_a_visit(stay):
        return SepsisLabel((min(soon) - stay.admitted) // HOUR, min(soon))
    if row and row.unknown:
        tally.note("stays left out because it is unknown whether they had sepsis", stay.id)
    elif row and row.at:
        if stay.admitted <= row.at <= _end(stay):
            return SepsisLabel(min((row.at - stay.admitted) // HOUR, stay.hours - 1), row.at)
        began_in_another = any(s.admitted <= row.at <= _end(s) for s in patient_stays)
        if stay.admitted - _NEAR <= row.at < stay.admitted and not began_in_another:
            tally.note(
                "stays counted as septic on arrival, since their onset is before it", stay.id
            )
            return SepsisLabel(0, row.at)
        side = "before they start" if row.at < stay.admitted else "after they end"
        tally.note(
            f"stays left out because the onset is {side}", f"row {row.row}" if row.row else stay.id
        )
    elif row and row.reviewed:
        return SepsisLabel(None)
    elif any(stay.admitted - _NEAR <= at <= _end(stay) + _NEAR for at in patient_onsets):
        tally.note("stays left out for being near an onset in another encounter", stay.id)
    elif row is None and unlisted == "left-out":
        tally.note("stays left out because the list omits them", stay.id)
    else:
        return SepsisLabel(None)
    return None


def _apart(own: Sequence[Stay], tally: Tally) -> Iterator[Stay]:
    """Yields those of one patient's stays that do not overlap, preferring septic and long ones.

    An export may hold both an admission and its parts, and each hour must count only once.
    """
    kept: list[Stay] = []
    for stay in sorted(own, key=lambda s: (s.sepsis == SepsisLabel(None), -s.hours, s.id)):
        # A stay's last hour is rounded up, so neighbours may seem to share one.
        rivals = (k for k in kept if not (_leads_to(stay, k) or _leads_to(k, stay)))
        if any(min(_end(stay), _end(k)) - max(stay.admitted, k.admitted) >= HOUR for k in rivals):
            tally.note("stays left out for overlapping another of the patient's", stay.id)
        else:
            kept.append(stay)
            yield stay


def _require_a_whole_list(stays: Sequence[Stay], listed: Mapping[str, Onset]) -> None:
    """Raises an error if the list seems not to cover every stay.

    An omitted stay had no sepsis only if every stay was reviewed and only the septic were listed.
    """
    absent = [stay for stay in stays if stay.id not in listed]
    rows = [listed[stay.id] for stay in stays if stay.id in listed]
    times = [row.at for row in rows if row.at]
    if not absent or not times:
        return
    if cleared := [row for row in rows if row.at is None]:
        raise InputError(
            f"it lists encounters without sepsis too, as in row {cleared[0].row}, so the "
            f"{len(absent):,} stays that it omits may not have been reviewed. Say what they are "
            "with --unlisted no-sepsis or --unlisted left-out"
        )
    first, last = min(times), max(times)
    before = sum(_end(stay) < first for stay in absent)
    after = sum(stay.admitted > last for stay in absent)
    usual = (len(stays) - before - after) / len(times)
    if max(before, after) > _LONGEST_RUN * usual:
        raise InputError(
            f"its onsets run from {first:%Y-%m-%d} to {last:%Y-%m-%d}, but {before:,} stays end "
            f"before that and {after:,} start after it, so they seem not to have been reviewed. "
            "Give the reviewed period with --from and --to, or say --unlisted no-sepsis"
        )


def _is_only_a_visit(stay: Stay) -> bool:
    return stay.emergency_hours == stay.hours


def _leads_to(visit: Stay, admission: Stay) -> bool:
    """Says whether these are an emergency visit and an admission, which may overlap."""
    return _is_only_a_visit(visit) and not admission.emergency_hours


def _end(stay: Stay) -> datetime:
    return stay.admitted + stay.hours * HOUR
