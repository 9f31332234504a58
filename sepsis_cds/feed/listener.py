"""The MLLP server. It closes an idle connection only to make room for a new one."""

import asyncio
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address

import structlog
from hl7.mllp import HL7StreamReader, HL7StreamWriter, start_hl7_server
from hl7.mllp.streams import CARRIAGE_RETURN, END_BLOCK, START_BLOCK
from sqlalchemy.exc import SQLAlchemyError

from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.feed.receiving import cut_off, receive
from sepsis_cds.metrics import Metrics
from sepsis_cds.store import Database, inbox
from sepsis_cds.store.inbox import Arrival
from sepsis_engine import Clock

_END = END_BLOCK + CARRIAGE_RETURN
_MOST_CONNECTIONS = 100
_KEPT_OF_TOO_LARGE = 8192
_HANDSHAKE_SECONDS = 10

_log = structlog.get_logger()


class _NotMllpError(Exception):
    pass


@dataclass
class Listener:
    settings: FeedSettings
    database: Database
    clock: Clock
    metrics: Metrics
    _connections: dict[HL7StreamWriter, object] = field(default_factory=dict)
    _spoke: dict[HL7StreamWriter, float] = field(default_factory=dict)
    """When each open connection last sent a frame. It is 0 for one that never has."""
    _uncommitted: list[Arrival] = field(default_factory=list)
    _commit: asyncio.Future[bool] | None = None

    @contextmanager
    def listening(self, on: socket.socket) -> Iterator[None]:
        """Serves MLLP on this socket until the block ends.

        The server has a thread of its own, so that its waits for the database hold up no hook call.
        """
        tls = self.settings.tls.context() if self.settings.tls else None
        # A peer that has vanished would otherwise hold its connection for ever.
        on.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        loop, stop = asyncio.new_event_loop(), asyncio.Event()
        thread = threading.Thread(target=loop.run_until_complete, args=[self._serve(on, tls, stop)])
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()

    async def _serve(
        self, on: socket.socket, tls: ssl.SSLContext | None, stop: asyncio.Event
    ) -> None:
        server = await start_hl7_server(
            self._converse,
            sock=on,
            limit=1024 * self.settings.largest_frame_kb,
            ssl=tls,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
        )
        await stop.wait()
        server.close()
        for writer in self._connections:
            writer.transport.abort()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _converse(self, reader: HL7StreamReader, writer: HL7StreamWriter) -> None:
        refused = self._why_refused(writer)
        if not refused:
            self._make_room()
            self._spoke[writer] = 0
        # The task is kept here because the event loop holds only a weak reference to it.
        self._connections[writer] = asyncio.current_task()
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while not refused and await self._answer(*await _read_frame(reader), writer):
                    await writer.drain()
        except _NotMllpError:
            refused = "feed_not_mllp"
        finally:
            del self._connections[writer]
            self._spoke.pop(writer, None)
            writer.close()
        if refused:
            _log.warning("caller_refused", reason=refused, peer=writer.get_extra_info("peername"))
            self.metrics.refused_callers.labels(refused).inc()

    def _why_refused(self, writer: HL7StreamWriter) -> str | None:
        allow, tls = self.settings.allow, self.settings.tls
        peer = ip_address((writer.get_extra_info("peername") or ["0.0.0.0"])[0])
        peer = (peer.ipv4_mapped or peer) if isinstance(peer, IPv6Address) else peer
        if allow and not any(peer in network for network in allow):
            return "feed_address"
        if tls and tls.client_names:
            certificate = writer.get_extra_info("peercert") or {}
            subject = (pair for part in certificate.get("subject", ()) for pair in part)
            pairs = (*subject, *certificate.get("subjectAltName", ()))
            names = {name.casefold() for kind, name in pairs if kind in ("commonName", "DNS")}
            if names.isdisjoint(map(str.casefold, tls.client_names)):
                return "feed_certificate"
        return None

    def _make_room(self) -> None:
        """Closes the connection that has been idle longest, if no more connections are allowed.

        A sender that was only pausing connects again, and resends what was not acknowledged.
        """
        if len(self._spoke) >= _MOST_CONNECTIONS:
            idlest = min(self._spoke, key=self._spoke.__getitem__)
            del self._spoke[idlest]
            idlest.transport.abort()
            self.metrics.refused_callers.labels("feed_connections").inc()

    async def _answer(self, frame: bytes, whole: bool, writer: HL7StreamWriter) -> bool:
        """Stores a frame's messages and acknowledges them, or returns False if storing failed.

        The caller then hangs up, because every sender resends after a hang-up, but not after a NAK.
        """
        now = self.clock()
        if writer in self._spoke:
            self._spoke[writer] = time.monotonic()
        # A start byte begins a new message only if a header follows it, because word processors put
        # the same byte in reports as a line break.
        fragment, _, rest = frame.rpartition(START_BLOCK + b"MSH")
        frame = b"MSH" + rest if fragment else frame.lstrip(START_BLOCK)
        arrivals, reply = receive(frame, whole, self.settings, now)
        self._uncommitted += [cut_off(fragment, self.settings, now)] if fragment else []
        self._uncommitted += arrivals
        if self._commit is None:
            loop = asyncio.get_running_loop()
            self._commit = loop.create_future()
            loop.call_soon(self._commit_all, self._commit)
        if not await asyncio.shield(self._commit):
            self.metrics.feed_frames.labels("not_stored").inc()
            return False
        self.metrics.feed_frames.labels("faulty" if arrivals[0].reason else "stored").inc()
        if reply:
            writer.writeblock(reply)
        return True

    def _commit_all(self, commit: asyncio.Future[bool]) -> None:
        """Stores all the messages that are waiting, and sets `commit` to whether that worked.

        Frames that came together on different connections thus share one commit.
        """
        arrivals, self._uncommitted, self._commit = self._uncommitted, [], None
        stored = False
        try:
            database = self.database
            with database.writing() if arrivals[1:] else database.writing_one() as db:
                inbox.add(db, arrivals)
            stored = True
        except SQLAlchemyError:
            _log.exception("feed_not_stored")
        finally:
            commit.set_result(stored)


async def _read_frame(reader: HL7StreamReader) -> tuple[bytes, bool]:
    """Reads the next MLLP frame, and returns it with whether it is whole.

    Of a frame that is too large, only the start is returned. The library's `readblock` is not used
    because it would lose that frame's header.
    """
    while (first := await reader.readexactly(1)) != START_BLOCK:
        if first not in b"\r\n\0 ":
            raise _NotMllpError
    start = b""
    while True:
        try:
            rest = await reader.readuntil(_END)
        except asyncio.LimitOverrunError as overrun:
            passed = await reader.readexactly(overrun.consumed)
            start = start or passed[:_KEPT_OF_TOO_LARGE]
        else:
            return (start, False) if start else (rest.removesuffix(_END), True)
