"""Running the HTTP server, until a signal asks it to stop."""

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
"""Turns FastAPI's telemetry off, or it would hand URLs and exception text to OpenTelemetry."""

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
        # There is no access log, because URLs can name patients.
        access_log=False,
        server_header=False,
        # Nothing goes by a caller's address or scheme, so no proxy's header is read.
        proxy_headers=False,
        ssl_certfile=settings.tls_certificate_file,
        ssl_keyfile=settings.tls_key_file,
        # Idle connections are kept for longer than a proxy's usual 60 seconds, or the proxy might
        # send a call down one that is being closed.
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def run(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serves requests until SIGTERM or Ctrl-C, and then returns so that the caller can tidy up."""
    # Uvicorn raises the signal again once it has drained, for whichever handler it found.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    # Garbage collection skips what is already loaded, since a full collection over all that was
    # imported would pause every thread for 100 ms.
    gc.freeze()
    # Switch threads sooner: a call needs the interpreter back after each query, and would wait 5 ms
    # every time.
    sys.setswitchinterval(0.001)
    server.run([listener])
