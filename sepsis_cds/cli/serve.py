"""`sepsis-cds serve`."""

from contextlib import ExitStack
from typing import Annotated, Literal

import typer

from sepsis_cds.cli.options import DEFAULT_CONFIG, Config
from sepsis_engine import InputError

_Role = Literal["api", "monitor", "all"]


def serve(
    config: Config = DEFAULT_CONFIG,
    role: Annotated[_Role, typer.Option(help="Answer hooks, read and score, or both.")] = "all",
    host: Annotated[str | None, typer.Option(help="Overrides server.host.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Overrides server.port.")
    ] = None,
) -> None:
    """Run the service."""
    from sepsis_cds import logs
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.monitor.schedule import monitoring
    from sepsis_cds.onboarding.readiness import blanks, require_files
    from sepsis_cds.scoring.recent import CACHED_BY_API, CACHED_BY_MONITOR
    from sepsis_cds.service import open_service
    from sepsis_cds.web.app import create_app
    from sepsis_cds.web.server import listen, run, web_server

    settings = load_settings(config)
    if role != "monitor" and not settings.trust.issuers:
        raise InputError(
            f"{config} trusts no caller, so every hook would be refused; add [[trust.issuers]], "
            "or only poll and score with --role monitor"
        )
    needed = (n for n in blanks(settings) if role != "monitor" or not n.startswith("trust."))
    if unfilled := ", ".join(needed):
        raise InputError(f"{config} is not filled in: {unfilled}; `sepsis-cds check` helps")
    require_files(settings)
    logs.configure()
    host = host or settings.server.host
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port or settings.server.port))
        cached = CACHED_BY_API if role == "api" else CACHED_BY_MONITOR
        service = stack.enter_context(open_service(settings, cached_readings=cached))
        if role != "api":
            stack.enter_context(monitoring(service.jobs))
        if role != "api" and settings.feed and service.feed:
            mllp = stack.enter_context(listen(settings.feed.host or host, settings.feed.port))
            stack.enter_context(service.feed.listener.listening(mllp))
        app = create_app(service, hooks=role != "monitor", monitor=role != "api")
        run(web_server(app, settings.server), listener)
