"""Routes for load balancers and Prometheus. They need no token and hold no patient data."""

import time
from collections.abc import Iterable

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Histogram, generate_latest
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sepsis_cds.service import Service
from sepsis_cds.store.schema import audit_head
from sepsis_cds.web.ward_metrics import WardMetrics


def operations_routes(service: Service) -> APIRouter:
    routes = APIRouter()
    ward = WardMetrics(service)

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers. Restarting it would mend nothing else."""
        return {"status": "alive"}

    @routes.get("/readyz")
    def ready() -> JSONResponse:
        """The database answers. During an EHR outage replicas must stay in service, to say so."""
        try:
            with service.database.reading() as db:
                db.execute(select(audit_head.c.seq))
        except SQLAlchemyError:
            return JSONResponse({"status": "no database"}, 503)
        return JSONResponse({"status": "ready"})

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        text = generate_latest(service.metrics.registry) + generate_latest(ward)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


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
