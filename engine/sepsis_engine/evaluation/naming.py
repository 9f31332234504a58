"""A report's figures are dataclasses. This module names them for its JSON and its templates."""

import json
from dataclasses import fields, is_dataclass
from types import MappingProxyType

INLINE = MappingProxyType({"inline": True, "optional": True})
"""A field with this metadata has no key: its own fields appear among those of its parent."""
OPTIONAL = MappingProxyType({"optional": True})
"""A field with this metadata has no key while it is None."""


def named(figures: object) -> dict[str, object]:
    """Return a dataclass's fields by key. A field such as `from_` has the key `from`."""
    if not is_dataclass(figures):
        raise TypeError(f"a report cannot hold a {type(figures).__name__}")
    found: dict[str, object] = {}
    for field in fields(figures):
        value = getattr(figures, field.name)
        if value is None and field.metadata.get("optional"):
            continue
        key = field.name.removesuffix("_")
        found |= named(value) if field.metadata.get("inline") else {key: value}
    return found


def as_json(figures: object) -> bytes:
    return (json.dumps(figures, default=named, indent=1, allow_nan=False) + "\n").encode()
