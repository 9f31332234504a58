"""Creates and reads signing secrets, which live in files, never in settings or database."""

import os
import secrets
from pathlib import Path

import typer

from sepsis_engine import InputError

_SHORTEST = 32


def new_secret() -> str:
    return f"{secrets.token_hex(32)}\n"


def write_secret(path: Path) -> None:
    """Writes a new secret to a file that only its owner can read.

    An existing file is never replaced.
    """
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(new_secret())


def read_secret(path: Path) -> bytes:
    secret = path.read_bytes().strip()
    if len(secret) < _SHORTEST:
        raise InputError(
            f"{path} must hold a secret of at least {_SHORTEST} characters; "
            "make one with `openssl rand -hex 32`"
        )
    return secret


def demo_key_file() -> Path:
    """Returns the path of the key that seals demo databases which are kept after the run.

    The path is fixed so that the `audit` commands can find the key.
    """
    return Path(typer.get_app_dir("sepsis-cds")) / "demo-audit.key"
