"""Signing secrets live in files of their own, never in the settings or the database."""

import os
import secrets
from pathlib import Path

import typer

from sepsis_engine import InputError

_SHORTEST = 32


def new_secret() -> str:
    return f"{secrets.token_hex(32)}\n"


def write_secret(path: Path) -> None:
    """Readable by its owner alone. An existing secret is never replaced."""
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
    """Signs every demo database that outlives its run, so that `audit` commands can find it."""
    return Path(typer.get_app_dir("sepsis-cds")) / "demo-audit.key"
