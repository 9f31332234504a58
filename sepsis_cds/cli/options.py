"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_CONFIG = Path("sepsis-cds.toml")

_BY_NAME = Parameter.KEYWORD_ONLY

Config = Annotated[
    Path, typer.Option(envvar="SEPSIS_CDS_CONFIG", metavar="FILE", help="The site's settings.")
]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so it is shown a dataclass parameter as its fields."""
    groups, flat = {}, []
    for name, parameter in signature(command).parameters.items():
        if is_dataclass(group := parameter.annotation) and isinstance(group, type):
            groups[name] = group
            flat += [
                Parameter(field.name, _BY_NAME, default=field.default, annotation=field.type)
                for field in fields(group)
            ]
        else:
            flat.append(parameter.replace(kind=_BY_NAME))

    @wraps(command)
    def run(**typed: Any) -> None:
        for name, group in groups.items():
            typed[name] = group(**{field.name: typed.pop(field.name) for field in fields(group)})
        command(**typed)

    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
