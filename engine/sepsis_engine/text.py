"""What all text for people shares: templates, and stored words that can explain themselves."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import lru_cache
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape


class Explained(StrEnum):
    """An enum whose members each have a fixed word for records, and a phrase for people."""

    explanation: str

    def __new__(cls, word: str, explanation: str = "") -> Self:
        member = str.__new__(cls, word)
        member._value_, member.explanation = word, explanation
        return member


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def templates(
    package: str, folder: str = "templates", **filters: Callable[..., Any]
) -> Environment:
    """Returns the Jinja environment for a package's templates, with these extra filters.

    HTML is escaped, and using a name that was not passed to the template is an error.
    """
    loaded = Environment(
        loader=PackageLoader(package, folder),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    loaded.filters |= filters
    return loaded


def printable(text: str) -> str:
    """Replaces control characters, so that text from a file cannot steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def mentions(written: str, phrases: Iterable[str]) -> str | None:
    """Returns the first of the phrases that the text holds as whole words, in any letter case."""
    words = _spaced(written)
    return next((phrase for phrase in phrases if _spaced(phrase) in words), None)


def words_beyond(written: str, phrases: Iterable[str]) -> list[str]:
    """Returns the text's words that are left once these phrases are taken out, in lower case."""
    left = _spaced(written)
    for phrase in sorted(map(_spaced, phrases), key=len, reverse=True):
        while phrase.strip() and phrase in left:
            left = left.replace(phrase, " ")
    return left.split()


@lru_cache(maxsize=4096)
def _spaced(written: str) -> str:
    """Returns the text's runs of letters or digits in lower case, with a space on each side."""
    return " {} ".format(" ".join(re.findall(r"[^\W\d_]+|\d+", written.casefold())))
