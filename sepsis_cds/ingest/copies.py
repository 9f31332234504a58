"""Counting once a result that comes both by the feed and by FHIR. A pure function.

The two routes share no id, so two results are one if their variable, minute and value agree.
The first to come counts. The other is stored as a copy, through which a correction or a
retraction reaches the first.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from fhir_adapter.results import Result, Stage, is_from_feed
from sepsis_cds.store.readings import ReadingVersion
from sepsis_engine import READABLE

COPY, OVERRULED = "copy", "overruled"
"""The reasons why a value that came by one route does not count.

A copy had come by the other route first. An overruled value was corrected or retracted there.
"""

MINUTE = timedelta(minutes=1)

_Key = tuple[str, str]
_Slot = tuple[str, datetime, bool]


def as_sent(version: ReadingVersion) -> ReadingVersion:
    """Returns the version as its own route last gave it, before any pairing with the other's."""
    if version.refusal in (COPY, OVERRULED):
        return version._replace(value=version.uncounted, refusal=None, uncounted=None)
    return version


def counted_once(
    new: Sequence[ReadingVersion],
    results: Mapping[str, Result],
    history: Iterable[ReadingVersion],
    held: Mapping[_Key, ReadingVersion],
) -> list[ReadingVersion]:
    """Returns the versions to store for `new`, so that a result from both routes counts once.

    `history` must hold every stored reading from the same minutes as `new` and `held`.
    """
    chart, changes = _Chart(history), defaultdict[_Key, list[ReadingVersion]](list)
    for version in new:
        changes[version.observation, version.variable].append(version)
    # Results at an earlier stage are paired first. Otherwise a retracted entry could overrule the
    # other route's copy of its own replacement.
    for key in sorted(changes, key=lambda key: results[key[0]].stage):
        *endings, version = changes[key]
        before = chart.present.get(key) or held.get(key)
        chart.revise(before, endings, version, results[key[0]])
    return chart.added


class _Chart:
    def __init__(self, history: Iterable[ReadingVersion]) -> None:
        self.present: dict[_Key, ReadingVersion] = {}
        self.added: list[ReadingVersion] = []
        self._slots: defaultdict[_Slot, list[ReadingVersion]] = defaultdict(list)
        self._copies: defaultdict[_Slot, list[ReadingVersion]] = defaultdict(list)
        for version in history:
            self._note(version)

    def revise(
        self,
        before: ReadingVersion | None,
        endings: list[ReadingVersion],
        version: ReadingVersion,
        result: Result,
    ) -> None:
        said = before and as_sent(before)
        if before and said and (said.value, said.time) == (version.value, version.time):
            if version.value is not None:
                counted = {n: getattr(before, n) for n in ("value", "refusal", "uncounted")}
                version = version._replace(**counted)
            self._add(version)
            return
        partner = before and self._partner(before)
        for ending in endings:
            self._add(ending)
        if partner:
            self._overrule(partner, version.learned)
        if version.value is not None:
            self._add(self._as_counted(version, result, is_new=before is None))
            return
        shown = next((v.value for v in result.withdrawn if v.variable == version.variable), None)
        # A cancelled order that never had a value must not overrule the value of another specimen.
        if not partner and (shown is not None or (result.stage is Stage.IN_ERROR and not before)):
            self._overrule_unpaired(version, shown)
        self._add(version)

    def _as_counted(self, version: ReadingVersion, result: Result, is_new: bool) -> ReadingVersion:
        if any(_agree(version, other.value) for other in self._unpaired(version)):
            return _uncounted(version, COPY)
        if is_new and self._was_withdrawn(version):
            return _uncounted(version, OVERRULED)
        if is_new and result.stage is Stage.CORRECTED:
            self._overrule_unpaired(version, None)
        return version

    def _partner(self, version: ReadingVersion) -> ReadingVersion | None:
        """Returns this version's partner on the other route: its copy, or the value it copies."""
        for other in self._of_other_route(version):
            if other.refusal == COPY and _agree(other, version.value):
                return other
            if version.refusal == COPY and _agree(version, other.value):
                return other
        return None

    def _unpaired(self, version: ReadingVersion) -> list[ReadingVersion]:
        """Returns the other route's values of that minute that have no copy on this route yet."""
        unpaired = [other for other in self._of_other_route(version) if other.value is not None]
        for own in self._copies[_slot(version)]:
            if self._is_present(own) and own.observation != version.observation:
                paired = next((other for other in unpaired if _agree(own, other.value)), None)
                unpaired = [other for other in unpaired if other is not paired]
        return unpaired

    def _overrule_unpaired(self, version: ReadingVersion, shown: float | None) -> None:
        """Overrules the other route's value for a result first seen as corrected or retracted.

        Nothing is overruled unless there is just one value that the result can mean.
        """
        unpaired = self._unpaired(version)
        if shown is not None:
            meant = [other for other in unpaired if _agree(other, shown)][:1]
        else:
            meant = [other for other in unpaired if not _is_later(other, version)]
        if len(meant) == 1:
            self._overrule(meant[0], version.learned)

    def _was_withdrawn(self, version: ReadingVersion) -> bool:
        """Returns whether the other route had this value, and has corrected or retracted it."""
        return any(
            (_agree(version, earlier.value) or _agree(version, earlier.uncounted))
            and not _agree(
                now := self.present[earlier.observation, earlier.variable], version.value
            )
            and not _is_later(version, now)
            for earlier in self._slots[_slot(version, other_route=True)]
        )

    def _overrule(self, version: ReadingVersion, now: datetime) -> None:
        self._add(_uncounted(as_sent(version), OVERRULED)._replace(learned=now))

    def _of_other_route(self, version: ReadingVersion) -> list[ReadingVersion]:
        return list(filter(self._is_present, self._slots[_slot(version, other_route=True)]))

    def _is_present(self, version: ReadingVersion) -> bool:
        return self.present[version.observation, version.variable] is version

    def _add(self, version: ReadingVersion) -> None:
        self._note(version)
        self.added.append(version)

    def _note(self, version: ReadingVersion) -> None:
        self.present[version.observation, version.variable] = version
        self._slots[_slot(version)].append(version)
        if version.refusal == COPY:
            self._copies[_slot(version)].append(version)


def _slot(version: ReadingVersion, other_route: bool = False) -> _Slot:
    minute = version.time.replace(second=0, microsecond=0)
    return version.variable, minute, is_from_feed(version.observation) != other_route


def _uncounted(version: ReadingVersion, why: str) -> ReadingVersion:
    return version._replace(value=None, refusal=why, uncounted=version.value)


def _agree(version: ReadingVersion, value: float | None) -> bool:
    """Returns whether the version was sent with this value, to within rounding.

    The two need not be equal, because one route may have converted the unit and rounded.
    """
    own, step = as_sent(version).value, 10.0 ** -READABLE[version.variable].decimals
    return own is not None and value is not None and abs(own - value) < 0.75 * step


def _is_later(version: ReadingVersion, than: ReadingVersion) -> bool:
    """Returns whether a version is over a minute later than another, by their systems' times."""
    own, other = version.issued or version.updated, than.updated or than.issued
    return bool(own and other and own > other + MINUTE)
