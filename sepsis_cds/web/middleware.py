"""What is done around every request. A failure answers with an OperationOutcome."""

import time
from collections.abc import Mapping
from uuid import uuid4

import structlog
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import Histogram
from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cds_hooks.requests import BadRequestError, Hook
from cds_hooks.trust import RefusedCallerError
from sepsis_cds.hooks.gathering import NoDataError

_HOOKS = {f"/cds-services/{hook}": hook for hook in Hook}
_ISSUE_CODES = {400: "invalid", 401: "login", 404: "not-found", 412: "incomplete", 413: "too-long"}

_log = structlog.get_logger()


def failure(status: int, text: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    issue = {
        "severity": "error",
        "code": _ISSUE_CODES.get(status, "exception"),
        "diagnostics": text,
    }
    return JSONResponse({"resourceType": "OperationOutcome", "issue": [issue]}, status, headers)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def http(_request: Request, error: HTTPException) -> JSONResponse:
        return failure(error.status_code, error.detail, error.headers)

    @app.exception_handler(BadRequestError)
    async def bad_request(_request: Request, error: BadRequestError) -> JSONResponse:
        return failure(400, str(error))

    @app.exception_handler(RefusedCallerError)
    async def refused(_request: Request, _error: RefusedCallerError) -> JSONResponse:
        text = "a valid client JWT is required; the service's log says what was wrong"
        return failure(401, text, {"WWW-Authenticate": "Bearer"})

    @app.exception_handler(NoDataError)
    async def no_data(_request: Request, error: NoDataError) -> JSONResponse:
        return failure(412, str(error))

    @app.exception_handler(SQLAlchemyError)
    async def no_database(_request: Request, error: SQLAlchemyError) -> JSONResponse:
        _log.error("database_failed", exc_info=error)
        return failure(503, "the audit record could not be stored, so no advice is given")


class Guard:
    """Middleware that gives each request an id, and times hook calls.

    It also keeps replies out of caches, and answers any unhandled exception with a 500.
    """

    def __init__(self, app: ASGIApp, hook_seconds: Histogram) -> None:
        self._app, self._hook_seconds = app, hook_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id, began, started = uuid4().hex, time.perf_counter(), False

        async def reply(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                headers = MutableHeaders(scope=message)
                headers["X-Request-Id"] = request_id
                headers.setdefault("Cache-Control", "no-store")
                if hook := _HOOKS.get(scope["path"]):
                    elapsed = time.perf_counter() - began
                    self._hook_seconds.labels(hook, message["status"]).observe(elapsed)
            await send(message)

        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                await self._app(scope, receive, reply)
            except Exception:
                _log.exception("request_failed")
                if started:
                    raise
                await failure(500, "the service failed; no advice is given")(scope, receive, reply)
