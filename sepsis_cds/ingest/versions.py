"""Works out what a batch of results changes in the readings that are held."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from fhir_adapter.hl7v2.versions import revise
from fhir_adapter.results import UNREADABLE, Result, Stage, Value, is_from_feed
from sepsis_cds.ingest.copies import as_sent
from sepsis_cds.store.readings import ReadingVersion, ReadingVersions
from sepsis_engine import READABLE, with_derived
from sepsis_engine.clock import CLOCKS_DIFFER

_WITHDRAWN = ("retracted", "vanished")


def new_versions(
    results: Iterable[Result],
    held: ReadingVersions,
    since: datetime,
    now: datetime,
    second_hand: bool,
) -> list[ReadingVersion]:
    by_observation: defaultdict[str, dict[str, ReadingVersion]] = defaultdict(dict)
    for version in held.values():
        by_observation[version.observation][version.variable] = as_sent(version)
    return [
        version
        for result in results
        if not _is_outdated(result, by_observation[result.id].values(), second_hand)
        for version in _changes(result, by_observation[result.id], since, now)
    ]


def in_feed_order(results: Sequence[Result], held: ReadingVersions) -> list[Result]:
    """Returns the results, with each of the feed's renamed after the result that it revises.

    A result from the feed that is older than the stored one is left out.
    """
    if not any(is_from_feed(result.id) for result in results):
        return list(results)
    present = {result.id: result for result in as_results(None, held.values())}
    newer = (new for result in results for new in revise(present, result))
    return list({result.id: result for result in newer}.values())


def as_results(patient_id: str | None, versions: Iterable[ReadingVersion]) -> list[Result]:
    """Turns stored versions back into results, one for each Observation, as it was last sent."""
    results: dict[str, Result] = {}
    for v in map(as_sent, versions):
        stage = Stage.PRELIMINARY if v.preliminary else Stage.FINAL
        empty = Result(v.observation, patient_id, None, v.time, v.issued, (), (), v.updated)
        result = results.setdefault(v.observation, replace(empty, stage=stage))
        if v.value is not None:
            value = Value(v.variable, v.value, v.code or "", v.sent_value or "", v.sent_unit or "")
            results[v.observation] = replace(result, values=(*result.values, value))
    return list(results.values())


def unreadable(versions: Collection[ReadingVersion]) -> dict[str, datetime]:
    """Returns the variables whose newest result could not be read, with that result's time."""
    newest: dict[str, datetime] = {}
    for reading in with_derived(filter(None, (version.reading() for version in versions))):
        newest[reading.variable] = max(reading.time, newest.get(reading.variable, reading.time))
    found = {}
    for version in sorted(versions, key=lambda version: version.time):
        whole = READABLE[version.variable].part_of
        if READABLE[version.variable].labels_only:
            continue
        # A missing part of a score is not reported, since an intubated patient's verbal score is
        # absent at every round.
        if version.refusal in UNREADABLE and not (whole and version.refusal == "no_value"):
            name = whole or version.variable
            if name not in newest or newest[name] < version.time:
                found[name] = version.time
    return found


def future_until(
    versions: Iterable[ReadingVersion], now: datetime, window: timedelta
) -> datetime | None:
    """Returns until when some value is dated in the future, or None if none is.

    A value stops mattering when its time comes or, if sooner, once it would have left the window
    had it been current when it arrived.
    """
    ends = (
        min(version.known - CLOCKS_DIFFER, version.learned + window)
        for version in versions
        if version.value is not None
    )
    return max((end for end in ends if end > now), default=None)


def _is_outdated(result: Result, held: Collection[ReadingVersion], second_hand: bool) -> bool:
    """Returns whether a result is older than what is stored for the same Observation.

    A cached page or a slow prefetch must not undo a correction or a retraction.
    """
    if is_from_feed(result.id):
        return False  # `in_feed_order` has already left out the feed's outdated results.
    updates = [v.updated for v in held if v.updated]
    if result.updated and updates:
        return result.updated < max(updates)
    return second_hand and any(
        v.refusal in _WITHDRAWN or (v.issued and result.issued and result.issued < v.issued)
        for v in held
    )


def _changes(
    result: Result, held: dict[str, ReadingVersion], since: datetime, now: datetime
) -> Iterator[ReadingVersion]:
    if result.time is None and any(r.variable and r.reason in UNREADABLE for r in result.refusals):
        # An unreadable result without a time is given one, only so that it can be pointed out.
        before = next((version.time for version in held.values()), None)
        result = replace(result, time=before or min(result.day or result.issued or now, now))
    said = _versions(result, now) if result.time and result.time > since else {}
    for variable, old in held.items():
        new = said.get(variable)
        # Windows select by time, so the old time needs a version of its own that ends the value.
        if old.value is not None and (new is None or new.time != old.time):
            reason = next((r.reason for r in result.refusals), "corrected")
            yield ReadingVersion(
                result.id, variable, None, old.time, None, result.updated, now, refusal=reason
            )
    for variable, new in said.items():
        last = held.get(variable)
        if last is None or new != last._replace(learned=now, updated=new.updated):
            yield new


def _versions(result: Result, now: datetime) -> dict[str, ReadingVersion]:
    """Returns a result's versions by variable.

    A refused value gets a version too, so that an auditor can see why it did not count.
    """
    assert result.time
    times = (result.time, result.issued, result.updated, now)
    # A retraction keeps the value that it shows, in case the other route brings that value later.
    shown = {value.variable: value.value for value in result.withdrawn}
    refused = {
        r.variable: ReadingVersion(
            result.id, r.variable, None, *times, r.code, None, r.unit, r.reason
        )._replace(uncounted=shown.get(r.variable))
        for r in result.refusals
        if r.variable
    }
    # Adding zero drops the sign of -0.0, which one database would keep and the other would not.
    said = refused | {
        v.variable: ReadingVersion(
            result.id, v.variable, v.value + 0.0, *times, v.code, v.sent_value, v.sent_unit
        )
        for v in result.values
    }
    if result.stage < Stage.FINAL and is_from_feed(result.id):
        return {name: version._replace(preliminary=True) for name, version in said.items()}
    return said
