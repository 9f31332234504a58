"""Listening, until a signal asks for a stop."""

import gc
import signal
import socket
import sys

import uvicorn
from fastapi.telemetry import TelemetryConfig
from starlette.types import ASGIApp

from sepsis_cds.config.settings import ServerSettings
from sepsis_engine import InputError

NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)
"""FastAPI would otherwise hand addresses and the text of exceptions to OpenTelemetry."""

_DRAIN_SECONDS = 20
_IDLE_SECONDS = 75


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another port"
        ) from None
    # Accepted connections inherit this. Without it, small replies wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def web_server(app: ASGIApp, settings: ServerSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        # Addresses can name patients.
        access_log=False,
        server_header=False,
        ssl_certfile=settings.tls_certificate_file,
        ssl_keyfile=settings.tls_key_file,
        # Longer than a proxy's usual 60, or it would send a call down a connection being closed.
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def run(server: uvicorn.Server, listener: socket.socket) -> None:
    """Returns after SIGTERM or Ctrl-C, so that the caller can finish its own work too."""
    # Uvicorn raises the signal again once it has drained, for whichever handler it found.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    # Full collections over all that was imported would pause every thread for 100 ms.
    gc.freeze()
    gc.set_threshold(50_000)
    # A call needs the interpreter back after each query, and would wait 5 ms every time.
    sys.setswitchinterval(0.001)
    server.run([listener])
