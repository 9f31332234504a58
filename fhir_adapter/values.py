"""Reads an Observation's number, from whichever value[x] carries it, and its time."""

import re
import sys
import unicodedata
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from fhir_adapter.datatypes import child, instant, written_time
from fhir_adapter.elements import Concept, Measurement, Quantity, wordings
from fhir_adapter.results import RefusedValueError
from fhir_adapter.tables import WORDING
from fhir_adapter.units import is_ucum

_LONGEST_TEXT = 200
_COMPARATORS = ("", "=", "<", "<=", ">", ">=")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)?|\.\d+)", re.ASCII)
_SCIENTIFIC = re.compile(rf"{_NUMBER.pattern}(?:[eE][+-]?\d\d?)?", re.ASCII)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_AMOUNT = re.compile(
    rf"(?:[<>]=?|[≤≥=]|(?:less|greater|more) than|above|below|[LG](?:TE?|E)(?![A-Z]))?\s*"
    rf"({_SCIENTIFIC.pattern})(?![\d.,])(?!\s*[-–:+])\s*(.*)",
    re.IGNORECASE | re.ASCII,
)
# This matches an abnormal flag or "on room air" after the unit. The flag L counts only in brackets,
# since a bare L means litres.
_REMARK = re.compile(
    r" ?[(\[](?:HH?|LL?|A|high|low|critical|abnormal)[)\]]$| (?:HH|LL|high|low|critical)$"
    r"|(?<=%) (?:on )?(?:RA|room air)$",
    re.IGNORECASE,
)


_Parse = Callable[[str], float]


class Sent(NamedTuple):
    number: float
    text: str
    """The value as it was written, with any comparator. For "<5", `number` is 5."""
    unit_code: str = ""
    unit_display: str = ""


