"""Provides what all pages of the app share: security headers, templates and error pages.

A request that the browser makes itself gets an empty shell. The shell's script then asks again with
the session's secret in a header, so the secret is never in a cookie, URL or referrer.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import Message

from cds_hooks.config import Mode
from cds_hooks.wording import (
    DOSES_UNSEEN,
    beside_limit,
    caveat,
    last_warned,
    percent,
    progress,
    risk_percent,
    since_then,
    until,
    value,
    when,
    why_excused,
)
from sepsis_cds.audit.wording import outcome
from sepsis_cds.config.app import AppSettings
from sepsis_cds.config.settings import APP_PATH
from sepsis_cds.dashboard import formats
from sepsis_cds.dashboard.formats import card_text
from sepsis_cds.dashboard.smart import SignInError, origin
from sepsis_cds.hooks.bodies import read_body
from sepsis_cds.state.runner import Runner
from sepsis_engine import READABLE
from sepsis_engine.text import sentence, templates

_LARGEST_BODY = 32 * 1024
_SIGN_IN_PATHS = (f"{APP_PATH}/launch", f"{APP_PATH}/sign-in")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
)
_TEMPLATES = templates(
    __package__, percent=percent, span=formats.span, sentence=sentence, value=value
)
_TEMPLATES.filters |= {"share": "{:.0%}".format, "count": "{:,}".format, "card_text": card_text}
_TEMPLATES.filters["risk"] = risk_percent
_TEMPLATES.globals |= {"variables": READABLE, "outcome": outcome, "doses_unseen": DOSES_UNSEEN}
_TEMPLATES.globals |= {"caveat": caveat, "since_then": since_then}

_Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_log = structlog.get_logger()


class PageError(Exception):
    def __init__(self, status: int, title: str, text: str) -> None:
        super().__init__(title)
        self.status, self.title, self.text = status, title, text


@dataclass
class Pages:
    app: AppSettings
    runner: Runner

    def __post_init__(self) -> None:
        runner, setup = self.runner, self.runner.setup
        self.database, self.chain, self.clock = runner.database, runner.chain, runner.clock
        self.setup, self.settings, self.site = setup, setup.settings, setup.site_on(None)
        self.base = urlsplit(self.settings.app_url).path
        self._mode_at = lru_cache(maxsize=1024)(self.settings.mode_of)
        framers = (origin(self.settings.ehr.base_url), *self.app.frame_ancestors)
        self._headers = {
            "Content-Security-Policy": _POLICY + " ".join(framers),
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    def mode_of(self, unit: str | None) -> Mode:
        """Returns a unit's present mode, cached for a second as a list asks for each patient."""
        return self._mode_at(unit, self.clock().replace(microsecond=0))

    def render(self, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        now, zone = self.clock(), self.site.zone
        shared = {
            "app": self.app,
            "base": self.base,
            "home_url": self.settings.app_url,
            "now": now,
            "zone": zone,
            "when": partial(when, now=now, zone=zone),
            "until": partial(until, now=now, zone=zone),
            "why_excused": partial(why_excused, zone=zone),
            "progress": partial(progress, now=now, zone=zone),
            "beside_limit": partial(beside_limit, now=now, zone=zone),
            "last_warned": partial(last_warned, now=now, zone=zone),
            "ago": partial(formats.ago, now=now),
            "age_and_sex": partial(formats.age_and_sex, today=now.astimezone(zone).date()),
            "stamp": partial(formats.stamp, zone=zone),
            "manifest": self.site.manifest,
            "viewer": None,
        }
        return HTMLResponse(_TEMPLATES.get_template(template).render(shared | context), status)

    def router(self, *, signed_in: bool = True) -> APIRouter:
        pages = self

        class Route(APIRoute):
            def get_route_handler(self) -> _Handler:
                return partial(pages._serve, super().get_route_handler(), signed_in)

        return APIRouter(prefix=APP_PATH, route_class=Route, include_in_schema=False)

    async def _serve(self, handler: _Handler, signed_in: bool, request: Request) -> Response:
        by_browser = request.method == "GET" and "Authorization" not in request.headers
        try:
            if signed_in and by_browser:
                response: Response = self.render("shell.html")
            else:
                response = await _with_page_errors(handler, request)
        except PageError as error:
            template = "shell.html" if by_browser else "problem.html"
            viewer = getattr(request.state, "viewer", None)
            response = self.render(template, error.status, problem=error, viewer=viewer)
        response.headers.update(self._headers)
        if request.url.path.endswith(_SIGN_IN_PATHS):
            # Browsers also apply `form-action` to redirects, and the EHR's sign-in may redirect
            # anywhere.
            policy = self._headers["Content-Security-Policy"]
            response.headers["Content-Security-Policy"] = policy.replace("form-action 'none'; ", "")
        return response


async def _with_page_errors(handler: _Handler, request: Request) -> Response:
    too_large = PageError(413, "Too large", "The request is larger than any that this app makes.")
    body = await read_body(request, _LARGEST_BODY, too_large)

    async def again() -> Message:
        return {"type": "http.request", "body": body}

    try:
        return await handler(Request(request.scope, again))
    except RequestValidationError as error:
        fields = ", ".join(dict.fromkeys(str(each["loc"][-1]) for each in error.errors()))
        raise PageError(400, "That request is not valid", f"Check: {fields}.") from None
    except SignInError as error:
        _log.warning("sign_in_refused", reason=error.reason)
        raise PageError(
            503 if error.reason == "ehr_down" else 403, "Sign-in failed", str(error)
        ) from None
    except SQLAlchemyError as error:
        _log.error("database_failed", exc_info=error)
        text = "The view could not be recorded in the audit trail, so nothing is shown."
        raise PageError(503, "The database is not answering", text) from None
