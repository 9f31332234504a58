"""JSON as it comes from outside."""

import re
from typing import Any

from pydantic_core import from_json

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Whole pairs and escaped backslashes are matched only to be passed over.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)

_FEW_OBJECTS = 100_000
_LEAST_EACH = 12
"""Characters for each object or list. FHIR has at least twice as many."""


class TooDenseError(ValueError):
    """Empty objects take sixty times their length in memory."""


def decode(content: str | bytes | bytearray, *, allow_inf_nan: bool = True) -> Any:
    """Half a character, as left where a field was cut in an emoji, becomes U+FFFD.

    Raises ValueError, also past 200 levels of nesting.
    """
    text = content if isinstance(content, str) else content.decode("utf-8-sig", "replace")
    most = max(len(text) // _LEAST_EACH, _FEW_OBJECTS)
    if len(text) > 2 * _FEW_OBJECTS and text.count("{") + text.count("[") > most:
        raise TooDenseError(f"over {_FEW_OBJECTS:,} nearly empty objects or lists")
    if _SURROGATE.search(text):
        text = _ESCAPE.sub(lambda found: found[1] or "\ufffd", text)
    return from_json(text, allow_inf_nan=allow_inf_nan)
