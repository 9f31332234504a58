"""Routes for load balancers and Prometheus. They need no token and hold no patient data."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from sepsis_cds.metrics import Metrics
from sepsis_cds.store import audit_records
from sepsis_cds.store.database import Database
from sepsis_cds.web.ward_metrics import WardMetrics


def operations_routes(database: Database, own: Metrics, ward: WardMetrics) -> APIRouter:
    routes = APIRouter()

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers. Restarting it would mend nothing else."""
        return {"status": "alive"}

    @routes.get("/readyz")
    def ready() -> JSONResponse:
        """The database answers. During an EHR outage replicas must stay in service, to say so."""
        try:
            with database.reading() as db:
                audit_records.head(db)
        except SQLAlchemyError:
            return JSONResponse({"status": "no database"}, 503)
        return JSONResponse({"status": "ready"})

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        text = generate_latest(own.registry) + generate_latest(ward)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes
