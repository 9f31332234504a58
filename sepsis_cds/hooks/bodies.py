"""Reading a request's body within a limit."""

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send


async def read_body(request: Request, limit: int, too_large: Exception) -> bytes:
    """Returns the request's body, or raises `too_large` if it is over `limit` bytes.

    Starlette's limit is applied inside the route, so that the refusal is in the route's own form.
    """

    async def read(_scope: Scope, receive: Receive, _send: Send) -> None:
        body.append(await Request(request.scope, receive).body())

    async def refuse(_message: Message) -> None:
        raise too_large

    body: list[bytes] = []
    await RequestBodyLimitMiddleware(read, limit)(request.scope, request.receive, refuse)
    return body[0]
