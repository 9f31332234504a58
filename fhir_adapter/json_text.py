"""Decodes JSON that comes from outside the service, and so may be damaged or hostile."""

import re
from typing import Any

from pydantic_core import from_json

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Whole surrogate pairs and escaped backslashes are matched only so that they are left alone.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)

_FEW_OBJECTS = 100_000
_LEAST_EACH = 12
"""A large document must have this many characters for each object or list.

FHIR has twice as many.
"""


class TooDenseError(ValueError):
    """A document has too many objects for its length.

    Empty ones take sixty times their size in memory.
    """


def decode(content: str | bytes | bytearray, *, allow_inf_nan: bool = True) -> Any:
    """Decodes JSON, or raises ValueError if it is invalid, too dense or over 200 levels deep.

    A lone surrogate, as is left where a field was cut in the middle of an emoji, becomes U+FFFD.
    """
    text = content if isinstance(content, str) else content.decode("utf-8-sig", "replace")
    most = max(len(text) // _LEAST_EACH, _FEW_OBJECTS)
    if len(text) > 2 * _FEW_OBJECTS and text.count("{") + text.count("[") > most:
        raise TooDenseError(f"over {_FEW_OBJECTS:,} nearly empty objects or lists")
    if _SURROGATE.search(text):
        text = _ESCAPE.sub(lambda found: found[1] or "\ufffd", text)
    return from_json(text, allow_inf_nan=allow_inf_nan)
