"""The CDS Hooks routes."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from cds_hooks.feedback import FeedbackRequest, read_feedback
from cds_hooks.prefetch import discovery
from cds_hooks.requests import MAX_BODY_BYTES, BadRequestError, Hook, HookRequest, read_call
from sepsis_cds.hooks.answering import Answerer
from sepsis_cds.hooks.bodies import read_body
from sepsis_cds.web.gate import Gate


def hook_routes(answerer: Answerer, gate: Gate | None, notice: str | None) -> APIRouter:
    def caller(request: Request) -> str | None:
        if gate is None:
            return None
        path = request.scope["path"]
        # Epic's analysts type one audience for a service, and its feedback may carry that.
        paths = dict.fromkeys([path, path.removesuffix("/feedback")])
        return gate.admit(request.headers.get("Authorization"), paths)

    # On the router, so that a stranger is refused before their body is read.
    routes = APIRouter(prefix="/cds-services", dependencies=[Depends(caller)])
    issuer = Depends(caller)

    @routes.get("")
    def services() -> JSONResponse:
        return JSONResponse(discovery())

    @routes.post("/{service_id}", openapi_extra=_takes(HookRequest))
    def call(hook: _Hook, body: _Body, who: Annotated[str | None, issuer]) -> Response:
        reply = answerer.answer(read_call(body, hook), who, notice)
        return Response(reply, media_type="application/json")

    @routes.post(
        "/{service_id}/feedback",
        dependencies=[Depends(_hook)],
        openapi_extra=_takes(FeedbackRequest),
    )
    def feedback(body: _Body, who: Annotated[str | None, issuer]) -> JSONResponse:
        items, faults = read_feedback(body)
        for item in items:
            answerer.take_feedback(item, who)
        if faults:
            raise BadRequestError(
                f"{len(items)} items were recorded, but not {'; '.join(faults[:5])}"
            )
        return JSONResponse({"received": len(items)})

    return routes


def _takes(model: type[BaseModel]) -> dict[str, Any]:
    """The routes parse their own bodies, within limits, so FastAPI cannot describe them."""
    schema = model.model_json_schema()
    named = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return [inlined(item) for item in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return inlined(named[part["$ref"].rpartition("/")[2]])
        return {key: inlined(value) for key, value in part.items()}

    content = {"application/json": {"schema": inlined(schema)}}
    return {"requestBody": {"required": True, "content": content}}


async def _hook(service_id: Annotated[str, Path(json_schema_extra={"enum": [*Hook]})]) -> Hook:
    try:
        return Hook(service_id)
    except ValueError:
        raise HTTPException(404, f"the services are {', '.join(Hook)}") from None


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body is over {MAX_BODY_BYTES // 2**20} MB")
    return await read_body(request, MAX_BODY_BYTES, too_large)


_Hook = Annotated[Hook, Depends(_hook)]
_Body = Annotated[bytes, Depends(_body)]
