"""Takes and reads checkpoints, which are copies of the trail's latest record number and seal.

A checkpoint is kept where whoever runs the database cannot change it. It is written as one word
without patient data, so it can be found again in a log or an e-mail.
"""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from sepsis_cds.store import audit_records
from sepsis_engine import InputError

_MARK = "sepsis-cds-checkpoint:"
_WORD = re.compile(rf"{_MARK}(?:(\d{{8}}T\d{{6}}Z):(\d{{1,18}}):([0-9a-f]{{64}}))?".encode())


class Checkpoint(NamedTuple):
    at: datetime
    seq: int
    seal: str

    def __str__(self) -> str:
        return f"{_MARK}{self.at.astimezone(UTC):%Y%m%dT%H%M%SZ}:{self.seq}:{self.seal}"


def take(db: Connection, now: datetime) -> Checkpoint | None:
    last = audit_records.last(db)
    return Checkpoint(now, last.seq, last.mac.hex()) if last else None


def append(path: Path, checkpoint: Checkpoint) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{checkpoint}\n")
        file.flush()
        os.fsync(file.fileno())


def read(path: Path) -> list[Checkpoint]:
    found = list(_in_file(path))
    if not found:
        raise InputError(
            f"{path} holds no checkpoint; name the file that `audit checkpoint` or the service "
            "wrote, or a log saved as UTF-8 text"
        )
    return found


def _in_file(path: Path) -> Iterator[Checkpoint]:
    """Yields every checkpoint in a file, which may be a log or an e-mail.

    The file is searched as bytes, so the encoding of the surrounding text does not matter.
    """
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            for at, seq, seal in _WORD.findall(line):
                try:
                    yield Checkpoint(datetime.fromisoformat(at.decode()), int(seq), seal.decode())
                except ValueError:
                    raise InputError(
                        f"the checkpoint on line {number} of {path} is damaged or cut short; "
                        "copy it again, or delete that line"
                    ) from None
