"""What every page has in common: its headers, its templates and its ways of failing.

A browser's own request gets an empty shell. The shell's script asks again with the session's
secret in a header, so the secret is in no cookie, address or referrer.
"""

from collections.abc import Callable, Coroutine
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import Message

from cds_hooks.wording import percent, sentence, when
from engine.variables import READABLE
from sepsis_cds.dashboard import formats
from sepsis_cds.dashboard.config import AppSettings
from sepsis_cds.dashboard.links import PREFIX
from sepsis_cds.dashboard.smart import SignInError, origin
from sepsis_cds.service import Service

_LARGEST_BODY = 32 * 1024
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
)
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "percent": percent,
    "share": "{:.0%}".format,
    "count": "{:,}".format,
    "span": formats.span,
    "sentence": sentence,
    "card_text": formats.card_text,
}
_TEMPLATES.globals["variables"] = READABLE

_Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_log = structlog.get_logger()


class PageError(Exception):
    def __init__(self, status: int, title: str, text: str) -> None:
        super().__init__(title)
        self.status, self.title, self.text = status, title, text


class Pages:
    def __init__(self, service: Service, app: AppSettings) -> None:
        self.service = service
        self.app = app
        self.base = urlsplit(service.settings.public_url).path + PREFIX
        # A list asks this for each of thousands of patients.
        self.mode_of = lru_cache(maxsize=1024)(service.settings.mode_of)
        framers = (origin(service.settings.ehr.base_url), *app.frame_ancestors)
        self._headers = {
            "Content-Security-Policy": _POLICY + " ".join(framers),
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    def render(self, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        now, zone = self.service.clock(), self.service.site.zone
        shared = {
            "app": self.app,
            "base": self.base,
            "home_url": self.service.settings.public_url + PREFIX,
            "now": now,
            "zone": zone,
            "when": partial(when, now=now, zone=zone),
            "ago": partial(formats.ago, now=now),
            "age_and_sex": partial(formats.age_and_sex, today=now.astimezone(zone).date()),
            "stamp": partial(formats.stamp, zone=zone),
            "manifest": self.service.model.manifest,
            "visit": None,
        }
        return HTMLResponse(_TEMPLATES.get_template(template).render(shared | context), status)

    def router(self, *, signed_in: bool = True) -> APIRouter:
        pages = self

        class Route(APIRoute):
            def get_route_handler(self) -> _Handler:
                return partial(pages._serve, super().get_route_handler(), signed_in)

        return APIRouter(prefix=PREFIX, route_class=Route, include_in_schema=False)

    async def _serve(self, handler: _Handler, signed_in: bool, request: Request) -> Response:
        by_browser = request.method == "GET" and "Authorization" not in request.headers
        try:
            if signed_in and by_browser:
                response: Response = self.render("shell.html")
            else:
                response = await _explained(handler, request)
        except PageError as error:
            template = "shell.html" if by_browser else "problem.html"
            visit = getattr(request.state, "visit", None)
            response = self.render(template, error.status, problem=error, visit=visit)
        response.headers.update(self._headers)
        return response


async def _explained(handler: _Handler, request: Request) -> Response:
    try:
        return await handler(await _bounded(request))
    except RequestValidationError as error:
        fields = ", ".join(dict.fromkeys(str(each["loc"][-1]) for each in error.errors()))
        raise PageError(400, "That request is not valid", f"Check: {fields}.") from None
    except SignInError as error:
        _log.warning("sign_in_refused", reason=error.reason)
        raise PageError(403, "Sign-in failed", str(error)) from None
    except SQLAlchemyError as error:
        _log.error("database_failed", exc_info=error)
        text = "The view could not be recorded in the audit trail, so nothing is shown."
        raise PageError(503, "The database is not answering", text) from None


async def _bounded(request: Request) -> Request:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_BODY:
            raise PageError(413, "Too large", "The request is larger than any that this app makes.")

    async def again() -> Message:
        return {"type": "http.request", "body": body}

    return Request(request.scope, again)
