"""Routes for load balancers and Prometheus. They need no token and hold no patient data."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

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
