"""A faulty interface engine, joined to the real MLLP listener by streams in memory."""

import asyncio
from collections import deque
from datetime import UTC, timedelta, timezone
from itertools import count

from hl7.mllp import HL7StreamReader

from tests import hl7v2

OTHER_ZONE = timezone(timedelta(hours=1))


class Connection:
    """Both ends of one connection. The listener takes it for its writer and its transport."""

    def __init__(self, loop, listener):
        self._loop, self.listener, self.transport = loop, listener, self
        self.reader, self.replies, self.is_open = HL7StreamReader(2**20, loop), [], True
        self._task = loop.create_task(listener._converse(self.reader, self))
        self.send(b"")

    def send(self, content):
        self.reader.feed_data(content)
        for _ in range(5):
            self._loop.run_until_complete(asyncio.sleep(0))
        if self._task.done():
            self._task.result()

    def get_extra_info(self, _name):
        return ("127.0.0.1", 1)

    def writeblock(self, reply):
        self.replies.append(reply)

    async def drain(self):
        pass

    def close(self):
        self.is_open = False
        self.reader.feed_eof()

    abort = close


class Engine:
    """It sends each message in order until it is acknowledged, unless a fault says otherwise."""

    def __init__(self, day, style):
        self.day, self.style, self.loop = day, style, asyncio.new_event_loop()
        self.queue, self.sent, self._ids = deque(), [], count(1)
        self._connection, self._idle = None, []
        self.last_acknowledged = day.now

    def take(self, message):
        faults, rng = self.day.faults, self.day.rng
        is_result = message.kind.startswith("ORU")
        if is_result and faults.get("feed_omits_unit", "no unit") == message.unit:
            return
        if "feed_loses" in faults and rng.random() < 0.5:
            return
        self.queue.append(message)
        if "feed_reorders" in faults:
            rng.shuffle(self.queue)

    def replay(self, message):
        """Someone sends an old message again, under a new control id."""
        self.queue.append(message)

    def send_what_is_due(self):
        day = self.day
        behind = day.faults.get("feed_behind") or day.faults.get("feed_reorders") or timedelta()
        while self.queue and "feed_silent" not in day.faults:
            message = self.queue[0]
            if message.made > day.now - behind or not self._send(message):
                return
            self.sent.append(self.queue.popleft())
            self.last_acknowledged = day.now
            day.oracle.heard(message, self.is_ambiguous(message))

    def open_idle_connections(self):
        if listener := self.day.listener():
            self._idle += [Connection(self.loop, listener) for _ in range(100)]
            if self._connection:
                self._connection.close()

    def is_ambiguous(self, message):
        times = (message.made, message.about.time if message.about else message.made)
        local = (time.astimezone(self.day.zone) for time in times)
        repeats = (at.replace(fold=0).utcoffset() != at.replace(fold=1).utcoffset() for at in local)
        return self.style == "bare" and any(repeats)

    def close(self):
        for connection in filter(None, (self._connection, *self._idle)):
            connection.close()
        for _ in range(5):
            self.loop.run_until_complete(asyncio.sleep(0))
        self.loop.close()

    def _send(self, message):
        day, listener = self.day, self.day.listener()
        if listener is None:
            return False
        if not (
            self._connection and self._connection.is_open and self._connection.listener is listener
        ):
            self._idle += filter(None, [self._connection])
            self._connection = Connection(self.loop, listener)
        connection, name = self._connection, str(next(self._ids))
        if not connection.is_open:
            return day.oracle.refused_connection()
        if "feed_cuts_frames" in day.faults:
            connection.send(b"\x0b" + self._written(message, "cut")[:110])
        connection.send(b"\x0b" + self._written(message, name) + b"\x1c\r")
        replies, connection.replies = connection.replies, []
        for reply in replies:
            day.oracle.acknowledged(reply, name)
        return bool(replies)

    def _written(self, message, name):
        day = self.day
        zone = {"offset": UTC, "bare": day.zone, "abroad": OTHER_ZONE}[self.style]

        def stamp(time, is_header=False):
            has_offset = self.style == "offset" or (is_header and self.style == "abroad")
            return f"{time.astimezone(zone):%Y%m%d%H%M%S{'%z' * has_offset}}"

        sent = day.now if "feed_restamps" in day.faults else message.made
        return hl7v2.message(message.kind, stamp(sent, True), *message.write(stamp), f10=name)
