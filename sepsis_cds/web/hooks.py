"""The CDS Hooks routes."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel

from cds_hooks.feedback import FeedbackRequest, read_feedback
from cds_hooks.prefetch import discovery
from cds_hooks.requests import MAX_BODY_BYTES, BadRequestError, Hook, HookRequest, read_call
from sepsis_cds.hooks.answering import Answerer
from sepsis_cds.hooks.bodies import read_body
from sepsis_cds.hooks.responses import take_feedback
from sepsis_cds.web.gate import Gate

_SMALL_BODY = 2**16
_LARGE_BODY, _LARGE_AT_ONCE = 2**20, 2
"""The size from which a body counts as large, and how many such are handled at once.

The limit saves memory, since a decoded body takes ten times its length.
"""

_THREADS = 40
_SERVICE_ID = {"name": "service_id", "in": "path", "required": True}
_IN_PATH = {"parameters": [_SERVICE_ID | {"schema": {"type": "string", "enum": [*Hook]}}]}

_Result = TypeVar("_Result")
_Work = Callable[[str | None, Hook, bytes], Response]


class _PlainRoute(APIRoute):
    """A route whose endpoint takes the request as it is, so FastAPI need not work out arguments."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def hook_routes(answerer: Answerer, gate: Gate | None, notice: str | None) -> APIRouter:
    def caller(request: Request) -> str | None:
        if gate is None:
            return None
        path = request.scope["path"]
        # Epic's analysts type one audience for a service, and its feedback may carry that.
        paths = dict.fromkeys([path, path.removesuffix("/feedback")])
        return gate.admit(request.headers.get("Authorization"), paths)

    large_bodies, threads = asyncio.Semaphore(_LARGE_AT_ONCE), ThreadPoolExecutor(_THREADS)

    async def in_thread(work: Callable[..., _Result], *arguments: object) -> _Result:
        """Runs `work` in a thread, like Starlette's `run_in_threadpool` in a third of the time."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(threads, copy_context().run, partial(work, *arguments))

    async def serve(request: Request, work: _Work) -> Response:
        service_id = request.path_params["service_id"]
        length = request.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) <= _SMALL_BODY:
            # Each change of thread costs a twentieth of a call, so most calls make only one.
            small = await request.body()
            return await in_thread(lambda: work(caller(request), _hook(service_id), small))
        # A stranger is refused before a large body is read.
        who, hook = await in_thread(caller, request), _hook(service_id)
        too_large = HTTPException(413, f"the body is over {MAX_BODY_BYTES // 2**20} MB")
        body = await read_body(request, MAX_BODY_BYTES, too_large)
        async with large_bodies if len(body) > _LARGE_BODY else nullcontext():
            return await in_thread(work, who, hook, body)

    def answer(who: str | None, hook: Hook, body: bytes) -> Response:
        reply = answerer.answer(read_call(body, hook), who, notice)
        return Response(reply, media_type="application/json")

    def record_feedback(who: str | None, _hook: Hook, body: bytes) -> Response:
        items, faults = read_feedback(body)
        notes = [why.note for item in items if (why := take_feedback(answerer.runner, item, who))]
        if faults:
            raise BadRequestError(
                f"{len(items)} items were recorded, but not {'; '.join(faults[:5])}"
            )
        return JSONResponse({"received": len(items)} | ({"notes": notes} if notes else {}))

    routes = APIRouter(prefix="/cds-services", route_class=_PlainRoute)

    @routes.get("")
    async def services(request: Request) -> JSONResponse:
        await in_thread(caller, request)
        return JSONResponse(discovery())

    @routes.post("/{service_id}", openapi_extra=takes(HookRequest) | _IN_PATH)
    async def call(request: Request) -> Response:
        return await serve(request, answer)

    @routes.post("/{service_id}/feedback", openapi_extra=takes(FeedbackRequest) | _IN_PATH)
    async def feedback(request: Request) -> Response:
        return await serve(request, record_feedback)

    return routes


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """Returns the OpenAPI description of a request body that has this model.

    The routes parse their own bodies, within limits, so FastAPI cannot describe them itself.
    """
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


def _hook(service_id: str) -> Hook:
    try:
        return Hook(service_id)
    except ValueError:
        raise HTTPException(404, f"the services are {', '.join(Hook)}") from None
