"""The parts of an Observation that are read. Whatever else it holds cannot make it fail."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Element(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


class Coding(Element):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class Concept(Element):
    coding: tuple[Coding, ...] | None = None
    text: str | None = None

    def wordings(self) -> list[str]:
        """Its text and the displays of its codings."""
        return [w for w in (self.text, *(coding.display for coding in self.coding or ())) if w]


class Quantity(Element):
    # Numbers are left as sent, since pydantic would turn `true` into 1.
    value: object = None
    comparator: str | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None


class Measurement(Element):
    """An Observation's own code and value, or those of one component."""

    code: Concept
    value_quantity: Quantity | None = None
    value_integer: object = None
    value_string: str | None = None
    value_codeable_concept: Concept | None = None
    data_absent_reason: object = None
    modifier_extension: object = None

    def has_value(self) -> bool:
        return bool(
            (self.value_quantity and self.value_quantity.value is not None)
            or self.value_integer is not None
            or self.value_string
            or self.value_codeable_concept
        )
