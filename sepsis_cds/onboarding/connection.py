"""Checks the EHR's address and clock, our token, and our right to write."""

import re

from fhir_adapter.auth import SKEW_ALLOWED
from fhir_adapter.client import EhrError
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, child, objects, text
from fhir_adapter.ehr import Ehr
from sepsis_cds.onboarding.steps import CheckStep, StepResult, failure


def server(capabilities: Resource, config: EhrConfig) -> CheckStep:
    software = text(child(capabilities, "software", "name")) or "A server"
    version = text(capabilities.get("fhirVersion")) or "of no stated version"
    finding = f"{software} speaks FHIR {version}."
    if not version.startswith("4."):
        return CheckStep("Server", StepResult.FAILED, finding, "Set base_url to the R4 base.")
    if "epic" in software.lower().split() and config.vendor != "epic":
        return CheckStep("Server", StepResult.WARNING, finding, 'Set vendor = "epic".')
    return CheckStep("Server", StepResult.OK, finding)


def clock(ehr: Ehr) -> CheckStep:
    skew = ehr.http.skew
    if skew is None:
        remedy = "Make sure that both hosts use NTP."
        return CheckStep("Clock", StepResult.WARNING, "The EHR does not state its time.", remedy)
    finding = f"{abs(skew.total_seconds()):.0f} s from the EHR's."
    if abs(skew) < SKEW_ALLOWED:
        return CheckStep("Clock", StepResult.OK, finding)
    remedy = "Synchronise this host with NTP: tokens get refused and readings are misdated."
    return CheckStep("Clock", StepResult.FAILED, finding, remedy)


def token(ehr: Ehr) -> CheckStep:
    try:
        ehr.credentials.token(ehr.deadline())
    except EhrError as error:
        return failure("Token", error)
    if ehr.config.auth.kind == "smart":
        key = ehr.credentials.keys[0]
        return CheckStep(
            "Token", StepResult.OK, f"Issued for {key.algorithm} key {key.public_jwk['kid']}."
        )
    findings = {"bearer": "Read from its file.", "none": "None is configured."}
    return CheckStep("Token", StepResult.OK, findings[ehr.config.auth.kind])


def write_back(ehr: Ehr, capabilities: Resource, patient_id: str | None) -> CheckStep:
    """Checks that write-back is allowed, going by the EHR's capabilities and the token's scopes.

    Nothing is written, because a trial write would stay in a patient's chart.
    """
    name, target = "Write-back", ehr.config.write_back
    if target is None:
        return CheckStep(name, StepResult.OK, "Off.")
    kind = target.resource_type
    if ehr.config.vendor == "oracle" and target.kind == "flowsheet" and not target.performer:
        remedy = 'Set write_back.performer, as in "Practitioner/123".'
        return CheckStep(name, StepResult.FAILED, "Oracle Health needs a performer.", remedy)
    if _declares_create(capabilities, kind) is False:
        remedy = "Enable it on the server, or choose another write_back.kind."
        return CheckStep(
            name, StepResult.FAILED, f"The EHR does not offer to create {kind}.", remedy
        )
    try:
        granted = ehr.credentials.token(ehr.deadline())
        if patient_id and target.kind == "risk-assessment":
            # Every write-back searches first, to avoid a duplicate.
            ehr.client.search_chart(kind, patient_id, [], ehr.deadline())
    except EhrError as error:
        return failure(name, error)
    if not granted or not granted.scopes:
        finding = f"The EHR does not say whether this client may create {kind}."
        return CheckStep(
            name, StepResult.WARNING, finding, "Watch the first write-back on a test patient."
        )
    writes = re.compile(
        rf"(system/)?({kind}|\*)\.(write|create|\*|cr?u?d?s?)(\?.*)?", re.IGNORECASE
    )
    if not any(map(writes.fullmatch, granted.scopes)):
        remedy = f"Grant the client {kind}.Create, which is the scope system/{kind}.write."
        return CheckStep(
            name, StepResult.FAILED, f"The token does not allow creating {kind}.", remedy
        )
    return CheckStep(name, StepResult.OK, f"The token allows creating {kind}. Nothing was written.")


def _declares_create(capabilities: Resource, resource_type: str) -> bool | None:
    """Returns whether the server offers to create this resource, or None if it lists no types."""
    listed = [
        r for rest in objects(capabilities.get("rest")) for r in objects(rest.get("resource"))
    ]
    interactions = (
        interaction.get("code")
        for resource in listed
        if resource.get("type") == resource_type
        for interaction in objects(resource.get("interaction"))
    )
    return "create" in interactions if listed else None
