"""The route at which a pager answers."""

from fastapi import APIRouter, HTTPException, Request
from starlette.concurrency import run_in_threadpool

from sepsis_cds.config.settings import ANSWER_PATH
from sepsis_cds.hooks.bodies import read_body
from sepsis_cds.hooks.pager_answers import PagerAnswer, PagerReply, take_answer
from sepsis_cds.paging import FRESH, SIGNATURE, Pager
from sepsis_cds.state.runner import Runner
from sepsis_cds.web.gate import Gate
from sepsis_cds.web.hooks import takes

_LARGEST_BODY = 16 * 1024


def pager_routes(pager: Pager, runner: Runner, gate: Gate) -> APIRouter:
    routes = APIRouter()

    @routes.post(ANSWER_PATH, openapi_extra=takes(PagerAnswer))
    async def answer(request: Request) -> PagerReply:
        """Takes a clinician's answer to a page. The request must be signed as a page is."""
        body = await read_body(request, _LARGEST_BODY, HTTPException(413, "the body is over 16 kB"))
        if not pager.is_genuine(request.headers, body, runner.clock()):
            gate.count_refusal("bad_pager_signature")
            minutes = FRESH.seconds // 60
            raise HTTPException(401, f"sign the body as a page is signed, within {minutes} minutes")
        return await run_in_threadpool(take_answer, runner, body, request.headers[SIGNATURE])

    return routes
