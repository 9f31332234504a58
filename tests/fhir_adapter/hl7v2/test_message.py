import random
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import hl7
import pytest

from fhir_adapter.hl7v2.acknowledgement import acknowledgement
from fhir_adapter.hl7v2.datatypes import Times, identifiers
from fhir_adapter.hl7v2.message import FaultyMessageError, Message
from fhir_adapter.hl7v2.movements import event_time, read_visit
from fhir_adapter.hl7v2.results import ResultReader
from fhir_adapter.hl7v2.treatments import treatments
from tests.fhir_adapter.samples import READER
from tests.hl7v2 import message, pid
from tests.support import shared

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
CHICAGO = ZoneInfo("America/Chicago")


def samples():
    found = [path.read_bytes() for path in sorted(shared("data/hl7v2").glob("*.hl7"))]
    assert len(found) == 36
    return found


def test_every_field_of_every_sample_is_what_the_hl7_library_finds():
    for content in samples():
        ours = Message(content, "cp1252")
        theirs = hl7.parse("\r".join(ours.lines) + "\rZZZ|")
        for own, other in zip(ours.segments, theirs[:-1], strict=True):
            assert [own.written(n) for n in range(len(other))] == list(map(str, other))


def test_no_damage_to_a_sample_makes_the_reader_crash_or_give_an_implausible_value():
    rng, reader, read = random.Random(19), ResultReader(READER.codes), 0
    pieces = [*(bytes([c]) for c in b'|^~\\&\r\n\0\xff"-+.9'), b"MSH", b"\rOBX|", b"\rPID|", b'""']
    pieces += [b"\\X", b"\\.sp999999999\\", b"99991231235959-9999", b"00010101", b"1e999", b"\rOBR"]
    small = [content for content in samples() if len(content) < 3200]
    for _ in range(4000):
        content = bytearray(rng.choice(small))
        for _ in range(rng.randint(1, 12)):
            place = rng.randrange(len(content) if rng.random() < 0.9 else 12)
            content[place : place + rng.choice((0, 0, 1, 1, 8))] = rng.choice(pieces)
        with suppress(FaultyMessageError):
            parsed = Message(bytes(content), "cp1252")
            times = Times.of(parsed, rng.choice((None, CHICAGO)), rng.choice((None, NOW)))
            reply = acknowledgement(parsed, "AA", NOW)
            if (control_id := parsed.header.written(10)).isascii():
                assert Message(reply, "cp1252").first("MSA").written(2) == control_id
            for segments in parsed.patients():
                assert len(Message(parsed.about(segments), "cp1252").patients()) == 1
                identifiers(segments[0], 3), read_visit(parsed, segments, times)
                event_time(parsed, times), list(treatments(parsed, segments, times))
                for result in READER.read_all(reader.observations(parsed, segments, times)):
                    assert all(0 < value.value < 1000 for value in result.values)
                    read += len(result.values)
    assert read > 50


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"MSH|^~\\&|\rNTE|a\\F\\b\\S\\c\\T\\d\\R\\e\\E\\f\\X41\\", "a|b^c&d~e\\fA"),
        (b"MSH!*~?&!\nNTE!a?F?b?.br?c\n", "a!b c"),
        (b"\xef\xbb\xbfMSH|^~\\&#|\r\nNTE|C:\\temp", "C:\\temp"),
        (b"MSH|^~\\&|\rNTE|\xb5", "µ"),
        (b"MSH|^~\\&" + b"|" * 16 + b"UNICODE UTF-8\rNTE|\xc2\xb5\\XC2B0\\", "µ°"),
        (b"MSH|^~\\&" + b"|" * 16 + b"8859/2\rNTE|\xb5", "ľ"),
    ],
)
def test_delimiters_escapes_and_the_character_set_are_the_messages_own(content, text):
    assert Message(content, "cp1252").first("NTE").get(1) == text


@pytest.mark.parametrize(
    ("sent", "written", "zone", "utc"),
    [
        ("202603011200-0500", "202603011130", None, "2026-03-01T16:30"),
        ("202603011200", "202603011130", None, None),
        ("202603081200-0500", "202603080100", CHICAGO, "2026-03-08T07:00"),
        ("202603011200", "20260301113015.25+0100", CHICAGO, "2026-03-01T10:30"),
        ("202603011200", "20260301", CHICAGO, None),
        ("202611010135-0500", "202611010130", CHICAGO, "2026-11-01T06:30"),
        ("202611010135-0600", "202611010130", CHICAGO, "2026-11-01T07:30"),
        ("202611010135", "202611010130", CHICAGO, "2026-11-01T06:30"),
        ("202603020010", "202603012400", CHICAGO, "2026-03-02T06:00"),
        ("202611010900", "202611010130", CHICAGO, None),
    ],
)
def test_a_time_is_one_moment_or_none(sent, written, zone, utc):
    found = Times.of(Message(message("ORU^R01", sent), "cp1252"), zone).moment(written)
    assert (found and f"{found:%Y-%m-%dT%H:%M}") == utc


@pytest.mark.parametrize(
    ("commit", "use", "style", "code"),
    [
        ("", "", "as-asked", "AA"),
        ("AL", "NE", "as-asked", "CA"),
        ("NE", "AL", "as-asked", "AA"),
        ("ER", "NE", "as-asked", None),
        ("AL", "NE", "AA", "AA"),
        ("NE", "NE", "AA", "AA"),
    ],
)
def test_the_acknowledgement_is_the_one_asked_for_and_goes_back_to_its_sender(
    commit, use, style, code
):
    header = {"f4": "SITE^1.2^ISO", "f5": "CDS", "f10": "c\\F\\1", "f15": commit, "f16": use}
    reply = acknowledgement(
        Message(message("ORU^R01", NOW, pid("1"), **header), "cp1252"), style, NOW
    )
    assert (reply and hl7.parse(reply)["MSA.1"]) == code
    if reply:
        msh, msa = hl7.parse(reply)
        assert [str(msh(n)) for n in (3, 5, 6, 9, 11, 12)] == [
            "CDS",
            "EHR",
            "SITE^1.2^ISO",
            "ACK^R01^ACK",
            "P",
            "2.5.1",
        ]
        assert str(msa(2)) == "c\\F\\1"
