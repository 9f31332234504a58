"""Every failure answers with an OperationOutcome, and never with an empty 200."""

from collections.abc import Mapping

import structlog
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from cds_hooks.requests import BadRequestError
from cds_hooks.trust import RefusedCallerError
from sepsis_cds.hooks.gathering import NoDataError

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
