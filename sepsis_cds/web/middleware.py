"""What is done around every request."""

import time
from collections.abc import Iterable
from uuid import uuid4

import structlog
from prometheus_client import Histogram
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sepsis_cds.web.errors import failure

_log = structlog.get_logger()


class Guard:
    """Names each request in the log, keeps replies out of caches, and catches what is left."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id, started = uuid4().hex, False

        async def reply(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                headers = MutableHeaders(scope=message)
                headers["X-Request-Id"] = request_id
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                await self._app(scope, receive, reply)
            except Exception:
                _log.exception("request_failed")
                if started:
                    raise
                await failure(500, "the service failed; no advice is given")(scope, receive, reply)


class HookTimer:
    """Times hook calls as their caller sees them, failures included."""

    def __init__(self, app: ASGIApp, histogram: Histogram, hooks: Iterable[str]) -> None:
        self._app = app
        self._histogram = histogram
        self._hooks = {f"/cds-services/{hook}": hook for hook in hooks}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hook = self._hooks.get(scope.get("path", ""))
        began = time.perf_counter()

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._histogram.labels(hook, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, reply if hook else send)
