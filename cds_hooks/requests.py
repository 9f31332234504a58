"""Parses a hook call, leniently where EHRs differ and strictly where it identifies the patient."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, TypeVar
from uuid import UUID, uuid4

from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from pydantic.alias_generators import to_camel

from fhir_adapter.datatypes import child, codes, names, reference_id, resources, text
from fhir_adapter.json_text import TooDenseError, decode
from sepsis_engine.tables import describe

MAX_BODY_BYTES = 8 * 1024 * 1024
_MOST_DRAFTED = 100_000
_EPIC_EXTENSION = "com.epic.cdshooks.request."
_MOST_NAMED = 200
_TESTS = ("ServiceRequest", "ProcedureRequest")
_WITHDRAWN = ("revoked", "entered-in-error")


class Hook(StrEnum):
    PATIENT_VIEW = "patient-view"
    ORDER_SELECT = "order-select"
    ORDER_SIGN = "order-sign"


class BadRequestError(Exception):
    """A request body is invalid. The message goes to the caller, and quotes none of the body."""


class RequestModel(BaseModel, frozen=True, alias_generator=to_camel):
    """The base of all request models, which ignore unknown fields as the protocol requires."""


Body = TypeVar("Body", bound=RequestModel)
OneLine = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00-\x1f]+$")]


def _bare_id(kind: str) -> BeforeValidator:
    def strip(value: object) -> object:
        return (
            reference_id(value, kind) if isinstance(value, str) and "/" in value else value or None
        )

    return BeforeValidator(strip)


# An id is limited to characters that cannot alter a URL. It may be longer than FHIR allows, because
# Epic's ids are.
_Id = Annotated[str, Field(max_length=255, pattern=r"^\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$")]


class _Context(RequestModel, frozen=True):
    user_id: OneLine
    patient_id: Annotated[_Id, _bare_id("Patient")]
    encounter_id: Annotated[_Id | None, _bare_id("Encounter")] = None
    draft_orders: dict[str, Any] | None = None


class HookRequest(RequestModel, frozen=True):
    hook: Hook
    hook_instance: OneLine
    context: _Context
    fhir_server: str | None = None
    prefetch: dict[str, Any] | None = None
    extension: dict[str, Any] | None = None


@dataclass(frozen=True)
class Call:
    hook: Hook
    user_id: str
    patient_id: str
    encounter_id: str | None = None
    drafted: tuple[str, ...] = ()
    """The codes of the draft lab orders, each as `system|code`."""
    signing: tuple[str, ...] = ()
    """The name, or else the code, of each test and drug being signed in an order-sign call."""
    instance: str = ""
    fhir_server: str | None = None
    prefetch: Mapping[str, Any] = field(default_factory=dict)
    epic: Mapping[str, str] = field(default_factory=dict)
    """Epic's request extensions, which say which advisory and which trigger made the call."""
    id: UUID = field(default_factory=uuid4)
    """Our own id for the call.

    Card uuids derive from it, so they differ if a hookInstance repeats.
    """


def parse(body: bytes, model: type[Body]) -> Body:
    try:
        document = decode(body, allow_inf_nan=False)
    except TooDenseError as error:
        raise BadRequestError(f"the body holds {error}") from None
    except ValueError as error:
        raise BadRequestError(f"the body is not JSON within 200 levels: {error}") from None
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise BadRequestError(describe(error)) from None


def read_call(body: bytes, hook: Hook) -> Call:
    request = parse(body, HookRequest)
    if request.hook is not hook:
        raise BadRequestError(f"this service answers {hook}, not {request.hook}")
    context = request.context
    orders = [
        order
        for order in resources(context.draft_orders or {})
        if order.get("resourceType") in (*_TESTS, "MedicationRequest")
        and order.get("status") not in _WITHDRAWN
        and not order.get("doNotPerform")
    ]
    drafted = tuple(c for o in orders if o["resourceType"] in _TESTS for c in codes(o.get("code")))
    if sum(map(len, drafted)) > _MOST_DRAFTED:
        raise BadRequestError(f"the draft orders' codes are over {_MOST_DRAFTED:,} characters")
    extension = request.extension or {}
    epic = {
        name: str(extension[_EPIC_EXTENSION + name])[:100]
        for name in ("criteria-id", "bpa-trigger-action")
        if _EPIC_EXTENSION + name in extension
    }
    return Call(
        hook=hook,
        user_id=context.user_id,
        patient_id=context.patient_id,
        encounter_id=context.encounter_id,
        drafted=drafted,
        signing=tuple(map(_name_of, orders[:_MOST_NAMED])) if hook is Hook.ORDER_SIGN else (),
        instance=request.hook_instance,
        fhir_server=request.fhir_server,
        prefetch=request.prefetch or {},
        epic=epic,
    )


def _name_of(order: dict[str, Any]) -> str:
    concept = order.get("code") or order.get("medicationCodeableConcept")
    known = (*names(concept), text(child(order, "medicationReference", "display")), *codes(concept))
    return next(filter(None, known), "an unnamed order")[:200]