def words(text: str) -> list[str]:
    """Splits a text into lower-case words and numbers, without punctuation."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


_POINTS = {
    part: {" ".join(words(answer)): int(points) for points in scale for answer in scale[points]}
    for part, scale in WORDING["answers"].items()
}
_UNTESTABLE = frozenset(WORDING["untestable"]["words"])


def read_value(measurement: Measurement, variable: str, parse: _Parse) -> Sent:
    if measurement.get("dataAbsentReason"):
        raise RefusedValueError("no_value", "the value is marked as absent")
    quantity = measurement.get("valueQuantity")
    if quantity and quantity.get("value") is not None:
        return _from_quantity(quantity, parse)
    if (integer := measurement.get("valueInteger")) is not None:
        return Sent(_number(integer, parse), str(integer))
    answer = measurement.get("valueCodeableConcept") or {"text": measurement.get("valueString")}
    if not answer.get("coding") and not (answer.get("text") or "").strip():
        raise RefusedValueError("no_value", "there is no quantity, integer, text or coded value")
    said = wordings(answer) or [""]
    if max(map(len, said)) > _LONGEST_TEXT:
        raise RefusedValueError("not_a_number", "the value is a long text")
    return (
        _from_answer(answer, variable)
        if variable in _POINTS
        else _from_text(said[0].strip(), parse)
    )


def parse_number(text: str) -> float:
    """Parses a number with a decimal point or comma, refusing an ambiguous one like 1,200."""
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise RefusedValueError(
            "ambiguous_number", f"the comma in {text} may mark thousands or decimals"
        )
    if len(text) > _LONGEST_TEXT or not _SCIENTIFIC.fullmatch(text):
        raise RefusedValueError("not_a_number", f"{text[:_LONGEST_TEXT]!r} is not a number")
    return float(text.replace(",", "."))


def _number(sent: object, parse: _Parse) -> float:
    if isinstance(sent, str):
        return parse(sent.strip())
    # The comparison is false for NaN, infinity and integers too large for a float.
    if (type(sent) is float or type(sent) is int) and abs(sent) <= sys.float_info.max:
        return float(sent)
    raise RefusedValueError("not_a_number", "the value is not a finite number")


def _from_quantity(quantity: Quantity, parse: _Parse) -> Sent:
    comparator, value = quantity.get("comparator") or "", quantity["value"]
    if comparator not in _COMPARATORS:
        raise RefusedValueError("not_a_number", f"the comparator {comparator!r} gives no bound")
    code, display = (quantity.get("code") or "").strip(), (quantity.get("unit") or "").strip()
    if code and not is_ucum(system := quantity.get("system")):
        # Another system's code is only a hint: its "1" is not UCUM's.
        code, display = "", display or (f"{system}|{code}" if code.isdigit() else code)
    return Sent(_number(value, parse), f"{comparator}{value}", code, display)


def _from_text(text: str, parse: _Parse) -> Sent:
    if not (match := _AMOUNT.fullmatch(_REMARK.sub("", " ".join(text.split())))):
        raise RefusedValueError("not_a_number", f"{text!r} is not a number")
    return Sent(parse(match[1]), match.string[: match.end(1)], unit_display=match[2])


def _from_answer(answer: Concept, part: str) -> Sent:
    """Reads a coma score's points from an answer's codes, wordings and digits, which must agree."""
    scale = _POINTS[part]
    coded = (coding.get("code") or "" for coding in answer.get("coding") or ())
    said = [*wordings(answer), *(code for code in coded if code.startswith("LA"))]
    points: set[int] = set()
    for wording in said:
        tokens = words(re.sub(r"(?<=\d)\.0+\b", "", wording))
        if _UNTESTABLE.intersection(tokens):
            raise RefusedValueError(
                "no_value", f"{wording!r} says that this part could not be tested"
            )
        if not wording.lstrip().startswith(("<", ">", "≤", "≥", "-")):
            points |= _points_in(tokens, scale, part)
    if len(points) > 1:
        raise RefusedValueError(
            "conflicting_values", f"the answer {' / '.join(said)!r} is two scores"
        )
    if not points:
        raise RefusedValueError("not_a_number", f"{' / '.join(said)!r} is not a known answer")
    return Sent(float(points.pop()), said[0])


def _points_in(tokens: list[str], scale: dict[str, int], part: str) -> set[int]:
    """Returns the points in, say, `Confused`, `4`, `V4`, `4 - Confused` or `Confused (4)`."""
    if whole := scale.get(" ".join(tokens)):
        return {whole}
    initial = part.removeprefix("gcs_")[0]
    score = re.compile(rf"{initial}?[0-9]")
    digits = [int(token[-1]) for token in tokens if score.fullmatch(token)]
    rest = " ".join(token for token in tokens if not score.fullmatch(token))
    if len(digits) != 1 or (rest and rest not in scale):
        return set()
    return {digits[0], scale.get(rest, digits[0])}


_INSTANT = timedelta(0)


def clinical_time(observation: dict[str, Any], zone: tzinfo | None) -> tuple[datetime, timedelta]:
    """Returns an Observation's clinical time, and the length of the period that ends at that time.

    An Observation without an effective time is refused, and `issued` is never used in its place.
    """
    if point := observation.get("effectiveDateTime") or observation.get("effectiveInstant"):
        return _moment(point, zone), _INSTANT
    start, end = (child(observation, "effectivePeriod", edge) for edge in ("start", "end"))
    time = _moment(end or start, zone)
    # An unreadable start is refused too, since the value could be a whole day's total.
    length = time - _moment(start or end, zone)
    if length < _INSTANT:
        raise RefusedValueError("ambiguous_time", "the period ends before it starts")
    return time, length


def _moment(written: object, zone: tzinfo | None) -> datetime:
    if moment := instant(written, zone):
        return moment
    if not isinstance(written, str):
        raise RefusedValueError("no_time", "there is no effective time")
    if written_time(written) is None:
        raise RefusedValueError("no_time", f"{written[:40]!r} is not a date with a time of day")
    if zone is None:
        raise RefusedValueError("no_zone", f"{written} has no offset, and no time zone is set")
    raise RefusedValueError("ambiguous_time", f"the clocks of {zone} skipped or repeated {written}")
