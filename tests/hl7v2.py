"""What an interface engine would send, and a client that sends it."""

import socket
from itertools import count

from fhir_adapter.mapping import CodeMap
from sepsis_cds.demo.ehr.dialect import MRN_SYSTEM
from sepsis_engine import READABLE

FEED = {"allow": ["127.0.0.1"], "authorities": {"HOSP": MRN_SYSTEM}}
FEED_TOML = f'feed.allow = ["127.0.0.1"]\nfeed.authorities.HOSP = "{MRN_SYSTEM}"'

_numbers = count(1)


def stamp(at):
    return f"{at:%Y%m%d%H%M%S%z}" if hasattr(at, "year") else at or ""


def segment(name, **fields):
    """Fields are named f1, f2 and so on."""
    given = {int(key[1:]): stamp(value) for key, value in fields.items()}
    numbers = range(2 if name == "MSH" else 1, max(given, default=0) + 1)
    return "|".join([name, *(str(given.get(number, "")) for number in numbers)])


def message(kind, sent, *segments, **header):
    fields = {"f2": "^~\\&", "f3": "EHR", "f7": sent, "f9": kind, "f10": next(_numbers), "f11": "P"}
    return "\r".join([segment("MSH", **fields | {"f12": "2.5.1"} | header), *segments]).encode()


def pid(mrn, born=None, sex=""):
    return segment("PID", f3=f"9^^^SSA^SS~{mrn}^^^HOSP^MR", f7=born and f"{born:%Y%m%d}", f8=sex)


def obx(variable, value, at="", status="F", **more):
    code = f"{CodeMap.loinc_of(variable)}^^LN"
    fields = {"f2": "NM", "f3": code, "f5": str(value), "f6": READABLE[variable].unit}
    return segment("OBX", **fields | {"f11": status, "f14": at} | more)


def vitals(mrn, sent, values, at=None, status="F", before=(), **header):
    rows = [obx(name, value, at or sent, status) for name, value in values.items()]
    return message("ORU^R01", sent, pid(mrn), *before, "OBR|1", *rows, **header)


def labs(mrn, sent, values, at=None, status="F", order="L1", before=(), born=None, **header):
    obr = segment("OBR", f3=order, f4="PANEL", f7=at or sent)
    rows = [obx(name, value, status=status) for name, value in values.items()]
    return message("ORU^R01", sent, pid(mrn, born), *before, obr, *rows, **header)


def adt(event, mrn, sent, place="", visit="", kind="I", happened="", more=(), born=None, **pv1):
    visit = segment("PV1", f2=kind, f3=place, f19=visit, **pv1)
    when = segment("EVN", f2=sent, f6=happened)
    return message(f"ADT^{event}", sent, when, pid(mrn, born, "M"), *more, visit)


def charted(mrn, entries, sent=None, born=None):
    """A message for the simulated EHR's results of each time: flowsheet rows, and labs apart."""
    together = {}
    for entry in entries:
        for reading in entry.readings:
            key = (reading.known, reading.time, READABLE[reading.variable].bedside)
            together.setdefault(key, []).append((entry.number, reading))
    for (known, time, bedside), own in sorted(together.items()):
        order = {} if bedside else {"f3": own[0][0], "f4": "PANEL"}
        rows = [obx(r.variable, repr(r.value), time, f4=number) for number, r in own]
        obr = segment("OBR", f7=time, f22=known, **order)
        yield message("ORU^R01", sent or known, pid(mrn, born), obr, *rows)


class Sender:
    def __init__(self, port, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, content):
        self.socket.sendall(b"\x0b" + content + b"\x1c\r")
        return self.answer()

    def answer(self):
        """The fields of the next reply's MSA."""
        while b"\x1c\r" not in self._unread:
            if not (more := self.socket.recv(4096)):
                raise ConnectionResetError
            self._unread += more
        reply, _, self._unread = self._unread.partition(b"\x1c\r")
        return reply.decode("latin-1").split("\r")[1].split("|")[1:]
