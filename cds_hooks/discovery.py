"""The three services, and the data that each asks the EHR to send along."""

from cds_hooks.requests import Hook

_OBSERVATIONS = "Observation?patient={{context.patientId}}&category=%s&_sort=-date&_count=200"

PREFETCH = {
    "patient": "Patient/{{context.patientId}}",
    "encounter": "Encounter/{{context.encounterId}}",
    "vitals": _OBSERVATIONS % "vital-signs",
    "labs": _OBSERVATIONS % "laboratory",
    "surveys": _OBSERVATIONS % "survey",
}

_WHEN = {
    Hook.PATIENT_VIEW: "on opening a chart",
    Hook.ORDER_SELECT: "while ordering",
    Hook.ORDER_SIGN: "on signing orders",
}


def discovery() -> dict[str, object]:
    """Each service's id is its hook's name."""
    return {
        "services": [
            {
                "id": hook.value,
                "hook": hook.value,
                "title": f"Sepsis risk {_WHEN[hook]}",
                "description": "Warns of a high sepsis risk or a red flag, and suggests the lab "
                "orders that would settle the most uncertainty. Silent otherwise.",
                "prefetch": PREFETCH,
                "usageRequirements": "For admitted adults. Prefetch is optional.",
            }
            for hook in Hook
        ]
    }
