"""What is wrong with the HL7 v2 feed, in words that name no patient."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from fhir_adapter.hl7v2.message import FAULTS
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.store.inbox import MessageCount, MessageState
from sepsis_engine import READABLE

STREAMS = {"adt": "admissions and transfers", "vitals": "vital signs", "labs": "lab results"}
UNUSED = (MessageState.WAITING, MessageState.HELD, MessageState.SET_ASIDE)

_PATIENCE = timedelta(minutes=1)
_MOST_NAMED = 10
_FEED = "The HL7 v2 feed"


class FeedFault(NamedTuple):
    what: str
    cause: str
    remedy: str


def feed_faults(health: FeedHealth, tallies: Iterable[MessageCount]) -> Iterator[FeedFault]:
    for stream in health.silent:
        stopped = {n: at for n, at in health.silent_senders.items() if n.startswith(f"{stream}|")}
        senders = ", ".join(name.partition("|")[2] for name in stopped)
        last = max(stopped.values(), default=health.through.get(stream))
        minutes = last and (health.now - last) // timedelta(minutes=1)
        cause = f"the newest were sent {minutes:,} minutes ago" if last else "none have come"
        remedy = "Check the interface engine's queue and clock."
        remedy += " If a sender has stopped for good, list it in feed.retired_senders." * bool(
            stopped
        )
        yield FeedFault(f"HL7 v2 {STREAMS[stream]}{senders and ' from '}{senders}", cause, remedy)
    if missed := health.lately("missed"):
        names = _named(READABLE[name].label for name in missed)
        units = _named(unit or "no known unit" for unit in health.lately("missed_on"))
        remedy = "Look for a filter, a backlog or an unmapped code in the interface engine."
        yield FeedFault(_FEED, f"polls found values of {names} first, on {units}", remedy)
    # A few values that are too old are usual, because some tests take days.
    if (old := health.counted("too_old").total()) > health.counted("carried").total():
        remedy = "Check OBR-7 and OBX-14. To score saved messages, use `sepsis-cds score`."
        yield FeedFault(_FEED, f"most values were too old to use ({old:,})", remedy)
    if codes := health.counted("unknown_unit"):
        remedy = "A move to one may wait for FHIR. Name them under [feed.units]."
        yield FeedFault(_FEED, f"these unit codes are unknown: {_named(codes)}", remedy)
    if classes := health.counted("unknown_class"):
        remedy = "FHIR decides for these. List them in feed.patient_classes or feed.other_classes."
        yield FeedFault(_FEED, f"these PV1-2 classes are unknown: {_named(classes)}", remedy)
    for each in tallies:
        if each.state == MessageState.SET_ASIDE or (
            each.state in UNUSED and health.now - each.first > _PATIENCE
        ):
            yield _unused(each)


def _named(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)[:_MOST_NAMED])


def _unused(tally: MessageCount) -> FeedFault:
    kind = f" {tally.kind}" if tally.kind else ""
    what = f"{tally.messages:,}{kind} message{'s' * (tally.messages > 1)}"
    what += f" from {tally.sender}" if tally.sender else ""
    if tally.state == MessageState.WAITING:
        return FeedFault(what, "not used yet", "The monitor is behind, or has stopped.")
    example = f"Look for control id {tally.example} in the engine. " if tally.example else ""
    why = FAULTS.get(tally.reason or "", "")
    if tally.state == MessageState.HELD:
        return FeedFault(what, f"held, as {why}", f"{example}The search is repeated for two days.")
    return FeedFault(what, f"set aside, as {why}", f"{example}Mend the cause and send again.")
