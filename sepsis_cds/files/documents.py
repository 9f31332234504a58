"""Reads the FHIR resources in one file of JSON or NDJSON."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from fhir_adapter.datatypes import child, objects, reference_id, text
from fhir_adapter.json_text import TooDenseError, decode
from sepsis_engine import InputError

LARGEST_DOCUMENT = 256 * 2**20
"""A Bundle or line may have at most this many characters, since it is decoded whole."""

_REFERENCES = ("subject", "encounter", "specimen", "partOf", "medicationReference", "request")


def read_resources(path: Path, damage: list[str]) -> Iterator[dict[str, Any]]:
    """Yields the resources in a file, without holding all of an NDJSON file in memory.

    A line that is not JSON is described in `damage`, and the other lines are still read.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for document in _documents(file, path, damage):
                yield from _unpack(document)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, or name it .gz") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file; copy or export it again") from None


def _documents(file: TextIO, path: Path, damage: list[str]) -> Iterator[object]:
    """Yields the JSON document on each line of a file, or else the whole file as one.

    NDJSON is often named `.json`, so a file is read by line if its first line is valid JSON.
    """
    by_line = path.name.lower().removesuffix(".gz").endswith((".ndjson", ".jsonl"))
    for number, line in enumerate(iter(lambda: file.readline(LARGEST_DOCUMENT + 1), ""), 1):
        if line.isspace():
            continue
        try:
            document = _decode(line, path)
        except ValueError as error:
            if not by_line:
                yield _whole(file, path)
                return
            damage.append(f"{path}, line {number} is not JSON ({str(error).split(' at line')[0]})")
        else:
            by_line = True
            yield document


def _whole(file: TextIO, path: Path) -> object:
    file.seek(0)
    try:
        return _decode(file.read(LARGEST_DOCUMENT + 1), path)
    except UnicodeDecodeError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}); mend it or export it again") from None


def _decode(content: str, path: Path) -> object:
    if len(content) > LARGEST_DOCUMENT:
        raise InputError(f"{path} holds a JSON document of over 256 MB; export it as NDJSON")
    try:
        return decode(content)
    except TooDenseError as error:
        raise InputError(f"{path} is not FHIR: it holds {error}") from None


def _unpack(document: object) -> Iterator[dict[str, Any]]:
    """Yields the resources in a document. Anything else comes out without a `resourceType`."""
    if isinstance(document, list):
        for item in document:
            yield from _unpack(item)
    elif not isinstance(document, dict):
        yield {}
    elif document.get("resourceType") == "Bundle":
        yield from _entries(objects(document.get("entry")))
    else:
        yield document


def _entries(entries: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields a Bundle's resources, with each reference to a `fullUrl` turned into `Type/id`."""
    names = {}
    for entry in entries:
        url, resource = text(entry.get("fullUrl")), entry.get("resource")
        if url and isinstance(resource, dict):
            kind = str(resource.get("resourceType"))
            resource["id"] = resource.get("id") or reference_id(url, kind)
            if resource["id"]:
                names[url] = f"{kind}/{resource['id']}"
    for entry in entries:
        resource = entry.get("resource")
        if child(entry, "request", "method") == "DELETE":
            yield from _deletion(entry)
        elif resource is not None:
            for reference in (child(resource, key) for key in _REFERENCES):
                if isinstance(reference, dict) and text(reference.get("reference")) in names:
                    reference["reference"] = names[reference["reference"].strip()]
            yield from _unpack(resource)


def _deletion(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields a retraction for a `DELETE` entry, which is how exports record a deletion."""
    for kind in ("Observation", "Condition"):
        if deleted := reference_id(child(entry, "request", "url"), kind):
            yield {
                "resourceType": kind,
                "id": deleted,
                "status": "entered-in-error",
                "meta": {"lastUpdated": child(entry, "response", "lastModified")},
            }
