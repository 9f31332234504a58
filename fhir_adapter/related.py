"""Collects what other resources say of an Observation: its report, panel, Specimen and Patient."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qs

from fhir_adapter.datatypes import Resource, child, codes, objects, reference_id, text
from fhir_adapter.mapping import CodeMap
from fhir_adapter.results import RETRACTED
from fhir_adapter.specimens import names_in, specimen_type, vessel_in

_INHERITED = ("subject", "encounter", "issued", "category", "meta", "status")
_RELATING = frozenset(("specimen", "hasMember", "result"))
_TIMES = ("effectiveDateTime", "effectivePeriod", "effectiveInstant")


class Related:
    def __init__(self, resources: Iterable[Resource] = (), mapping: CodeMap | None = None) -> None:
        self._mapping = mapping
        self._specimens: defaultdict[str, str] = defaultdict(str)
        self._vessels: dict[str, str] = {}
        self._patients: defaultdict[str, set[tuple[str | None, str]]] = defaultdict(set)
        for resource in resources:
            # Most resources are plain Observations, which say nothing of any other.
            if (
                not resource.keys().isdisjoint(_RELATING)
                or resource.get("resourceType") != "Observation"
            ):
                self.add(resource)

    def add(self, resource: Resource) -> None:
        kind, name = resource.get("resourceType"), str(resource.get("id"))
        if kind == "Specimen":
            self._specimens[name] += f" {specimen_type(resource)}"
        elif "specimen" in resource and (said := self._specimen_type_in(resource)):
            self._specimens[_specimen_id(resource["specimen"])] += f" {said}"
        elif kind == "Patient":
            for identifier in objects(resource.get("identifier")):
                if value := text(identifier.get("value")):
                    self._patients[value].add((text(identifier.get("system")), name))
        elif (members := _members(resource)) and (vessel := vessel_in(resource.get("code"))):
            for member in members:
                local = text(member.get("reference")) or ""
                self._vessels[reference_id(member, "Observation") or name + local] = vessel

    def _specimen_type_in(self, result: Resource) -> str | None:
        """Returns the specimen type that a result states, as blood gases often do."""
        said = text(result.get("valueString")) or names_in(result.get("valueCodeableConcept"))
        if said and self._mapping and _specimen_id(result["specimen"]):
            return (
                said
                if self._mapping.meaning_of(codes(result.get("code"))) == "specimen_type"
                else None
            )
        return None

    def specimen_of(self, observation: Resource) -> str:
        """Returns, as one text, all that is known about an Observation's sample."""
        reference = observation.get("specimen")
        said: list[object] = [self._vessels.get(str(observation.get("id")))]
        if reference is not None:
            said += child(reference, "display"), self._specimens.get(_specimen_id(reference))
            said += (
                specimen_type(resource)
                for resource in objects(observation.get("contained"))
                if f"#{resource.get('id')}" == child(reference, "reference")
            )
        return " ".join(filter(None, map(text, said)))

    def adds_to(self, observation: Resource) -> bool:
        """Returns whether the other resources say anything about this Observation's specimen."""
        return bool(self._vessels or self._specimens) and (
            str(observation.get("id")) in self._vessels
            or _specimen_id(observation.get("specimen")) in self._specimens
        )

    def with_subject(self, resource: Resource) -> Resource:
        """Replaces a subject that is given by identifier with a reference.

        The resource is returned unchanged unless exactly one Patient has that identifier.
        """
        if not (wanted := identifier_of(resource.get("subject"))):
            return resource
        system, value = wanted
        holders = self._patients.get(value, ())
        ids = {name for own, name in holders if own == system or None in (own, system)}
        return (
            resource | {"subject": {"reference": f"Patient/{min(ids)}"}}
            if len(ids) == 1
            else resource
        )


def identifier_of(subject: object) -> tuple[str | None, str] | None:
    """Returns the system and value of a logical or conditional reference to a Patient, if any."""
    if not isinstance(subject, dict):
        return None
    if not isinstance(reference := subject.get("reference"), str):
        value = text(child(subject, "identifier", "value"))
        is_patient = child(subject, "type") in (None, "Patient")
        return (
            (text(child(subject, "identifier", "system")), value) if value and is_patient else None
        )
    if "Patient?" not in reference:
        return None
    system, _, value = (
        parse_qs(reference.partition("?")[2]).get("identifier", [""])[0].rpartition("|")
    )
    return (system or None, value) if value else None


def observations_in(resource: Resource) -> Iterator[Resource]:
    """Yields the resource itself if it is an Observation, and then any results contained in it.

    A contained result inherits its container's subject, time and so on, so that it can be read
    alone.
    """
    kind = resource.get("resourceType")
    if kind == "Observation":
        yield resource
    if kind not in ("Observation", "DiagnosticReport") or "contained" not in resource:
        return
    contained = objects(resource["contained"])
    members = {str(m.get("reference")) for each in (resource, *contained) for m in _members(each)}
    for part in contained:
        local = f"#{part.get('id')}"
        # A report may also contain earlier results that it only refers to.
        if part.get("resourceType") == "Observation" and (local in members or not members):
            yield _standing_alone(part, resource, local)


def _standing_alone(part: Resource, whole: Resource, local: str) -> Resource:
    names = _INHERITED + (() if part.keys() & _TIMES else _TIMES)
    alone = {name: whole[name] for name in names if name in whole} | part
    alone["contained"] = [
        each for each in objects(whole["contained"]) if each.get("resourceType") == "Specimen"
    ]
    specimens = objects(whole.get("specimen")) or objects([whole.get("specimen")])
    if len(specimens) == 1:
        alone.setdefault("specimen", specimens[0])
    if whole.get("status") in RETRACTED:
        alone["status"] = whole["status"]
    elif alone.get("status") == "partial":
        alone["status"] = "preliminary"
    # The container's id is prefixed, since local ids repeat from one report to the next.
    return alone | {"id": whole.get("id") and f"{whole['id']}{local}"}


def is_contained(observation_id: str) -> bool:
    return "#" in observation_id


def _members(resource: Resource) -> list[Resource]:
    return objects(resource.get("hasMember") or resource.get("result"))


def _specimen_id(reference: object) -> str:
    return reference_id(reference, "Specimen") or ""
