import ssl
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

import pytest
from cryptography import x509
from pydantic import ValidationError

from fhir_adapter.keys import SigningKey
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.web.server import listen
from tests.certificates import certificate
from tests.hl7v2 import FEED, Sender, labs, message, segment
from tests.sepsis_cds.feed.kills import kill_under_load
from tests.sepsis_cds.harness import START, well


@contextmanager
def listening(h):
    with listen("127.0.0.1", 0) as on, h.service.feed.listener.listening(on):
        yield on.getsockname()[1]


def lactate(control_id, **more):
    return labs("MRN-well", START, {"lactate": 6}, order=control_id, f10=control_id, **more)


def test_frames_are_answered_in_order_however_they_are_split_and_only_once_stored(fed, database):
    h = fed(well(), database=database)
    stream = b"".join(b"\x0b" + lactate(name) + b"\r\x1c\r\n" for name in "abc")
    with listening(h) as port, Sender(port) as sender:
        for place in range(0, len(stream), 7):
            sender.socket.sendall(stream[place : place + 7])
        assert [sender.answer() for _ in "abc"] == [["AA", name] for name in "abc"]
        assert h.inbox() == ["waiting"] * 3
    assert (h.run().inbox(), len(h.pages)) == (["used"] * 3, 1)


def test_a_faulty_message_is_set_aside_with_its_reason_and_the_line_goes_on(fed, database):
    h = fed(well(), feed={"largest_frame_kb": 16}, database=database)
    report = b"\r" + segment("OBX", f2="ED", f5="A" * 3_000_000).encode()
    sent = {
        "not_hl7": b"\0\xff hello",
        "too_large": lactate("big") + report,
        "other_processing_id": lactate("training", f11="T"),
        "unknown_authority": lactate("whose").replace(b"HOSP", b"OTHER"),
        "no_patient": message("ORU^R01", START, "OBR|1"),
        "several_messages": lactate("one") + b"\r" + lactate("two"),
        "no_merged_patient": lactate("merge").replace(b"ORU^R01", b"ADT^A40"),
        "ignored": message("SIU^S12", START, "SCH|1\0"),
        "used": lactate("good"),
    }
    with listening(h) as port, Sender(port) as sender:
        answers = [sender.send(each) for each in sent.values()]
    assert h.run().inbox() == list(sent)
    assert [answer[0] for answer in answers] == ["AE"] + ["AA"] * 8
    assert answers[1] == ["AA", "big", "Set aside as it is larger than feed.largest_frame_kb"]
    assert h.gauge('feed_unused_messages{state="set_aside"}') == 7


def test_nothing_is_acknowledged_while_the_database_cannot_store_it(fed):
    h = fed(well())
    with listening(h) as port:
        for name, answered in (("inbox RENAME TO away", False), ("away RENAME TO inbox", True)):
            with h.service.database.writing() as db:
                db.exec_driver_sql(f"ALTER TABLE {name}")
            with (
                Sender(port) as sender,
                ExitStack() if answered else pytest.raises(ConnectionError),
            ):
                assert sender.send(lactate("a")) == ["AA", "a"]
    assert h.inbox() == ["waiting"]


@pytest.mark.parametrize(
    ("allow", "before"), [("192.0.2.0/24", b""), ("127.0.0.1", b"POST / HTTP/1.1\r\n\r\n")]
)
def test_a_stranger_or_a_browser_is_hung_up_on(fed, allow, before):
    h = fed(well(), feed={"allow": [allow]})
    with listening(h) as port, Sender(port) as sender:
        sender.socket.sendall(before)
        with pytest.raises(ConnectionError):
            sender.send(lactate("a"))
    assert h.inbox() == []


@pytest.mark.parametrize("client", ["engine", "workstation", "forged", None])
def test_with_mutual_tls_only_the_named_client_of_the_hospitals_authority_is_heard(
    fed, tmp_path, client
):
    ca_key, other_key, key = (SigningKey.generate("ES384") for _ in range(3))
    authority = (x509.BasicConstraints(True, None), x509.KeyUsage(*[False] * 5, True, *[False] * 3))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    issued = {
        "ca": certificate("Hospital CA", ca_key, ca_key, *authority),
        "server": key.pem() + certificate("cds", key, ca_key, loopback),
        "forged": key.pem() + certificate("engine", key, other_key),
        **{name: key.pem() + certificate(name, key, ca_key) for name in ("engine", "workstation")},
    }
    for name, content in issued.items():
        (tmp_path / name).write_bytes(content)
    tls = dict.fromkeys(("certificate_file", "key_file"), tmp_path / "server")
    tls |= {"client_ca_file": tmp_path / "ca", "client_names": ["Engine"]}
    h, context = (
        fed(well(), feed={"allow": [], "tls": tls}),
        ssl.create_default_context(cafile=tmp_path / "ca"),
    )
    if client:
        context.load_cert_chain(tmp_path / client)
    heard = ExitStack() if client == "engine" else pytest.raises((ConnectionError, ssl.SSLError))
    with listening(h) as port, heard, Sender(port, context) as sender:
        sender.send(lactate("a"))
    assert len(h.inbox()) == (client == "engine")


@pytest.mark.parametrize("allow", [[], ["0.0.0.0/0"]])
def test_a_feed_that_anyone_could_send_to_is_refused(allow):
    with pytest.raises(ValidationError, match="anyone"):
        FeedSettings.model_validate(FEED | {"allow": allow})


def test_no_acknowledged_result_is_lost_or_doubled_by_a_kill(tmp_path, postgres):
    sent, stored, problems = kill_under_load(tmp_path, postgres.new_migrated_database(), kills=2)
    assert (stored, problems) == (sent, [])
    assert len(sent) > 20


def test_idle_connections_make_way_for_the_sender(fed):
    with listening(fed(well())) as port, Sender(port) as old, ExitStack() as idle:
        assert old.send(lactate("a")) == ["AA", "a"]
        for _ in range(100):
            idle.enter_context(Sender(port))
        with Sender(port) as new:
            assert (new.send(lactate("b")), old.send(lactate("c"))) == (["AA", "b"], ["AA", "c"])


def test_a_cut_frame_is_not_acknowledged_and_the_next_is_under_its_own_id(fed):
    h = fed(well())
    with listening(h) as port, Sender(port) as sender:
        sender.socket.sendall(b"\x0b" + lactate("cut")[:-20])
        assert sender.send(lactate("whole")) == ["AA", "whole"]
    assert h.run().inbox() == ["cut_off", "used"]
